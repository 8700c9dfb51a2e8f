"""The training thread's side: puts each snapshot at its step, and queues it in blocks."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._utils import clock
from ..._utils.keys import Scope, curve_key
from ..._utils.problems import BadValueError, Reporter
from ..._utils.tensors import cuda
from ..._utils.tensors.scalars import as_scalar, flattened, is_on_device
from ...values.scalars.points import new_group
from ..progress import Progress
from .blocks import Block, Deferred, Entry, pack
from .snapshot import TYPED, Part, Snapshotter, weight_part
from .sources import (
    BATCH_LOGS,
    DIRECT,
    EPOCH_LOGS,
    EVALUATION_LOGS,
    LEARNING_RATE,
    MONITOR,
    Claims,
    Source,
)

BLOCK_ENTRIES = 256
MAX_BLOCKS = 4096
_BLOCKS_THAT_WAKE = 16
_BYTES_THAT_WAKE = 2**20
_MAX_UNPLACED = 4096

_TRAINING = Scope()
_WHOLE_EPOCH = Scope(whole_epoch=True)
_AS_GIVEN = Scope(as_given=True)

# A number, or the snapshot of a tensor.
Weight = float | Part


class Mark(NamedTuple):
    """The end of an evaluation or of an epoch, by which the ranks' values are lined up."""

    step: int
    label: str
    group: int | None


class Batch(NamedTuple):
    """All that was queued, and which of it is complete."""

    blocks: list[Block]
    finished_step: int
    finished_at: float  # By the monotonic clock.
    open_evaluation: int | None
    marks: list[Mark]
    typed_keys_passed_over: list[str]


