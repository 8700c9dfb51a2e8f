"""The training thread's side: puts each snapshot at its step, and queues it in blocks."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._utils import clock
from ..._utils.problems import BadValueError, Reporter
from ..._utils.tensors import cuda
from ..._utils.tensors.passes import is_replica
from ..._utils.tensors.scalars import as_scalar, flattened, is_on_device
from ...values.keys import Scope, curve_key
from ...values.scalars.points import new_group
from ..progress import Progress
from .blocks import BLOCK_VALUES, Block, OpenBlock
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

MAX_BLOCKS = 4096
# The background side holds the GIL, and memory, in proportion to what it takes at once.
_BLOCKS_THAT_WAKE, _VALUES_THAT_WAKE = 4, BLOCK_VALUES
_BYTES_THAT_WAKE = 2**20
_MAX_UNPLACED = 4096

CHECKPOINT = "a checkpoint"  # The label of its mark.

_TRAINING = Scope()
_WHOLE_EPOCH = Scope(whole_epoch=True)
_AS_GIVEN = Scope(as_given=True)

# A number, or the snapshot of a tensor.
Weight = float | Part
# One call's snapshots. With no weight of its own, it gets its batch's.
Logged = tuple[list[Part], Weight | None]


class Mark(NamedTuple):
    """A checkpoint, or the end of an evaluation or an epoch. It lines up the ranks' values."""

    step: int
    label: str
    group: int | None


class Recorded(NamedTuple):
    """All that was queued, and which of it is complete."""

    blocks: list[Block]
    finished_step: int
    finished_at: float  # By the monotonic clock.
    is_evaluating: bool
    # Evaluations that are under way or were cut short. A part's mean is not a result.
    open_groups: list[int]
    marks: list[Mark]
    typed_keys_passed_over: list[str]


class _Phase:
    """Training, or one evaluation. Only the thread that runs it places its values."""

    def __init__(self, scope: Scope, group: int | None) -> None:
        self.scope, self.group = scope, group
        self.thread = threading.get_ident()
        self.unplaced: deque[Logged] = deque()


