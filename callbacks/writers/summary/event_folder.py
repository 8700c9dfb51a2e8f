"""Writes a `SummaryWriter`'s calls to its folder, as torch's own would."""

import itertools
import os
import socket
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from ..._utils.append_file import AppendFile, WholeFile, append_file
from ..._utils.config import flatten_config
from ..._utils.problems import Reporter, describe
from ..._utils.storage import make_folder
from ...backends.tensorboard.event_files import PREFIX, version_record
from ...backends.tensorboard.private import events_of
from ...backends.tensorboard.records import record
from ...backends.tensorboard.single_scalars import single_scalar_records
from ...backends.tensorboard.summaries import summary_of
from ...metrics.recording.captures import Capture
from .as_values import as_values
from .call_queue import MAX_BYTES
from .calls import Call

_next_number = itertools.count().__next__


class EventFolder:
    """What a fault of the disk keeps from it is tried again with each later `write`."""

    def __init__(
        self, folder: Path, suffix: str, purge_step: int | None, reporter: Reporter
    ) -> None:
        self._folder, self._suffix, self._reporter = folder, suffix, reporter
        self._pid = os.getpid()
        self._files: dict[str, AppendFile | WholeFile] = {}
        self._unwritten: dict[str, list[bytes]] = {"": []}  # By the folder inside.
        self._failure: Exception | None = None
        if purge_step is not None:
            start = SessionLog(status=SessionLog.START)
            self.add_events([Event(wall_time=time.time(), step=purge_step, session_log=start)])

    def add_scalars(self, tags: Any, values: Any, steps: Any, times: Any) -> None:
        self._add("", single_scalar_records(tags, values, steps, times))

    def add_events(self, events: list[Any], inside: str = "") -> None:
        self._add(inside, b"".join(map(record, events)))

    def add(self, call: Call) -> None:
        method, given = call
        when = {"global_step": given.get("global_step"), "walltime": given.get("walltime")}
        if method == "add_scalars":
            for tag, value in given["tag_scalar_dict"].items():
                inside = f"{given['main_tag'].replace('/', '_')}_{tag}"
                self._add_scalar(given["main_tag"], value, when, inside)
        elif method == "add_hparams":
            self._add_hparams(given, when)
        elif method == "add_video":  # torch's own needs moviepy.
            ((tag, video),) = as_values(method, given).items()
            if normal := Capture(tag, video, self._reporter).value():
                self.add_events([_event(summary_of(tag, normal), when)])
        else:
            self.add_events(events_of(method, given, str(self._folder)))

    def write(self) -> None:
        self._leave_the_parents_files()
        for inside, parts in list(self._unwritten.items()):
            try:
                self._append(inside, b"".join(parts))
            except Exception as error:
                self._failure = error
                self._reporter.report(
                    "disk",
                    f"SummaryWriter cannot write to {self._folder} ({describe(error)}). It keeps "
                    f"up to {MAX_BYTES >> 20:,} MiB, and tries again.",
                )
                if sum(map(len, parts)) > MAX_BYTES:
                    self._report_loss()
                    parts.clear()
            else:
                del self._unwritten[inside]

    def close(self) -> None:
        self.write()
        if self._unwritten:
            self._report_loss()
        while self._files:
            self._files.popitem()[1].close()

    def _add(self, inside: str, data: bytes) -> None:
        self._leave_the_parents_files()
        self._unwritten.setdefault(inside, []).append(data)

    def _leave_the_parents_files(self) -> None:
        if self._pid != os.getpid():
            self._pid, self._files, self._unwritten = os.getpid(), {}, {}

    def _add_scalar(self, tag: str, value: Any, when: dict[str, Any], inside: str) -> None:
        given = {"tag": tag, "scalar_value": value, **when}
        self.add_events(events_of("add_scalar", given), inside)

    def _add_hparams(self, given: dict[str, Any], when: dict[str, Any]) -> None:
        from torch.utils.tensorboard.summary import hparams

        settings = {
            name: str(value) if isinstance(value, list) else value
            for name, value in flatten_config(given["hparam_dict"]).items()
        }
        inside = given["run_name"] or str(time.time())
        summaries = hparams(settings, given["metric_dict"], given["hparam_domain_discrete"])
        self.add_events([_event(summary, when) for summary in summaries], inside)
        for tag, value in given["metric_dict"].items():
            self._add_scalar(tag, value, when, inside)

    def _append(self, inside: str, data: bytes) -> None:
        file = self._files.get(inside)
        if file is None or file.closed:
            # Users' names must not lead out of the folder.
            parts = [part.replace("..", "__") for part in inside.split("/") if part]
            make_folder(folder := self._folder.joinpath(*parts))
            name = (
                f"{int(time.time()):010d}.{socket.gethostname()}.{self._pid}.{_next_number():06d}"
            )
            file = self._files[inside] = append_file(folder / f"{PREFIX}{name}{self._suffix}")
        try:
            file.append(data if file.size else version_record() + data)
        finally:
            if inside:  # There may be more of them than a process has descriptors.
                file.rest()

    def _report_loss(self) -> None:
        assert self._failure is not None
        self._reporter.report(
            "lost",
            f"Some of what SummaryWriter was given is not in {self._folder} "
            f"({describe(self._failure)}). Free some space, or choose another log_dir.",
        )


def _event(summary: Any, when: dict[str, Any]) -> Any:
    step, walltime = when["global_step"] or 0, when["walltime"] or time.time()
    return Event(summary=summary, step=int(step), wall_time=walltime)