class Recorder:
    """Takes values as they are logged. No method waits for a device, a disk or a network.

    A value logged inside a batch is held until the batch ends, which gives it its step and weight.
    """

    def __init__(self, progress: Progress, reporter: Reporter, takes_typed: bool) -> None:
        self.wake = threading.Event()
        self._progress = progress
        self._reporter = reporter
        self._claims = Claims(reporter, takes_typed)
        self._snapshotters: dict[tuple[Scope, Source, str], Snapshotter] = {}
        self._scope = _TRAINING
        self._batch_logs = self._snapshotter(_TRAINING, BATCH_LOGS, "mean")
        self._rates = self._snapshotter(_TRAINING, LEARNING_RATE, "last")
        self._unplaced: deque[tuple[list[Part], Weight | None]] = deque()
        self._in_batch = False
        self._between_batches = False
        self._evaluated_step: int | None = None
        self.batches_without_update = 0

        self._lock = threading.Lock()  # Never held across a wait.
        self._entries: list[Entry] = []
        self._blocks: deque[Block] = deque()
        self._finished = (progress.step, 0.0)
        self._evaluation: int | None = None
        self._marks: list[Mark] = []
        self._post_lock = threading.Lock()

    def log(
        self, values: Mapping[Any, Any], source: Source, reduce: str = "mean", weight: Any = None
    ) -> None:
        self._keep(self._snapshotter(self._scope, source, reduce), values, weight)
        if self._between_batches or len(self._unplaced) > _MAX_UNPLACED:
            self.place()

    def log_result(self, values: Mapping[Any, Any], reduce: str, weight: Any) -> None:
        """This rank's part of the result of the evaluation under way, or else of the epoch."""
        is_epochs = self._scope is _TRAINING
        scope, source = (_WHOLE_EPOCH, EPOCH_LOGS) if is_epochs else (self._scope, EVALUATION_LOGS)
        self._keep(self._snapshotter(scope, source, reduce), values, weight)

    def log_later(
        self, names: Sequence[str], reduce: str, compute: Callable[[], Sequence[float]]
    ) -> None:
        """For values that only the background side may wait for, such as a CUDA event's time."""
        lane = self._snapshotter(self._scope, MONITOR, reduce).lane_for(tuple(names))
        self._unplaced.append(([(lane, Deferred(compute))], 1.0))

    def log_after_batch(self, values: Mapping[Any, Any], source: Source, reduce: str) -> None:
        """Adds to the batch that ended last, also when the next one has begun."""
        parts, _ = self._snapshotter(self._scope, source, reduce).take(values)
        self._queue(self._next_step() if self.batches_without_update else None, parts, 1.0)

    def place(self) -> None:
        """Puts what was logged outside any batch at the current step."""
        accumulating = self.batches_without_update or self._in_batch
        self._place(self._next_step() if accumulating else None, 1.0)

    def place_at_finished_step(self) -> None:
        """Puts what an epoch's or the fit's hooks logged at the number of updates completed."""
        self._place(None, 1.0)

    def begin_batch(self) -> None:
        self._in_batch = self._between_batches = False
        if self._unplaced:
            self.place()
        self._in_batch = True

    def hold(self) -> None:
        """From here on, whatever is logged waits for the end of the current batch or epoch."""
        self._between_batches = False

    def end_train_batch(
        self, logs: Mapping[Any, Any] | None, updated: bool, rates: Mapping[str, Any] | None
    ) -> None:
        """`progress.step` already counts this batch's update."""
        parts, size = self._batch_logs.take(logs) if logs else ([], None)
        if rates:
            parts = self._rates.take(rates)[0] + parts
        weight = size if type(size) is int else 1.0 if size is None else self._weight(size, 1.0)
        step = self._progress.step if updated else self._next_step()
        if self._unplaced:
            self._place(step, weight)
        self._queue(step, parts, weight, finishes=updated)
        self.batches_without_update = 0 if updated else self.batches_without_update + 1
        # Only a loop that announces its batches lets us know that it is between two.
        self._between_batches, self._in_batch = self._in_batch, False

    def end_epoch(self, logs: Mapping[Any, Any] | None) -> None:
        if logs and self._evaluated_step == self._progress.step:
            logs = {name: v for name, v in flattened(logs) if not self._repeats_evaluation(name)}
        if logs:
            self._keep(self._snapshotter(_WHOLE_EPOCH, EPOCH_LOGS, "mean"), logs, None)
        self.place_at_finished_step()

    def mark_epoch_end(self) -> None:
        with self._lock:
            self._marks.append(Mark(self._progress.step, "epoch", None))

    def begin_evaluation(self, scope: Scope) -> None:
        self._in_batch = self._between_batches = False
        self.place()
        self._scope = scope
        with self._lock:
            self._evaluation = new_group()

    def end_eval_batch(self, logs: Mapping[Any, Any] | None) -> None:
        snapshotter = self._snapshotter(self._scope, BATCH_LOGS, "mean")
        parts, size = snapshotter.take(logs) if logs else ([], None)
        weight = self._weight(size, 1.0)
        self._place(None, weight)
        self._queue(None, parts, weight)

    def end_evaluation(self, logs: Mapping[Any, Any] | None) -> None:
        if logs:
            self._keep(self._snapshotter(self._scope, EVALUATION_LOGS, "mean"), logs, None)
        self._place(None, 1.0)
        label, self._scope = f"{self._scope.phase}/{self._scope.dataset}", _TRAINING
        self._evaluated_step = self._progress.step
        with self._lock:
            self._marks.append(Mark(self._progress.step, label, self._evaluation))
            self._evaluation = None
        self.wake.set()

    def snapshot(self, values: Mapping[Any, Any], reduce: str) -> list[Part]:
        """For `write_at`. Names are keys as they are."""
        return self._snapshotter(_AS_GIVEN, DIRECT, reduce).take(values)[0]

    def write_at(self, step: int, epoch: int, when: float, parts: list[Part]) -> None:
        """Queues one finished row, at a step that the caller chose."""
        progress = self._progress
        with self._lock:
            self._entries.append(((new_group(), step, epoch, when, 1.0), parts))
            if step > progress.step:  # Windows go by the highest step so far.
                self._entries.append(((step, step, epoch, when, 1.0), []))
                progress.step, progress.epoch, self._finished = step, epoch, (step, 0.0)
            if len(self._entries) >= BLOCK_ENTRIES:
                self._seal()
        self._wake_for_large_values(parts)

    def post(
        self, values: Mapping[Any, Any], step: int | None = None, epoch: int | None = None
    ) -> None:
        """From any thread: one row of its own, with names as keys. It is merged with no rank's."""
        with self._post_lock:
            parts = self.snapshot(values, "mean")
        progress = self._progress
        step = progress.step if step is None else step
        stamp = (new_group(), step, progress.epoch if epoch is None else epoch, clock.now(), 1.0)
        with self._lock:
            self._entries.append((stamp, parts))
        if any(lane is TYPED for lane, _ in parts):
            self.wake.set()

    def take(self) -> Batch:
        """Hands all that is queued to the background side, the unfinished block included."""
        with self._lock:
            blocks, self._blocks = list(self._blocks), deque()
            entries, self._entries = self._entries, []
            marks, self._marks = self._marks, []
            batch = Batch(
                blocks, *self._finished, self._evaluation, marks, self._claims.passed_over()
            )
        if entries:
            blocks.append(pack(entries, in_background=True))
        return batch

    def _repeats_evaluation(self, name: str) -> bool:
        key = curve_key(name, _WHOLE_EPOCH)
        return key in self._claims.evaluated

    def _next_step(self) -> int:
        return self._progress.step + 1

    def _snapshotter(self, scope: Scope, source: Source, reduce: str) -> Snapshotter:
        snapshotter = self._snapshotters.get((scope, source, reduce))
        if snapshotter is None:
            snapshotter = Snapshotter(scope, source, reduce, self._claims, self._reporter)
            self._snapshotters[scope, source, reduce] = snapshotter
        return snapshotter

    def _keep(self, snapshotter: Snapshotter, values: Mapping[Any, Any], weight: Any) -> None:
        parts, size = snapshotter.take(values)
        if parts:
            self._unplaced.append((parts, self._weight(size if weight is None else weight, None)))

    def _weight(self, given: Any, default: Any) -> Any:
        if given is None or type(given) in (int, float):
            return default if given is None else given
        try:
            weight = as_scalar(given)
            if is_on_device(weight):
                captured = getattr(weight, "is_cuda", False) and cuda.capturing()
                return default if captured else weight_part(weight)
        except BadValueError:
            self._reporter.report(
                "weight",
                f"A weight or batch_size was a {type(given).__name__} that is not one number, and "
                "was ignored. Pass a number or a tensor of one value.",
            )
            return default
        return default if weight is None else weight

    def _place(self, step: int | None, batch_weight: Weight) -> None:
        while self._unplaced:
            try:
                parts, weight = self._unplaced.popleft()
            except IndexError:  # Another thread that logs was quicker.
                return
            self._queue(step, parts, batch_weight if weight is None else weight)

    def _queue(
        self, step: int | None, parts: list[Part], weight: Weight, finishes: bool = False
    ) -> None:
        """`step` is None for the number of updates completed, which an evaluation always is at."""
        if isinstance(weight, tuple):
            parts, weight = [weight, *parts], 1.0
        now = clock.now()
        progress = self._progress
        with self._lock:
            group = self._evaluation
            if step is None or group is not None:
                step = progress.step
            self._entries.append(((group or step, step, progress.epoch, now, weight), parts))
            if finishes:
                self._finished = (step, time.monotonic())
            if len(self._entries) >= BLOCK_ENTRIES:
                self._seal()
        self._wake_for_large_values(parts)

    def _wake_for_large_values(self, parts: list[Part]) -> None:
        """The bound on their memory is in each backend's backlog, so they must not wait here."""
        if parts and parts[-1][0] is TYPED and bytes_of_typed(parts) > _BYTES_THAT_WAKE:
            self.wake.set()

    def _seal(self) -> None:
        if cuda.capturing():
            return
        if len(self._blocks) >= MAX_BLOCKS:
            self._blocks.popleft()
            self._reporter.report(
                "overflow",
                f"{MAX_BLOCKS * BLOCK_ENTRIES:,} logging calls are waiting to be read from the "
                f"device, so the oldest are being dropped, from step {self._progress.step} on. "
                "Look for a hung stream.",
            )
        self._blocks.append(pack(self._entries, in_background=False))
        self._entries = []
        if len(self._blocks) >= _BLOCKS_THAT_WAKE:
            self.wake.set()


def bytes_of_typed(parts: list[Part]) -> int:
    return sum(data.size for lane, data in parts if lane is TYPED)
