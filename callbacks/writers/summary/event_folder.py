"""The backend that writes a `SummaryWriter`'s calls to its folder, as torch's own writer would."""

import itertools
import os
import socket
import time
from pathlib import Path
from typing import cast

from ..._utils.append_file import AppendFile, WholeFile, append_file
from ..._utils.storage import make_folder, replace_file
from ...backends.shared.folder_backend import FolderBackend
from ...backends.tensorboard.private import TENSORBOARD
from ...metrics.export.backend import Writer
from ...metrics.export.context import RunContext
from ...values.item import Item
from ...values.native import Native
from ...values.scalars.rows import Rows

PROJECTOR_FILE = "projector_config.pbtxt"
_next_number = itertools.count().__next__


class EventFolder(FolderBackend):
    label = "SummaryWriter's folder"
    writes_in_every_process = True

    def __init__(self, log_dir: str, suffix: str) -> None:
        super().__init__(log_dir, None)
        self._suffix = suffix

    def folder_of(self, name: str, mode: str) -> None:  # type: ignore[override]
        """It keeps no record of a run."""

    def writer(self, context: RunContext) -> Writer:
        TENSORBOARD.check_version()
        return EventFolderWriter(context, self.root(context.mode), self._suffix)


class EventFolderWriter(Writer):
    """An item's key is a folder inside. It holds records for that folder, or the projector's files.

    Scalars come as items too, since rows would lose their order among the other calls.
    """

    items_noun = "batches of calls"

    def __init__(self, context: RunContext, folder: Path, suffix: str) -> None:
        super().__init__(context)
        self._folder, self._suffix = folder, suffix
        self._files: dict[str, AppendFile | WholeFile] = {}

    def write(self, rows: Rows) -> None:
        raise NotImplementedError("Its destination excludes every key.")

    def takes(self, kind: str) -> bool:
        """What the other backends get is in the calls already."""
        return False

    def write_item(self, item: Item) -> None:
        encoded = cast(Native, item.value).content
        if isinstance(encoded[0], dict):
            self._add_embedding(encoded[0])
        elif item.key != PROJECTOR_FILE:
            self._append(item.key, b"".join(encoded))

    def close(self, error: BaseException | None) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _append(self, inside: str, data: bytes) -> None:
        from ...backends.tensorboard.event_files import PREFIX, version_record

        file = self._files.get(inside)
        if file is None or file.closed:
            # Users' names must not lead out of the folder.
            parts = [part.replace("..", "__") for part in inside.split("/") if part]
            make_folder(folder := self._folder.joinpath(*parts))
            name = f"{int(time.time()):010d}.{socket.gethostname()}.{os.getpid()}"
            path = folder / f"{PREFIX}{name}.{_next_number():06d}{self._suffix}"
            file = self._files[inside] = append_file(path)
        try:
            file.append(data if file.size else version_record() + data)
        finally:
            if inside:  # There may be more of them than a process has descriptors.
                file.rest()

    def _add_embedding(self, files: dict[str, bytes]) -> None:
        for name in files.keys() - {PROJECTOR_FILE}:
            replace_file(self._folder / name, files[name])
        # A list of entries. It is written last, so that a retry repeats none.
        path = self._folder / PROJECTOR_FILE
        replace_file(path, (path.read_bytes() if path.exists() else b"") + files[PROJECTOR_FILE])
