"""Makes a script's calls on the real run, in order, on that run's export worker."""

import contextlib
import itertools
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.tensors.scalars import is_tensor
from ...backends.shared.names import Stems
from ...backends.wandb import opening
from ...backends.wandb.items import row_of
from ...backends.wandb.private import is_finished
from ...metrics.export.backend import Backend, Writer
from ...metrics.export.context import RunContext
from ...values.item import Item
from ...values.native import Native
from ...values.notices import Alert
from ...values.scalars.rows import Rows
from .calls import IMMUTABLE, TYPED_VALUES, Call, CallBlock, refuse
from .real_run import RealRun

_BYTES_A_VALUE = 100
# W&B's service holds a few hundred rows in memory, which go when it dies.
_CALLS_KEPT = 1000
_CALLS_AT_ONCE = 64  # Their objects are too few to set off a garbage collection.
_LARGEST_KEPT = 10_000  # Bytes of one value.
_NOT_KEPT = object()

# A call, and the `_step` of the row that it belongs to or comes before.
Placed = tuple[int, Call]


class Calls(Native):
    """Its content gives each call once, as a `Placed`."""

    kind = "wandb.log"

    def __init__(self, steps: list[int], calls: CallBlock) -> None:
        super().__init__(zip(steps, calls, strict=True))
        others = sum(map(_size_of, calls.other_values()))
        self._size = calls.count_numbers() * _BYTES_A_VALUE + others

    def other_bytes(self) -> int:
        return self._size


class RealRunBackend(Backend):
    label = "W&B"

    def __init__(self, run: RealRun) -> None:
        self._run = run

    def writer(self, context: RunContext) -> Writer:
        return _CallsWriter(context, self._run)


