"""Turns each message into the calls of a writer."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from ..._utils.problems import describe
from ..._utils.retrying import may_be_refusal
from ...values.keys import KeyFilter
from ...values.scalars.points import FIRST_EVALUATION, KEYS, Points, join, select
from ...values.scalars.rows import Rows, rows_of
from ...values.scalars.unfinished import UnfinishedWindows
from .backend import RowWriter, Writer
from .doubts import Doubts, Write
from .messages import CLOSE, CONFIG, ITEM, OPEN, RECORD, RETRY, ROWS, Message

# Each with a function that gives its values as a message of their own.
_Writes = deque[tuple[Write, Callable[[], Message]]]


class WriterCalls:
    """`send` runs on the worker's thread. After it has raised, it goes on where it was."""

    def __init__(self, label: str, writer: Writer, keys: KeyFilter, doubts: Doubts) -> None:
        self.has_written = False
        self._label, self._writer, self._keys, self._doubts = label, writer, keys, doubts
        self._context = writer.context
        self._unwritten: tuple[Message, _Writes] | None = None
        self._to_take_back: UnfinishedWindows | None = None
        self._tries_to_take_back = 4

    @property
    def not_taken_back(self) -> Mapping[str, int]:
        return windows.first_steps if (windows := self._to_take_back) else {}

    def take_back(self, windows: UnfinishedWindows) -> None:
        """Only with the next rows, so that they stay if this attempt writes none."""
        self._to_take_back = windows if windows.first_steps else None

    def send(self, message: Message) -> None:
        writer, context, kind = self._writer, self._context, message.kind
        if kind == ROWS:
            self._take_back()
            if self._unwritten is None or self._unwritten[0] is not message:
                self._unwritten = (message, self._writes_of(message))
            writes = self._unwritten[1]
            while writes:
                self._doubts.deliver(message.topic, *writes[0])
                writes.popleft()
            self._unwritten, self.has_written = None, True
        elif kind == ITEM:
            if (item := message.parts[0].item()) is not None:
                write = partial(writer.write_item, item)
                self._doubts.deliver(message.topic, write, lambda: message)
                self.has_written = True
        elif kind == RETRY:
            self._doubts.retry()
        elif kind == CONFIG:
            for added in (*message.parts, context.shared.sweep):
                context.run.add_config(added)
            writer.write_config(context.run.config)
        elif kind == CLOSE:
            writer.close(*message.parts)
        else:
            {OPEN: writer.open, RECORD: context.save_record}.get(kind, writer.flush)()

    def _writes_of(self, message: Message) -> _Writes:
        writer = self._writer
        rows = cache(lambda: self._new_rows(join(*message.parts)))  # A retry gets the same object.
        if not isinstance(writer, RowWriter):
            return deque([(lambda: len(rows()) and writer.write(rows()), lambda: message)])

        def alone(index: int) -> Message:
            points = rows().points_of(index)
            return Message(ROWS, message.topic, [points], len(points))

        each = enumerate(rows() if writer.wants_rows else ())
        return deque((partial(writer.write_row, row), partial(alone, at)) for at, row in each)

    def _take_back(self) -> None:
        if (windows := self._to_take_back) is not None:
            try:
                self._writer.take_back(windows)
            except Exception as error:
                self._tries_to_take_back -= may_be_refusal(error)
                if self._tries_to_take_back > 0 or not may_be_refusal(error):
                    raise
                self._context.warn_once(
                    "take back",
                    f"{self._label} keeps an extra point near step {windows.last_step}, for the "
                    f"window that was open at the checkpoint ({describe(error)}).",
                    error,
                )
            self._to_take_back = None

    def _new_rows(self, points: Points) -> Rows:
        """A resumed fit may bring values from before its first step that the backend has."""
        rows, kept = rows_of(points, self._keys), self._context.keeps_through
        is_a_fit = kept is not None
        if kept is None and (starts := self._context.run.starts):
            _, kept = starts[-1]  # So may an evaluation, if that fit has trained no step.
        if kept and (earliest := int(rows.steps.min())) <= kept:  # Later steps will be replaced.
            held = self._writer.held_from(earliest)
            if is_a_fit:
                rows = rows_of(_without_repeated_results(points, held, kept), self._keys)
            if len(rows):
                return rows.without({place: held[place] for place in held if place[0] <= kept})
        return rows


def _without_repeated_results(
    points: Points, held: Mapping[tuple[int, str], float], step: int
) -> Points:
    """As `CurveEnds` does, where a kill has left neither a state nor a record to tell it."""
    is_repeat = (points["step"] == step) & (points["group"] >= FIRST_EVALUATION)
    keys = points["key"][is_repeat].tolist()
    is_repeat[np.flatnonzero(is_repeat)] = [(step, KEYS.names[key]) in held for key in keys]
    return select(points, ~is_repeat)