class Recorder:
    """Takes values as they are logged. No method waits for a device, a disk or a network.

    A value logged inside a batch is held until the batch ends, which gives it its step and weight.
    """

    def __init__(self, progress: Progress, reporter: Reporter, takes_typed: bool) -> None:
        self.wake = threading.Event()
        self._progress = progress
        self._reporter = reporter
        self._claims = Claims(reporter, takes_typed, lambda: progress.step)
        self._snapshotters: dict[tuple[Scope, Source, str], Snapshotter] = {}
        self._batch_logs = self._snapshotter(_TRAINING, BATCH_LOGS, "mean")
        self._rates = self._snapshotter(_TRAINING, LEARNING_RATE, "last")
        self._training = self._phase = _Phase(_TRAINING, None)
        self._in_batch = self._between_batches = False
        self._evaluated_step: int | None = None

        self._lock = threading.RLock()  # Never held across a wait.
        self._evaluations: list[_Phase] = []
        self._cut_short: list[int] = []
        self._open = OpenBlock()
        self._values_in_blocks = 0
        self._blocks: deque[Block] = deque()
        self._finished = (progress.step, 0.0)
        self._marks: list[Mark] = []
        # What other threads have logged, the last step that has any, and the last one handed on.
        self._from_threads: deque[Logged] = deque()
        self._threads_step = self._taken_step = -1
        self._post_lock = threading.Lock()

    @property
    def open_step(self) -> int:
        """That of a training value which is logged now."""
        return self._progress.step + bool(self._progress.batches_without_update or self._in_batch)

    def log(
        self, values: Mapping[Any, Any], source: Source, reduce: str = "mean", weight: Any = None
    ) -> None:
        phase = self._phase
        if phase.thread != threading.get_ident() and not self._is_part_of_an_evaluation():
            self._keep(self._from_threads, _TRAINING, source, reduce, values, weight)
            if (
                self._between_batches
                or self._evaluations
                or len(self._from_threads) > _MAX_UNPLACED
            ):
                self._place_from_threads()
            return
        self._keep(phase.unplaced, phase.scope, source, reduce, values, weight)
        if (self._between_batches and not phase.group) or len(phase.unplaced) > _MAX_UNPLACED:
            self._place(phase, self.open_step, 1.0)

    def log_result(
        self, values: Mapping[Any, Any], source: Source, reduce: str, weight: Any
    ) -> None:
        """This rank's part of the result of the evaluation under way, or else of the epoch."""
        phase = self._phase
        scope = phase.scope if phase.group else _WHOLE_EPOCH
        self._keep(phase.unplaced, scope, source._replace(is_result=True), reduce, values, weight)

    def log_later(
        self, names: Sequence[str], reduce: str, compute: Callable[[], Sequence[float]]
    ) -> None:
        """For values that only the background side may wait for, such as a CUDA event's time."""
        lane = self._snapshotter(self._phase.scope, MONITOR, reduce).lane_for(tuple(names))
        self._phase.unplaced.append(([(lane, compute)], 1.0))

    def log_after_batch(
        self, values: Mapping[Any, Any], source: Source, reduce: str, weight: Any
    ) -> None:
        """Adds to the training batch that ended last, also when the next one has begun."""
        parts, _ = self._snapshotter(_TRAINING, source, reduce).take(values)
        progress = self._progress
        self._queue(
            None,
            progress.step + bool(progress.batches_without_update),
            parts,
            self._weight(weight, 1.0),
        )

    def place(self) -> None:
        """Puts what was logged outside any batch at the current step."""
        self._place(self._training, self.open_step, 1.0)
        if self._from_threads:
            self._place_from_threads()

    def place_at_finished_step(self) -> None:
        """Puts what an epoch's or the fit's hooks logged at the number of updates completed."""
        self._place(self._training, self._progress.step, 1.0)

    def begin_batch(self) -> None:
        self._in_batch = self._between_batches = False
        self._training.thread = threading.get_ident()
        if self._training.unplaced:
            self.place()
        self._in_batch = True

    def defer_placing(self) -> None:
        """From here on, whatever is logged waits for the end of the current batch or epoch."""
        self._between_batches = False
        self._training.thread = threading.get_ident()

    def end_train_batch(
        self, logs: Mapping[Any, Any] | None, updated: int, rates: Mapping[str, Any] | None
    ) -> None:
        """`progress.step` already counts this batch's update."""
        parts, size = self._batch_logs.take(logs) if logs else ([], None)
        if rates:
            parts = self._rates.take(rates)[0] + parts
        weight = size if type(size) is int else 1.0 if size is None else self._weight(size, 1.0)
        step = self._progress.step + (not updated)
        if self._training.unplaced:
            self._place(self._training, step, weight)
        if self._from_threads:
            self._place_from_threads(step, weight)
        self._queue(None, step, parts, weight, updated)
        # Only a loop that announces its batches lets us know that it is between two.
        self._between_batches, self._in_batch = self._in_batch, False

    def end_epoch(self, logs: Mapping[Any, Any] | None) -> None:
        if logs and self._evaluated_step == self._progress.step:
            logs = {name: v for name, v in flattened(logs) if not self._repeats_evaluation(name)}
        if logs:
            self._keep(self._training.unplaced, _WHOLE_EPOCH, EPOCH_LOGS, "mean", logs, None)
        self.place_at_finished_step()

    def mark_epoch_end(self) -> None:
        with self._lock:
            self._marks.append(Mark(self._progress.step, "epoch", None))

    def mark_checkpoint(self) -> None:
        with self._lock:
            self._marks.append(Mark(self._finished[0], CHECKPOINT, None))

    def begin_evaluation(self, scope: Scope, interrupts_a_hook: bool) -> None:
        """What was logged in the batch or the hook that it interrupts stays with that one."""
        if not (interrupts_a_hook or self._in_batch):
            self.place()
        with self._lock:
            self._phase = _Phase(scope, new_group())
            self._evaluations.append(self._phase)

    def end_eval_batch(self, logs: Mapping[Any, Any] | None) -> None:
        phase, step = self._phase, self._progress.step
        snapshotter = self._snapshotter(phase.scope, BATCH_LOGS, "mean")
        parts, size = snapshotter.take(logs) if logs else ([], None)
        weight = self._weight(size, 1.0)
        self._place(phase, step, weight)
        self._queue(phase.group, step, parts, weight)

    def end_evaluation(self, results: Mapping[Any, Any] | None) -> None:
        """With None it was cut short, and none of its scalars is written."""
        phase, step = self._phase, self._progress.step
        if results:
            self._keep(phase.unplaced, phase.scope, EVALUATION_LOGS, "mean", results, None)
        self._place(phase, step, 1.0)
        with self._lock:
            if results is None:
                self._cut_short.append(phase.group or 0)
            else:
                self._evaluated_step = step
                self._marks.append(Mark(step, phase.scope.label, phase.group))
            self._evaluations.pop()
            self._phase = self._evaluations[-1] if self._evaluations else self._training
        self.wake.set()

    def finish(self) -> None:
        """No batch follows that could take what is held."""
        self._place(self._training, self.open_step, 1.0)
        self._place_from_threads(self._progress.step)

    def snapshot(self, values: Mapping[Any, Any], reduce: str) -> list[Part]:
        """For `write_at`. Names are keys as they are."""
        return self._snapshotter(_AS_GIVEN, DIRECT, reduce).take(values)[0]

    def write_at(self, step: int, epoch: int, when: float, parts: list[Part]) -> None:
        """Queues one finished row, at a step that the caller chose."""
        progress = self._progress
        with self._lock:
            self._open.add((new_group(), step, epoch, when, 1.0), parts)
            if step > progress.step:  # Windows go by the highest step so far.
                self._open.add((step, step, epoch, when, 1.0), [])
                progress.move_to(step, epoch)
                self._finished = (step, 0.0)
            if self._open.is_ready():
                self._seal()
        self._wake_for_large_values(parts)

    def post(self, values: Mapping[Any, Any], step: int, epoch: int, reduce: str = "mean") -> None:
        """From any thread: one row of its own, with names as keys. It is merged with no rank's."""
        with self._post_lock:
            parts = self.snapshot(values, reduce)
        with self._lock:
            self._open.add((new_group(), step, epoch, clock.now(), 1.0), parts)
        if any(lane is TYPED for lane, _ in parts):
            self.wake.set()

    def take(self) -> Recorded:
        """Hands all that is queued to the background side, the unfinished block included."""
        with self._lock:
            blocks, self._blocks = list(self._blocks), deque()
            newest, self._open, self._values_in_blocks = self._open, OpenBlock(), 0
            marks, self._marks = self._marks, []
            self._taken_step = self._finished[0]
            groups = [*self._cut_short, *(phase.group or 0 for phase in self._evaluations)]
            typed_keys = self._claims.passed_over()
            batch = Recorded(
                blocks, *self._finished, bool(self._evaluations), groups, marks, typed_keys
            )
        if newest.stamps:
            blocks.append(newest.packed(in_background=True))
        return batch

    def _repeats_evaluation(self, name: str) -> bool:
        key = curve_key(name, _WHOLE_EPOCH)
        return key in self._claims.evaluated

    def _is_part_of_an_evaluation(self) -> bool:
        """For another thread than the loop's. `DataParallel` runs its replicas on such threads."""
        return bool(self._evaluations) and (not self._progress.training or is_replica())

    def _snapshotter(self, scope: Scope, source: Source, reduce: str) -> Snapshotter:
        snapshotter = self._snapshotters.get((scope, source, reduce))
        if snapshotter is None:
            snapshotter = Snapshotter(scope, source, reduce, self._claims, self._reporter)
            self._snapshotters[scope, source, reduce] = snapshotter
        return snapshotter

    def _keep(
        self,
        kept: deque[Logged],
        scope: Scope,
        source: Source,
        reduce: str,
        values: Mapping[Any, Any],
        weight: Any,
    ) -> None:
        parts, size = self._snapshotter(scope, source, reduce).take(values)
        if parts:
            kept.append((parts, self._weight(size if weight is None else weight, None)))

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

    def _place(self, phase: _Phase, step: int, batch_weight: Weight) -> None:
        if phase.group:
            step = self._progress.step
        with self._lock:
            while phase.unplaced:
                parts, weight = phase.unplaced.popleft()
                self._queue(phase.group, step, parts, batch_weight if weight is None else weight)

    def _place_from_threads(self, step: int | None = None, batch_weight: Weight = 1.0) -> None:
        """They know nothing of steps, so what would be a key's second point waits for the next."""
        with self._lock:
            if step is None:
                step = self.open_step
                if step <= min(self._taken_step, self._threads_step):
                    if len(self._from_threads) <= _MAX_UNPLACED:
                        return
                    step += 1
            while self._from_threads:
                parts, weight = self._from_threads.popleft()
                self._queue(None, step, parts, batch_weight if weight is None else weight)
                self._threads_step = max(self._threads_step, step)

    def _queue(
        self,
        group: int | None,
        step: int,
        parts: list[Part],
        weight: Weight,
        finishes: int = False,
    ) -> None:
        if isinstance(weight, tuple):
            parts, weight = [weight, *parts], 1.0
        stamp = (group or step, step, self._progress.epoch, clock.now(), weight)
        with self._lock:
            self._open.add(stamp, parts)
            if finishes:
                self._finished = (step, time.monotonic())
            if self._open.is_ready():
                self._seal()
        if parts and parts[-1][0] is TYPED:
            self._wake_for_large_values(parts)

    def _wake_for_large_values(self, parts: list[Part]) -> None:
        """The bound on their memory is in each backend's backlog, so they must not wait here."""
        if bytes_of_typed(parts) > _BYTES_THAT_WAKE:
            self.wake.set()

    def _seal(self) -> None:
        block = self._open
        if len(self._blocks) >= MAX_BLOCKS:
            self._blocks.popleft()
            self._reporter.report(
                "overflow",
                f"{MAX_BLOCKS:,} blocks of logged values are waiting to be read from the "
                f"device, so the oldest are being dropped, from step {self._progress.step} on. "
                "Check for a hung GPU kernel or collective.",
            )
        self._blocks.append(block.packed(in_background=False))
        self._open = OpenBlock()
        self._values_in_blocks += block.values
        if len(self._blocks) >= _BLOCKS_THAT_WAKE or self._values_in_blocks >= _VALUES_THAT_WAKE:
            self.wake.set()


def bytes_of_typed(parts: list[Part]) -> int:
    return sum(data.size for lane, data in parts if lane is TYPED)
