"""`SummaryWriter`."""

import contextlib
import itertools
import operator
import os
import socket
import time
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._utils.arguments import checked_amount, checked_store
from ..._utils.modes import effective_mode
from ..._utils.problems import Reporter, describe
from ..._utils.shutdown import failure_in
from ..._utils.storage import SECONDS_AN_OBJECT, cannot_append, make_folder
from ...backends.tensorboard.backend import TensorBoardBackend
from ...backends.tensorboard.private import events_of
from ..direct_run import as_destinations
from .call_queue import MAX_CALLS, CallQueue
from .calls import Call, Copied, Scalar, copied, fetched
from .methods import Step, SummaryMethods, Time
from .other_backends import OtherBackends
from .protos import as_summary

if TYPE_CHECKING:
    from .event_folder import EventFolder

_LONGEST_INTERVAL = 1.0
# They cannot change, and NumPy reads a list of them at once.
_NUMBERS = frozenset([float, int, bool, np.float64, np.float32, np.int64, np.int32])
_SCALAR_FIELDS = [operator.itemgetter(at) for at in range(4)]  # Far faster than `zip(*rows)`.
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
        self._reporter = Reporter()
        destinations = as_destinations("backends", backends)
        self._others = OtherBackends(destinations, mode, self._reporter) if destinations else None
        backend = TensorBoardBackend(checked_store("log_dir", self.log_dir), None)
        is_a_store = cannot_append(backend.root(effective_mode(mode)))
        interval = min(
            max(flush_secs, 0.01), SECONDS_AN_OBJECT if is_a_store else _LONGEST_INTERVAL
        )
        timeout = checked_amount("close_timeout", close_timeout)
        self._queue = CallQueue(self._deliver, self._end, interval, timeout, self._reporter)
        self._folder: EventFolder | None = None
        if (own_mode := effective_mode(mode)) != "disabled":
            from . import event_folder

            backend.report_stand_in(own_mode)
            make_folder(root := backend.root(own_mode))
            suffix = filename_suffix
            self._folder = event_folder.EventFolder(root, suffix, purge_step, self._reporter)
            if self._others is not None:
                self._others.run.open()  # Here, since a login may ask the user.
            self._queue.start()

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
        queue = self._queue
        is_plain = type(scalar_value) in _NUMBERS and type(global_step) in _NUMBERS
        if is_plain and queue.is_running and not new_style and len(queue.calls) < MAX_CALLS:
            when = _now() if walltime is None else walltime
            queue.calls.append((tag, scalar_value, global_step, when))
        else:
            super().add_scalar(
                tag, scalar_value, global_step, walltime, new_style, double_precision
            )

    def add_summary(self, summary: Any, global_step: Step = None) -> None:
        """Writes a TensorBoard `Summary`, or its bytes, to the folder alone."""
        from tensorboard.compat.proto.event_pb2 import Event

        event = Event(summary=as_summary(summary), step=int(global_step or 0), wall_time=_now())
        if self._folder is not None:
            self._queue.put(
                Call("add_events", {"events": [event]}), event.ByteSize(), self.max_queue
            )

    def flush(self) -> None:
        """Waits until all is written, for at most `close_timeout` seconds."""
        self._queue.flush()

    def close(self) -> None:
        """Writes everything. The end of the process does the same, and a later call reopens."""
        self._queue.close()

    def __enter__(self) -> "SummaryWriter":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._queue.close(failure_in(error))

    def _add(self, method: str, **arguments: Any) -> None:
        if self._folder is None:
            return
        if "walltime" in arguments and arguments["walltime"] is None:
            arguments["walltime"] = _now()
        copies: list[Copied] = []
        try:
            if method == "add_graph":  # The model will have changed by the time that it is written.
                call = Call("add_events", {"events": events_of(method, arguments)})
            else:
                call = Call(method, copied(arguments, copies))
        except Exception as error:
            return self._report(Call(method, arguments), error)
        size = 0 if method == "add_scalar" else sum(copy.size for copy in copies)
        self._queue.put(call, size, self.max_queue)

    def _deliver(self, calls: list[Call | Scalar], is_awaited: bool) -> None:
        assert self._folder is not None
        are_plain = Call not in map(type, calls)
        for kind, alike in itertools.groupby(
            calls if are_plain else map(self._fetched, calls), type
        ):
            if kind is tuple:
                self._deliver_scalars(list(alike))  # type: ignore[arg-type]
            elif kind is Call:
                for call in alike:
                    self._deliver_call(call)  # type: ignore[arg-type]
        self._folder.write()
        if is_awaited and self._others is not None:
            self._others.run.flush()

    def _fetched(self, call: Call | Scalar) -> Call | Scalar | None:
        if not isinstance(call, Call):
            return call
        try:
            given = fetched(call.arguments)
            if call.method != "add_scalar" or given["new_style"]:
                return Call(call.method, given)
            value, step = np.asarray(given["scalar_value"]).item(), int(given["global_step"] or 0)
        except Exception as error:
            self._report(call, error)
            return None
        return given["tag"], value, step, given["walltime"]

    def _deliver_scalars(self, scalars: list[Scalar]) -> None:
        assert self._folder is not None
        try:
            self._folder.add_scalars(*(list(map(field, scalars)) for field in _SCALAR_FIELDS))
        except Exception as error:
            if len(scalars) == 1:
                return self._report(Call("add_scalar", {"tag": scalars[0][0]}), error)
            for half in (scalars[: len(scalars) // 2], scalars[len(scalars) // 2 :]):
                self._deliver_scalars(half)
        else:
            if self._others is not None:
                self._others.add_scalars((t, v, int(step), when) for t, v, step, when in scalars)

    def _deliver_call(self, call: Call) -> None:
        assert self._folder is not None
        if call.method == "add_events":
            return self._folder.add_events(call.arguments["events"])
        takers: tuple[Any, ...] = (self._folder, self._others)
        for taker in filter(None, takers):
            try:
                taker.add(call)
            except Exception as error:
                self._report(call, error)

    def _end(self, error: BaseException | None) -> None:
        with contextlib.ExitStack() as stack:
            if self._others is not None:
                stack.callback(self._others.run.close, error)
            if self._folder is not None:
                self._folder.close()

    def _report(self, call: Call, error: Exception) -> None:
        self._reporter.report(
            ("value", call.subject),
            f"{call.subject} was not logged ({describe(error)}). Check the arguments of "
            f"{call.method}.",
        )
