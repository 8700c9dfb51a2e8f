"""Turns a `SummaryWriter`'s calls into the bytes that torch's own writer puts in each folder."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from ..._utils.config import flatten_config
from ..._utils.problems import Reporter
from ..._utils.secrets import without_secrets
from ...backends.tensorboard.private import events_of
from ...backends.tensorboard.records import record
from ...backends.tensorboard.single_scalars import single_scalar_records
from ...backends.tensorboard.summaries import summary_of
from ...metrics.recording.captures import Capture
from ...values.native import Native
from ...values.value import Finish
from .as_values import as_values
from .calls import ScalarCalls, SummaryCall
from .event_folder import PROJECTOR_FILE
from .large_histograms import counted_summary

_TEXTS = {"text_string", "metadata", "hparam_domain_discrete"}


class FolderCalls(Native):
    """The calls for one folder. Its worker encodes them once, however often it retries."""

    kind = "SummaryWriter"
    is_normal = False

    def __init__(self, calls: list[SummaryCall | ScalarCalls], reporter: Reporter) -> None:
        self._calls, self._reporter = calls, reporter

    @property
    def first_step(self) -> int:
        """For messages."""
        try:
            return self._calls[0].step
        except Exception:  # It is reported when it is encoded.
            return 0

    def other_bytes(self) -> int:
        return sum(call.size for call in self._calls)

    def capture(self) -> tuple[dict[str, Any], Finish]:
        return {}, lambda arrays, note: Native(list(map(self._encoded, self._calls)))

    def _encoded(self, call: SummaryCall | ScalarCalls) -> Any:
        """The bytes of its records, or for an embedding the bytes of each file."""
        try:
            if isinstance(call, ScalarCalls):
                return single_scalar_records(*call)
            texts = {name: call.arguments[name] for name in _TEXTS & call.arguments.keys()}
            if texts:
                call = call._replace(arguments=call.arguments | without_secrets(texts))
            if call.method == "add_embedding":
                return _embedding_files(call)
            return b"".join(map(record, _events(call, self._reporter)))
        except Exception as error:
            if isinstance(call, ScalarCalls) and len(call.tags) > 1:
                return b"".join(map(self._encoded, call.halves()))
            call.report(error, self._reporter)
            return b""


def by_folder(
    calls: list[SummaryCall | ScalarCalls], reporter: Reporter
) -> Iterator[tuple[str, FolderCalls]]:
    """By the folder inside `log_dir`. Each embedding is alone, under the projector's file name."""
    folders: dict[str, list[SummaryCall | ScalarCalls]] = defaultdict(list)
    for call in calls:
        try:
            if isinstance(call, ScalarCalls):
                folders[""].append(call)
            elif call.method == "add_scalars":
                tag = call.arguments["main_tag"]
                for name, value in call.arguments["tag_scalar_dict"].items():
                    folders[f"{tag.replace('/', '_')}_{name}"].append(_scalar(tag, value, call))
            elif call.method == "add_hparams":
                folders[str(call.arguments["run_name"] or time.time())].append(call)
            elif call.method == "add_embedding":
                yield PROJECTOR_FILE, FolderCalls([call], reporter)
            else:
                folders[""].append(call)
        except Exception as error:
            call.report(error, reporter)
    for name, own in folders.items():
        yield name, FolderCalls(own, reporter)


def _events(call: SummaryCall, reporter: Reporter) -> Iterator[Event]:
    method, given = call.method, call.arguments
    if method == "add_events":
        yield from given["events"]
    elif method == "begin":  # With no `purge_step` it has no event, and still makes the file.
        if given["global_step"] is not None:
            start = SessionLog(status=SessionLog.START)
            yield Event(wall_time=time.time(), step=call.step, session_log=start)
    elif method == "add_hparams":
        from torch.utils.tensorboard.summary import hparams

        settings = {
            name: str(value) if isinstance(value, list) else value
            for name, value in flatten_config(given["hparam_dict"]).items()
        }
        for summary in hparams(settings, given["metric_dict"], given["hparam_domain_discrete"]):
            yield _event(summary, call)
        for tag, value in given["metric_dict"].items():
            yield from _events(_scalar(tag, value, call), reporter)
    elif "counted" in given:
        yield _event(counted_summary(given), call)
    elif method == "add_video":  # torch's own needs moviepy.
        ((tag, video),) = as_values(method, given).items()
        if normal := Capture(tag, video, reporter).value():
            yield _event(summary_of(tag, normal), call)
    else:
        yield from events_of(method, given)


def _embedding_files(call: SummaryCall) -> dict[str, bytes]:
    """torch would write them with TensorFlow if that is installed, which knows no fsspec URL."""
    with tempfile.TemporaryDirectory() as folder:
        events_of(call.method, call.arguments, folder)
        paths = (path for path in Path(folder).rglob("*") if path.is_file())
        return {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in paths
            if "tfevents" not in path.name
        }


def _scalar(tag: str, value: Any, within: SummaryCall) -> SummaryCall:
    when = {name: within.arguments.get(name) for name in ("global_step", "walltime")}
    return SummaryCall("add_scalar", {"tag": tag, "scalar_value": value, **when})


def _event(summary: Any, call: SummaryCall) -> Event:
    walltime = call.arguments.get("walltime") or time.time()
    return Event(summary=summary, step=call.step, wall_time=walltime)
