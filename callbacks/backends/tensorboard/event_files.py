"""The event files of one folder: appending to a new one, and looking into the earlier ones."""

import contextlib
import io
import os
import re
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from ..._utils.append_file import AppendFile, WholeFile, append_file
from ..._utils.storage import make_folder, names_in, open_to_read, replacing
from ...values.keys import ON_EPISODE_CLOCK, ON_EVAL_BATCH_CLOCK
from .records import record

PREFIX = "events.out.tfevents."
RUN_OF_AXIS = {ON_EPISODE_CLOCK: "episodes", ON_EVAL_BATCH_CLOCK: "eval_batches"}
# TensorBoard reads every file with "tfevents" in its name, and these have none.
_SET_ASIDE = "replaced-steps."
_OURS = re.compile(rf"{re.escape(PREFIX)}(\d+)\.\d+")
_WALL_TIME_SIZE, _STEP_TAG = 9, 0x10


class EventFiles:
    """`restart_step` is the step from which this attempt replaces earlier ones."""

    def __init__(self, folder: Path, restart_step: int | None) -> None:
        self._folder = folder
        self._restart_step = restart_step
        self._stamp = 0
        self._file: AppendFile | WholeFile | None = None

    @property
    def needs_a_file(self) -> bool:
        """Whether its next file is the first, or follows a failure."""
        is_full = isinstance(self._file, WholeFile) and self._file.size > 0
        return self._file is None or (self._file.closed and not is_full)

    @property
    def has_begun(self) -> bool:
        return self._file is not None

    def append(self, data: bytes, keep_open: bool = True) -> None:
        while True:
            with contextlib.suppress(FileExistsError):  # Another writer has taken that name.
                if self._file is None or self._file.closed:
                    self._file = self._new_file()
                try:
                    self._file.append(data if self._file.size else self._header() + data)
                finally:
                    if not keep_open:
                        self._file.rest()
                break
            make_folder(self._folder)  # Raises if the cause was a file in the folder's place.
        self._restart_step = None

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def scalars_from(self, first_step: int) -> dict[tuple[int, str], float]:
        found = {}
        for path in self._paths():
            for step, data in _records(path):
                for value in (
                    Event.FromString(data[12:-4]).summary.value if step >= first_step else ()
                ):
                    if value.HasField("simple_value"):
                        found[step, value.tag] = value.simple_value
        return found

    def take_back(self, steps: range, is_stale: Callable[[int, str], bool]) -> None:
        """Sets aside the scalars, by step and tag, that are stale. All are within `steps`."""

        def parts(step: int, data: bytes) -> tuple[bytes, bytes]:
            if step not in steps:
                return data, b""
            event = Event.FromString(data[12:-4])
            kept, stale = (Event(wall_time=event.wall_time, step=step) for _ in range(2))
            for value in event.summary.value:
                goes = value.HasField("simple_value") and is_stale(step, value.tag)
                (stale if goes else kept).summary.value.append(value)
            if not stale.summary.value:
                return data, b""
            return record(kept) if kept.summary.value else b"", record(stale)

        self.close()  # Its own file is among them, where a run stays open between fits.
        self._set_aside(parts, f"window-{steps[-1]}")

    def _new_file(self) -> AppendFile | WholeFile:
        make_folder(self._folder)
        if first := self._restart_step:
            # TensorBoard's default loader keeps the stale tail of a key that is not written again.
            self._set_aside(
                lambda step, data: (data, b"") if step < first or _is_start(data) else (b"", data),
                f"from-{first}",
            )
        # Files load in name order, so this one must sort last even if a clock was set back.
        # Listing a store for each object would take ever longer.
        names = (
            () if isinstance(self._file, WholeFile) and self._file.size else names_in(self._folder)
        )
        matches = (re.match(rf"{PREFIX}(\d+)", name) for name in names)
        taken = [self._stamp, *(int(match[1]) for match in matches if match)]
        self._stamp = max(int(time.time()), max(taken) + 1)
        return append_file(self._folder / f"{PREFIX}{self._stamp:010d}.{os.getpid()}")

    def _set_aside(self, parts: Callable[[int, bytes], tuple[bytes, bytes]], ending: str) -> None:
        """`parts` gives what stays of a record, and what goes."""
        for path in self._paths():
            if any(parts(*one)[1] for one in _records(path)):
                name = f"{_SET_ASIDE}{path.name.removeprefix(PREFIX)}.{ending}"
                with replacing(path) as kept, replacing(path.with_name(name)) as stale:
                    for stays, goes in (parts(*one) for one in _records(path)):
                        kept.write(stays)
                        stale.write(goes)

    def _paths(self) -> list[Path]:
        return [self._folder / name for name in names_in(self._folder) if _OURS.fullmatch(name)]

    def _header(self) -> bytes:
        """A START record tells a TensorBoard that is already running to drop the replaced steps."""
        if self._restart_step is None:
            return version_record()
        start = SessionLog(status=SessionLog.START)
        event = Event(wall_time=time.time(), step=self._restart_step, session_log=start)
        return version_record() + record(event)


def version_record() -> bytes:
    return record(Event(wall_time=time.time(), file_version="brain.Event:2"))


def holds_events(folder: Path) -> bool:
    return any("tfevents" in name for name in names_in(folder))


def events_in(path: Path) -> list[Event]:
    return [Event.FromString(data[12:-4]) for _, data in _records(path)]


def _is_start(data: bytes) -> bool:
    return len(data) < 48 and Event.FromString(data[12:-4]).HasField("session_log")


def _records(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each whole record with its step, which follows the wall time. No Event is parsed."""
    with open_to_read(path) as file:
        left = file.seek(0, io.SEEK_END)
        file.seek(0)
        while left >= 16 and (size := 16 + struct.unpack("<Q", length := file.read(8))[0]) <= left:
            data, left = length + file.read(size - 8), left - size
            place, step, shift = 12 + _WALL_TIME_SIZE, 0, 0
            has_more = place < size - 4 and data[place] == _STEP_TAG
            while has_more:
                place += 1
                step, has_more = step | (data[place] & 0x7F) << shift, data[place] > 0x7F
                shift += 7
            yield step, data
