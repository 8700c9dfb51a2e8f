"""Writes typed values to a run: as media, files, artifacts or alerts."""

import glob
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._utils.storage import replace_file
from ...metrics.export.context import RunContext
from ...values.array import Array
from ...values.item import Item
from ...values.native import WandbObject
from ...values.notices import Alert, RunFile, Upload
from ...values.value import Value
from ..shared.files import files_of
from ..shared.names import Stems, safe_name
from . import client
from .history import RunHistory
from .media import media_row
from .rows import name_of, with_axes

if TYPE_CHECKING:
    from wandb.sdk.wandb_run import Run

_NOT_IN_A_PATH = r'[\x00-\x1f\x7f\\<>:"|?*\[\]]'
_FILES_A_RUN = 1000  # By W&B's guidance.


class ItemWriter:
    def __init__(self, context: RunContext, history: RunHistory) -> None:
        self._context, self._history = context, history
        self._stems = Stems()
        self._files: Counter[str] = Counter()

    def write(self, run: "Run", item: Item) -> None:
        key, value = item.key, item.value
        if isinstance(value, Upload):
            name = re.sub(r"[^\w.-]", "_", f"{key}-{run.id}", flags=re.ASCII)
            run.log_artifact(value.folder, name, "model", aliases=[f"step-{item.step}"])
        elif isinstance(value, RunFile):
            _save(run, key, value.text.encode())
        else:
            if isinstance(value, Alert):
                run.alert(key[:64], value.text[:4000], "WARN", wait_duration=0)
            self._write_row(run, item)
        self._count(item)

    def _write_row(self, run: "Run", item: Item) -> None:
        step, epoch, time, key, value = item
        # W&B names its files by the key.
        name = name_of(self._context, safe_name(key, _NOT_IN_A_PATH))
        with tempfile.TemporaryDirectory() as scratch:
            row = row_of(run, name, value, self._stems.of(key, step), Path(scratch))
            client.check_tables(run, row)
            self._history.send_media(with_axes(self._context, step, epoch, time, row))
        self._stems.use(key, step)

    def _count(self, item: Item) -> None:
        self._files[item.key] += 1
        if self._files.total() == _FILES_A_RUN + 1:
            self._context.warn_once(
                "files",
                f"The W&B run has over {_FILES_A_RUN:,} media files at step {item.step}, the "
                f"largest share under the key {self._files.most_common(1)[0][0]!r}. They are "
                "still sent, but W&B slows such runs down. Log that key less often, or list it in "
                "WandbCallback(exclude=...).",
            )


def row_of(run: "Run", name: str, value: Value, stem: str, scratch: Path) -> dict[str, Any]:
    """An array goes into the run's files, by `stem`. `scratch` lasts until the row is logged."""
    if isinstance(value, Array):
        for ending, content in files_of(value).items():
            _save(run, f"arrays/{stem}{ending}", content)
        return {name: f"arrays/{stem}.npy"}
    if isinstance(value, WandbObject):
        return {name: value.content}
    return media_row(name, value, scratch)


def _save(run: "Run", name: str, content: bytes) -> None:
    path = Path(run.dir, name)
    replace_file(path, content)
    run.save(glob.escape(str(path)), base_path=run.dir, policy="now")
