"""A `SummaryWriter`'s calls, with copies of their tensors, until the aggregator takes them."""

import copy
import threading
from collections.abc import Iterator, KeysView, Mapping, ValuesView
from typing import Any, NamedTuple

import numpy as np

from ..._utils.nesting import MAX_DEPTH, TOO_LARGE, Refused, check_list, within_limits
from ..._utils.problems import BadValueError, Reporter, describe
from ..._utils.tensors.scalars import is_on_device, is_tensor
from ...values.arrays import Snapshot, as_array, size_in_bytes

_MAX_CALLS = 5_000_000
_BYTES_THAT_WAKE = 2**24
_FIELDS = 4
MAX_FIELDS = _MAX_CALLS * _FIELDS
_FIELDS_AT_ONCE = 20_000 * _FIELDS
_BYTES_A_SCALAR, _BYTES_A_CALL = 100, 1000
_IMMUTABLE = frozenset([str, int, float, bool, type(None)])


class SummaryCall(NamedTuple):
    """`tensor_bytes` is the size of the copies in its arguments."""

    method: str
    arguments: dict[str, Any]
    tensor_bytes: int = 0

    @property
    def size(self) -> int:
        return self.tensor_bytes + _BYTES_A_CALL

    @property
    def step(self) -> int:
        return int(self.arguments.get("global_step") or 0)

    def report(self, error: Exception, reporter: Reporter) -> None:
        tag = self.arguments.get("tag", self.arguments.get("main_tag"))
        subject = f"A call of {self.method}" if tag is None else repr(tag)
        reporter.report(
            ("value", subject),
            f"{subject} was not logged ({describe(error)}). Check the arguments of {self.method}.",
        )


class ScalarCalls(NamedTuple):
    """Plain calls of `add_scalar` that follow each other, which are nearly all calls."""

    tags: list[str]
    values: list[Any]
    steps: list[Any]
    times: list[float]

    @classmethod
    def of(cls, fields: list[Any]) -> "ScalarCalls":
        return cls(*(fields[at::_FIELDS] for at in range(_FIELDS)))

    @property
    def size(self) -> int:
        return len(self.tags) * _BYTES_A_SCALAR

    @property
    def step(self) -> int:
        return int(self.steps[0])

    def halves(self) -> list["ScalarCalls"]:
        middle = len(self.tags) // 2
        parts = (slice(middle), slice(middle, None))
        return [ScalarCalls._make(column[part] for column in self) for part in parts]

    def rows(self) -> Iterator[tuple[Any, float, dict[str, Any]]]:
        """Those that follow each other at one step are one row, with its step and time."""
        row: dict[str, Any] = {}
        row_step, row_time = 0, 0.0
        for tag, value, step, when in zip(*self, strict=True):
            if not isinstance(tag, str):  # The folder's worker reports it.
                continue
            if row and (step != row_step or tag in row):
                yield row_step, row_time, row
                row = {}
            row[tag], row_step, row_time = value, step, when
        if row:
            yield row_step, row_time, row

    def report(self, error: Exception, reporter: Reporter) -> None:
        SummaryCall("add_scalar", {"tag": self.tags[0]}).report(error, reporter)


