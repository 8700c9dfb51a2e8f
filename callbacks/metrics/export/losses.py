"""What a backend did not get: said at once, and saved at the end."""

import sys
import traceback

from ..._utils.problems import describe
from ..._utils.retrying import may_be_refusal
from ...runs.preemption import is_kill_expected
from ...runs.tables.rescue import rescue
from ...values.keys import KeyFilter
from ...values.kinds import KINDS
from ...values.scalars.points import Points, join
from ...values.scalars.rows import rows_of
from ..recording.captures import Capture
from ..windows import widen
from . import messages
from .backend import Writer
from .messages import (
    CLOSE,
    CONFIG,
    FLUSH,
    ITEM,
    OPEN,
    REFRESH,
    ROWS,
    DroppedSteps,
    Message,
    MessageQueue,
)
from .retries import LONGEST_PAUSE

_OTHERS = "The other destinations are not affected."


class Losses:
    def __init__(self, label: str, writer: Writer, keys: KeyFilter) -> None:
        self._label, self._writer, self._keys = label, writer, keys
        self._report = writer.context.warn_once
        self._refused: list[Points] = []
        self._refused_sizes = dict.fromkeys((ROWS, ITEM), 0)
        self._not_kept: DroppedSteps | None = None
        self._set_aside: list[Message] = []
        self._error: Exception | None = None  # Of the last message that was given up.
        self._has_failed_at_the_end = False

    def report_stall(self, seconds: float) -> None:
        self._report(
            "fault",
            f"{self._label} has not answered for {seconds:.0f} s. Training goes on, and its values "
            "are kept until it does. Check its disk or its network.",
        )

    def report_backlog(self, queue: MessageQueue) -> None:
        if queue.widened:
            self._report(
                "backlog",
                f"{self._label} is more than {messages.MAX_BACKLOG:,} values behind, so from step "
                f"{queue.widened.first} on it gets fewer points, each covering more steps. The "
                "min/ and max/ curves keep the extremes. To avoid this, pass a larger every= to "
                "its callback.",
            )
        if queue.dropped:
            self._report(
                "item backlog",
                f"{self._label} cannot keep up with its {self._writer.items_noun}, so from step "
                f"{queue.dropped.first} on the oldest ones waiting are dropped. Log them less "
                "often.",
            )

    def report_failure(self, message: Message, error: Exception, is_final: bool) -> None:
        label, kind, cause = self._label, message.kind, describe(error)
        topic = FLUSH if kind in (FLUSH, REFRESH) else message.topic
        if not is_final and kind != OPEN and may_be_refusal(error):
            place = traceback.extract_tb(error.__traceback__, limit=-1)[0]
            fate = "If it keeps failing, it is " + (
                "saved at the end" if kind in (ROWS, ITEM) else "skipped"
            )
            text = (
                f"{label} failed on {_content(message)}, at {place.filename}:{place.lineno} "
                f"({cause}). That is retried, and later values go on. {fate}."
            )
            self._report(("refused", topic), f"{text} {_OTHERS}", error)
        elif not is_final:
            text = (
                f"Writing to {label} failed ({cause}). Its values are kept and retried: logging "
                f"tries again at least every {LONGEST_PAUSE:g} s."
            )
            self._report("fault", f"{text} {_OTHERS}", error)
        elif kind == CLOSE:
            self.set_aside(message, error)
        else:
            text = (
                f"{label} refused {_content(message)} ({cause}). That is skipped, and logging "
                f"goes on. {_OTHERS}"
            )
            self._report(("refused", topic), text, error)
        if is_final and kind == ROWS:
            self.refuse(message, error)

    def refuse(self, message: Message, error: Exception) -> None:
        """Keeps rows or a typed value until the end, within the bounds of a backlog."""
        self._error, sizes = error, self._refused_sizes
        if message.kind == ROWS:
            self._refused += message.parts
            sizes[ROWS] += message.size
            if sizes[ROWS] > messages.MAX_BACKLOG:
                self._refused = [widen(join(*self._refused), messages.MAX_BACKLOG // 2)]
                sizes[ROWS] = len(self._refused[0])
        elif sizes[ITEM] < messages.MAX_BACKLOG_BYTES // 4:
            self._set_aside.append(message)
            sizes[ITEM] += message.size
        else:
            step = message.parts[0].step
            self._not_kept = DroppedSteps(1, step, step).after(self._not_kept)

    def set_aside(self, message: Message, error: Exception) -> None:
        self._set_aside.append(message)
        self._error, self._has_failed_at_the_end = error, True

    def report_end(
        self, queue: MessageQueue, left: list[Message], error: Exception | None, is_closed: bool
    ) -> None:
        """`left` was still queued, and `error` is what the backend is failing with."""
        label, writer = self._label, self._writer
        if queue.widened:
            self._report(
                "widened",
                f"{label} could not keep up, so it got fewer points for steps "
                f"{queue.widened.first} to {queue.widened.last}, each covering more steps. To "
                "avoid this, pass a larger every= to its callback.",
            )
        if queue.dropped:
            count, first, last = queue.dropped
            self._report(
                "dropped",
                f"{label} is missing {count:,} {writer.items_noun} from steps {first} to {last}, "
                "because it could not keep up. Log them less often.",
            )
        if is_closed and error is None and self._error is None:
            return
        if not is_closed and error is None:
            limit = f"within close_timeout={writer.context.close_timeout:g} s"
            limit = "before the pre-empted job had to end" if is_kill_expected() else limit
            was_interrupted = isinstance(sys.exc_info()[1], KeyboardInterrupt)
            text = f"{label} did not finish {'before the interrupt' if was_interrupted else limit}."
        elif cause := error or (self._error if self._has_failed_at_the_end else None):
            text = f"{label} still failed at the end ({describe(cause)})."
        else:
            text = f"{label} has refused some values ({describe(self._error or Exception())})."
        if (location := writer.location) is not None:
            text += f" What was written is in {location.where}"
            text += f" ({location.command})." if location.command else "."
        self._report("undelivered", text + self._saved([*self._set_aside, *left]), error)

    def _saved(self, left: list[Message]) -> str:
        points = join(*self._refused, *(p for m in left if m.kind == ROWS for p in m.parts))
        queued = [message.parts[0] for message in left if message.kind == ITEM]
        # The tables have no form for what is in one backend's own, such as TensorBoard's events.
        native = [item for item in queued if not _can_be_saved(item.capture)]
        queued = [item for item in queued if _can_be_saved(item.capture)]
        lost, writer = "", self._writer
        if native:
            first = min(item.step for item in native)
            lost = f" Values in its own format are lost, from step {first} on."
        if self._not_kept is not None:
            count, first, last = self._not_kept
            lost += f" {count:,} of its {writer.items_noun} are lost, from steps {first} to {last}."
        rows = [*writer.unsaved_rows(), *([rows_of(points, self._keys)] if len(points) else [])]
        steps = [step for block in rows for step in block.steps.tolist()]
        if not (steps := [*steps, *(item.step for item in queued)]):
            return lost
        items = list(filter(None, (item.item() for item in queued if item.capture.has_arrived)))
        context = writer.context
        saved = rescue(rows, items, context.run, writer.replay_target, context.log_folders)
        return f"{lost} Steps {min(steps)} to {max(steps)} were not delivered{saved}"


def _can_be_saved(capture: Capture) -> bool:
    return capture.kind in KINDS or capture.is_notice


def _content(message: Message) -> str:
    if message.kind == ITEM:
        return f"{message.parts[0].capture.key!r} at step {message.parts[0].step}"
    if message.kind == ROWS:
        steps = join(*message.parts)["step"]
        if steps.min() == steps.max():
            return f"the row of step {steps[0]}"
        return f"the rows of steps {steps.min()} to {steps.max()}"
    return "the hyperparameters" if message.kind == CONFIG else f"a {message.kind}"
