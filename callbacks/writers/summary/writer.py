"""A stand-in for torch's `SummaryWriter` that leaves the device and the disk to the background."""

import functools
import os
import socket
import time
from types import TracebackType
from typing import Any

import numpy as np

from ..._utils.arguments import checked_store
from ..._utils.modes import effective_mode
from ..._utils.problems import Reporter
from ..._utils.shutdown import failure_in
from ..._utils.storage import SECONDS_AN_OBJECT, cannot_append, make_folder
from ...backends.destination import Destination, handle_of
from ...backends.tensorboard.private import events_of
from ...metrics.aggregation.aggregator import INTERVAL
from ...metrics.metrics_pipeline import MetricsPipeline
from ..direct_run import DirectRun, as_destinations
from .calls import MAX_FIELDS, CallBuffer, Copied, SummaryCall, copied, without_refused
from .event_folder import EventFolder
from .large_histograms import counted_if_large
from .methods import FileWriter, Step, SummaryMethods, Time
from .protos import as_summary

# They cannot change, and NumPy reads a list of them at once.
_NUMBERS = frozenset([float, int, bool, np.float64, np.float32, np.int64, np.int32])
_now = time.time


class SummaryWriter(SummaryMethods):
    """`torch.utils.tensorboard.SummaryWriter`, with no wait for the device or the disk.

    It has the same arguments and methods, and writes the same tags, steps and values. A call that
    torch's would refuse gives a warning. Only `flush` and `close` wait.

    Args:
        log_dir, comment, purge_step, filename_suffix: As in torch. `log_dir` may be an fsspec URL.
        max_queue: How many tensors may wait before the background thread is woken.
        flush_secs: The longest time between two writes. It is a second at most, or in an
            object store 15.
        backends: Further destinations, such as a `WandbCallback`. Rank 0 writes to them.
        mode, close_timeout: As for a destination. `mode` also holds for `backends`.

    Example:
        from callbacks import SummaryWriter

        writer = SummaryWriter("runs/ppo")
        writer.add_scalar("losses/value_loss", loss, global_step)
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        *,
        backends: Any = (),
        mode: str | None = None,
        close_timeout: float = 60,
    ) -> None:
        name = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = log_dir or os.path.join("runs", name)
        self.max_queue, self.flush_secs = max_queue, flush_secs
        self.purge_step, self.filename_suffix = purge_step, filename_suffix
        self._others = as_destinations("backends", backends)
        backend = EventFolder(checked_store("log_dir", self.log_dir), filename_suffix)
        self._folder = Destination(backend, exclude="*", mode=mode, close_timeout=close_timeout)
        self._run = DirectRun([self._folder, *self._others], True, mode=mode, on_open=self._attach)
        self._reporter = Reporter()
        self._buffer: CallBuffer | None = None  # It stays None if logging is disabled.
        root = backend.root(own_mode := effective_mode(mode))
        longest = SECONDS_AN_OBJECT if cannot_append(root) else INTERVAL
        self._interval = min(max(flush_secs, 0.01), longest)
        if own_mode != "disabled":
            backend.report_stand_in(own_mode)
            make_folder(root)
        self._put(SummaryCall("begin", {"global_step": purge_step}))

    @property
    def file_writer(self) -> FileWriter | None:  # type: ignore[override]
        """None from `close` until the next call, as in torch."""
        return self._get_file_writer() if self._run.is_open else None

    def get_logdir(self) -> str | os.PathLike[str]:
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Step = None,
        walltime: Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        buffer = self._buffer if self._run.is_open and not new_style else None
        is_plain = type(scalar_value) in _NUMBERS and type(global_step) in _NUMBERS
        if is_plain and buffer is not None and len(buffer.fields) < MAX_FIELDS:
            when = _now() if walltime is None else walltime
            buffer.fields.extend((tag, scalar_value, global_step, when))
        else:
            super().add_scalar(
                tag, scalar_value, global_step, walltime, new_style, double_precision
            )

    def add_summary(self, summary: Any, global_step: Step = None) -> None:
        """Writes a TensorBoard `Summary`, or its bytes, to the folder alone."""
        from tensorboard.compat.proto.event_pb2 import Event

        event = Event(summary=as_summary(summary), step=int(global_step or 0), wall_time=_now())
        self._put(SummaryCall("add_events", {"events": [event]}, event.ByteSize()))

    def flush(self) -> None:
        """Waits until all is written or has failed once, for at most `close_timeout` seconds."""
        # Scripts flush at each step, so a full disk must not cost them `close_timeout` each time.
        if not self._run.flush(awaits_retries=False):
            self._reporter.report(
                "timeout",
                "SummaryWriter has not written everything within its close_timeout. Look for a "
                "hung disk, device or backend, or raise close_timeout.",
            )

    def close(self) -> None:
        """Writes everything. The end of the process does the same, and a later call reopens."""
        self._run.close()

    def __enter__(self) -> "SummaryWriter":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._run.close(failure_in(error))

    def _add(self, method: str, **arguments: Any) -> None:
        self._run.open()
        if self._buffer is None:
            return
        if "walltime" in arguments and arguments["walltime"] is None:
            arguments["walltime"] = _now()
        copies: list[Copied] = []
        try:
            if method == "add_graph":  # The model will have changed by the time that it is written.
                method, given = "add_events", {"events": events_of(method, arguments)}
            else:
                kept = {
                    name: without_refused(one, self._reporter) for name, one in arguments.items()
                }
                if method == "add_histogram":
                    kept = counted_if_large(kept, for_backends=bool(self._others))
                given = copied(kept, copies)
        except Exception as error:
            return SummaryCall(method, arguments).report(error, self._reporter)
        self._put(
            SummaryCall(method, given, 0 if method == "add_scalar" else sum(c.size for c in copies))
        )

    def _put(self, call: SummaryCall) -> None:
        self._run.open()
        if self._buffer is not None:
            self._buffer.add(call, self.max_queue)

    def _attach(self, pipeline: MetricsPipeline) -> None:
        from .feed import feed  # Here, since it loads TensorBoard.

        self._buffer = CallBuffer(self._reporter, pipeline.recorder.wake)
        folder, *others = (handle_of(one).worker for one in (self._folder, *self._others))
        assert folder is not None
        takers = (folder, pipeline if any(others) else None)
        pipeline.feed_from(functools.partial(feed, self._buffer, *takers), self._interval)