class CallBuffer:
    """Any thread may add to it, and one takes from it.

    Attributes:
        fields: The tag, value, step and time of each scalar, or another call and three Nones. It
            is flat because a tuple for each call would keep the garbage collector busy.
    """

    def __init__(self, reporter: Reporter, wake: threading.Event) -> None:
        self.reporter, self._wake = reporter, wake
        self.fields: list[Any] = []
        self._large_calls = 0

    def add(self, call: SummaryCall, wake_at: int) -> None:
        """It wakes the aggregator once `wake_at` calls with tensors are waiting."""
        if len(self.fields) >= MAX_FIELDS:
            return self.reporter.report(
                "overflow",
                f"SummaryWriter drops calls, because {_MAX_CALLS:,} are waiting to be read. Look "
                "for a hung GPU, or log less.",
            )
        self.fields.extend((call, None, None, None))
        self._large_calls += bool(call.tensor_bytes)
        if self._large_calls >= wake_at or call.tensor_bytes > _BYTES_THAT_WAKE:
            self._wake.set()

    def take(self) -> Iterator[list[SummaryCall | ScalarCalls]]:
        """All the calls so far, in order and in parts. It waits for their tensors."""
        self._large_calls = 0
        for left in range(len(self.fields), 0, -_FIELDS_AT_ONCE):
            fields = self.fields[: min(left, _FIELDS_AT_ONCE)]
            del self.fields[: len(fields)]
            scalars = ScalarCalls.of(fields)
            yield (
                list(self._fetched(fields))
                if SummaryCall in set(map(type, scalars.tags))
                else [scalars]
            )

    def _fetched(self, fields: list[Any]) -> Iterator[SummaryCall | ScalarCalls]:
        scalars: list[Any] = []
        for at in range(0, len(fields), _FIELDS):
            if type(call := fields[at]) is not SummaryCall:
                scalars += fields[at : at + _FIELDS]
                continue
            try:
                given = fetched(call.arguments)
                call = SummaryCall(call.method, given, call.tensor_bytes)
                if call.method == "add_scalar" and not given["new_style"]:
                    value = np.asarray(given["scalar_value"]).item()
                    value = value if isinstance(value, int) else float(value)
                    scalars += (given["tag"], value, call.step, given["walltime"])
                    continue
            except Exception as error:
                call.report(error, self.reporter)
                continue
            if scalars:
                yield ScalarCalls.of(scalars)
            scalars = []
            yield call
        if scalars:
            yield ScalarCalls.of(scalars)


class Copied:
    """A tensor or an array as it was at the call."""

    def __init__(self, data: Any) -> None:
        self._is_tensor = is_tensor(data)
        array = as_array(data, kinds="biufcSUO")
        self.size = size_in_bytes(array)
        self._snapshot = Snapshot(array)

    def as_given(self) -> Any:
        """On the CPU. torch would round bfloat16 to float16, so that comes as float32."""
        array = self._snapshot.wait()
        if not self._is_tensor:
            return array
        import torch

        return torch.from_numpy(array)


def without_refused(argument: Any, reporter: Reporter) -> Any:
    """Of a dict, such as that of `add_scalars`, the entries that are within the limits."""
    if not isinstance(argument, dict) or (checked := within_limits(argument)) is argument:
        return argument
    for name, value in checked.items():
        if isinstance(value, Refused):
            reporter.report(("value", name), f"{name!r} was not logged: {value.why}")
    return {name: value for name, value in checked.items() if not isinstance(value, Refused)}


def copied(value: Any, copies: list[Copied], depth: int = 0) -> Any:
    """Reads no tensor. Each `Copied` in the result is added to `copies`."""
    if type(value) in _IMMUTABLE:
        return value
    if is_on_device(value) or isinstance(value, np.ndarray):
        copies.append(Copied(value))
        return copies[-1]
    if depth > MAX_DEPTH + 1:  # The arguments and their dicts are two levels of their own.
        raise BadValueError(TOO_LARGE)
    if isinstance(value, Mapping):
        return {name: copied(part, copies, depth + 1) for name, part in value.items()}
    if type(value) in (list, tuple):
        check_list(value)
        return type(value)(copied(part, copies, depth + 1) for part in value)
    return list(value) if isinstance(value, KeysView | ValuesView) else copy.copy(value)


def fetched(value: Any) -> Any:
    """Waits for the copies."""
    if isinstance(value, Copied):
        return value.as_given()
    if type(value) is dict:
        return {name: fetched(part) for name, part in value.items()}
    return type(value)(map(fetched, value)) if type(value) in (list, tuple) else value