class _CallsWriter(Writer):
    items_noun = "blocks of wandb.log calls"

    def __init__(self, context: RunContext, run: RealRun) -> None:
        super().__init__(context)
        self._run = run
        self._recent: deque[Placed] = deque(maxlen=_CALLS_KEPT)
        self._unsent: deque[Placed] = deque()
        self._later: deque[Iterator[Placed]] = deque()
        self._stems = Stems()

    def write(self, rows: Rows) -> None:
        """It gets none: the calls have every value, in the form that the script gave."""

    def takes(self, kind: str) -> bool:
        return kind == Alert.kind

    def write_item(self, item: Item) -> None:
        if isinstance(item.value, Calls):  # In one line, whichever item is retried first.
            self._later.append(item.value.content)
            item.value.content = iter(())
        elif not isinstance(item.value, Alert):
            return
        with self._run.sending():
            try:
                self._write(item)
            except Exception as error:
                if not self._run.note_fault(error):
                    raise
                self._write(item)

    def _write(self, item: Item) -> None:
        if is_finished(self._run.real) and not self._run.is_broken:  # No retry mends that.
            self._unsent.clear()
            self._later.clear()
            return self.context.warn_once(
                "finished",
                f"W&B lacks the steps from {item.step} on, because other code has finished its "
                "run. TensorBoard and the datatables have them.",
            )
        if self._run.is_broken:
            self._go_back_to(self._run.reopen())
        self._send_all()
        if isinstance(item.value, Alert):
            self._run.real.alert(item.key[:64], item.value.text[:4000], "WARN", wait_duration=0)

    def _go_back_to(self, step: int) -> None:
        """`step` is the first that the reopened run lacks."""
        kept = [*self._recent, *self._unsent]
        if len(kept) >= _CALLS_KEPT and kept[0][0] > step:
            self.context.warn_once(
                "lost",
                f"W&B lacks steps {step} to {kept[0][0] - 1} of this run, because its service "
                "process failed. TensorBoard and the datatables have them.",
            )
            step = kept[0][0]
        self._unsent = deque(one for one in kept if one[0] >= step or one[1].time is None)
        self._recent.clear()
        for number, call in self._unsent:
            for key in [key for key, value in call.values.items() if value is _NOT_KEPT]:
                del call.values[key]
                self.context.warn_once(
                    "lost media",
                    f"W&B lacks {key!r} at step {number}, and other media or large values after "
                    "it, because its service process failed.",
                )
        if step:
            self._run.real.log({}, step=step)  # It sets `_step`, and writes no row.

    def _send_all(self) -> None:
        calls = self._unsent

        def note_sent() -> None:
            self._recent.append(calls.popleft())

        while calls or self._take_more():
            numbers = itertools.takewhile(_has_only_numbers, (call for _, call in calls))
            if rows := [(_row(call, call.values), call.step, call.commit) for call in numbers]:
                self._run.bulk.log_calls(rows, note_sent)
            else:
                number, call = calls[0]
                self._send(call, number)
                for key, value in call.values.items():
                    if _size_of(value) > _LARGEST_KEPT:
                        call.values[key] = _NOT_KEPT
                note_sent()

    def _take_more(self) -> bool:
        while self._later and not self._unsent:
            self._unsent += itertools.islice(self._later[0], _CALLS_AT_ONCE)
            if not self._unsent:
                self._later.popleft()
        return bool(self._unsent)

    def _send(self, call: Call, number: int) -> None:
        try:
            return self._make(call, number, call.values, call.commit)
        except Exception as error:
            if opening.is_service_fault(error):
                raise
        # W&B has taken none of them. Finds the value that it refuses.
        plain = {key: v for key, v in call.values.items() if _is_plain(key, v)}
        for key in call.values.keys() - plain.keys():
            try:
                self._make(call, number, {key: call.values[key]}, commit=False)
            except Exception as error:
                if opening.is_service_fault(error):
                    raise
                refuse(key, error, self._run.reporter)
        self._make(call, number, plain, call.commit)

    def _make(self, call: Call, number: int, values: dict[str, Any], commit: bool | None) -> None:
        with contextlib.ExitStack() as until_logged:
            values = self._as_media(values, number, until_logged)
            if call.time is None:
                self._run.real.summary.update(values)
            else:
                self._run.real.log(_row(call, values), call.step, commit)

    def _as_media(
        self, values: dict[str, Any], number: int, until_logged: contextlib.ExitStack
    ) -> dict[str, Any]:
        """With W&B's own kinds in the place of typed values."""
        found: dict[str, Any] = {}
        for key, value in values.items():
            if isinstance(value, TYPED_VALUES):
                scratch = Path(until_logged.enter_context(tempfile.TemporaryDirectory()))
                found |= row_of(self._run.real, key, value, self._stems.of(key, number), scratch)
                self._stems.use(key, number)
            elif type(value) is dict:
                found[key] = self._as_media(value, number, until_logged)
            else:
                found[key] = value
        return found


def _size_of(value: Any) -> int:
    """Roughly. An object of unknown size, such as an image, counts as too large to keep."""
    if isinstance(value, np.ndarray | np.generic) or is_tensor(value):
        return _BYTES_A_VALUE + int(value.nbytes)
    if isinstance(value, dict | list):
        return sum(map(_size_of, value.values() if isinstance(value, dict) else value))
    if type(value) in IMMUTABLE:
        return _BYTES_A_VALUE + (len(value) if isinstance(value, str) else 0)
    if isinstance(value, TYPED_VALUES):
        arrays = (getattr(value, name) for name in value.array_names)
        return _BYTES_A_VALUE + value.other_bytes() + sum(map(_size_of, arrays))
    return _LARGEST_KEPT + 1


def _row(call: Call, values: dict[str, Any]) -> dict[str, Any]:
    return {"_timestamp": call.time, **values}


def _has_only_numbers(call: Call) -> bool:
    """Whether it is a row of which the client would change or refuse nothing."""
    values = call.values
    if call.time is None or "_step" in values or not "".join(values).isprintable():
        return False
    kinds = set(map(type, values.values()))
    return kinds <= {float} or (kinds <= {float, int} and all(map(_is_small, values.values())))


def _is_plain(key: str, value: Any) -> bool:
    return type(value) in IMMUTABLE and _is_small(value) and key.isprintable()


def _is_small(value: Any) -> bool:
    return type(value) is not int or abs(value) < 2**63
