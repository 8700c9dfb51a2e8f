"""A script's calls to W&B, with copies of their values, until the aggregator takes them."""

import copy
import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import wandb

from ..._utils.modules import loaded
from ..._utils.nesting import MAX_DEPTH, MAX_VALUES, SizeCheck
from ..._utils.problems import BadValueError, Reporter, describe
from ..._utils.secrets import without_secrets
from ..._utils.tensors.scalars import is_on_device
from ...metrics.recording.blocks import Block, OpenBlock, fetch
from ...metrics.recording.captures import Capture
from ...metrics.recording.recorder import MAX_BLOCKS
from ...metrics.recording.snapshot import Part, Snapshotter
from ...metrics.recording.sources import DIRECT, Claims
from ...values.keys import Scope
from ...values.kinds import KINDS
from ...values.scalars.points import KEYS, Points
from ...values.value import Value
from ..summary.calls import Copied

_FIELDS = 4  # A call's values other than numbers, or None, and the rest of a `Call`.
TYPED_VALUES = tuple(KINDS.values())
_CONTAINERS = (Mapping, list, tuple)
IMMUTABLE = frozenset([float, int, str, bool, type(None)])
_TOO_LARGE = (
    f"it holds itself, or has over {MAX_DEPTH} levels or {MAX_VALUES:,} values. Log a part of it."
)
_MEDIA_LIBRARIES = frozenset(["wandb", "matplotlib", "plotly", "pandas"])


class Call(NamedTuple):
    """One of `log`, or with no time one of `summary.update`. Its tensors have been read."""

    values: dict[str, Any]
    step: int | None
    commit: bool | None
    time: float | None


class CallBlock:
    """Calls in flat lists. Each becomes an object only for as long as somebody looks at it.

    Objects that waited would be counted by the garbage collector, and set off full collections.
    """

    def __init__(self, fields: list[Any], points: Points) -> None:
        self._fields = fields
        self._keys = [KEYS.names[key] for key in points["key"].tolist()]
        self._numbers: list[float] = np.where(
            points["is_integer"], points["integer"].astype(object), points["value"]
        ).tolist()
        count = len(fields) // _FIELDS
        self._ends: list[int] = points["group"].searchsorted(np.arange(count + 1)).tolist()

    def __iter__(self) -> Iterator[Call]:
        for at, (first, end) in enumerate(itertools.pairwise(self._ends)):
            others, *rest = self._fields[at * _FIELDS : (at + 1) * _FIELDS]
            values = dict(others or ())
            values.update(zip(self._keys[first:end], self._numbers[first:end], strict=True))
            yield Call(values, *rest)

    def other_values(self) -> Iterator[Any]:
        return (value for one in self._fields[::_FIELDS] if one for value in one.values())

    def count_numbers(self) -> int:
        return len(self._numbers)


class CallQueue:
    """Any thread may add to it, and one takes from it."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._lock = threading.RLock()  # Never held across a wait.
        self._numbers = OpenBlock()
        self._fields: list[Any] = []
        self._sealed: deque[tuple[Block | OpenBlock, list[Any]]] = deque()
        claims = Claims(reporter, takes_typed=False, step=int)
        self._snapshotter = Snapshotter(Scope(as_given=True), DIRECT, "mean", claims, reporter)

    def add(
        self, data: Mapping[str, Any], step: int | None, commit: bool | None, when: float | None
    ) -> bool:
        """It waits for no device. Returns whether the call holds media, which cannot be copied."""
        media: list[object] = []
        others = None
        if (numbers := self._snapshotter.take_if_known(data)) is None:
            numbers, others = self._sorted_out(data, media)
        with self._lock:
            if len(self._sealed) >= MAX_BLOCKS:
                self._reporter.report(
                    "overflow",
                    f"wandb.log drops calls, because {MAX_BLOCKS:,} blocks of them are waiting to "
                    "be read from the device. Check for a hung GPU kernel or collective.",
                )
                return False
            at = len(self._fields) // _FIELDS
            self._fields += (others, step, commit, when)
            self._numbers.add((at, at, 0, 0.0, 1.0), numbers)
            if self._numbers.is_ready():
                block, fields = self._take_open()
                self._sealed.append((block.packed(in_background=False), fields))
        return bool(media)

    def take(self) -> Iterator[CallBlock]:
        """All the calls so far, in order and in parts. It waits for their tensors."""
        with self._lock:
            if self._fields:
                self._sealed.append(self._take_open())
            count = len(self._sealed)
        for _ in range(count):
            block, fields = self._sealed.popleft()
            if isinstance(block, OpenBlock):
                block = block.packed(in_background=True)
            fields[::_FIELDS] = [others and self._fetched(others) for others in fields[::_FIELDS]]
            yield CallBlock(fields, fetch([block], self._reporter)[0])

    def _take_open(self) -> tuple[OpenBlock, list[Any]]:
        taken, self._numbers, self._fields = (self._numbers, self._fields), OpenBlock(), []
        return taken

    def _sorted_out(
        self, data: Mapping[str, Any], media: list[object]
    ) -> tuple[list[Part], dict[str, Any]]:
        numbers, others = {}, {}
        for key, value in data.items():
            try:
                if _is_a_number(value):
                    numbers[key] = value
                elif isinstance(value, _CONTAINERS) and not _is_bounded(value):
                    raise BadValueError(_TOO_LARGE)
                else:
                    capture = functools.partial(Capture, key, reporter=self._reporter)
                    others[key] = _copied(value, media, capture)
            except Exception as error:
                refuse(key, error, self._reporter)
        return self._snapshotter.take(numbers)[0], others

    def _fetched(self, values: dict[str, Any]) -> dict[str, Any]:
        fetched: dict[str, Any] = {}
        for key, value in values.items():
            try:
                fetched |= _fetched({str(key): value})
            except Exception as error:
                refuse(key, error, self._reporter)
        return fetched


def refuse(key: str, error: Exception, reporter: Reporter) -> None:
    if isinstance(error, BadValueError):
        why = str(error)
    elif isinstance(error, wandb.errors.CommError):
        why = f"it needs W&B's server, which has failed ({describe(error)}). Check the network."
    else:
        why = f"W&B cannot take it ({describe(error)}). Log a number, text or one of W&B's types."
    reporter.report(("value", key), f"{key!r} was not logged: {why}")


def _is_a_number(value: Any) -> bool:
    """Whether the engine's snapshot gives it back as W&B would have it. A bool would become 1."""
    if (kind := type(value)) is float or kind is int:
        return kind is float or abs(value) < 2**63
    torch = loaded("torch")
    is_plain = torch is not None and kind is torch.Tensor
    return is_plain and not value.ndim and value.dtype is not torch.bool


def _is_bounded(value: object) -> bool:
    return SizeCheck(_CONTAINERS, MAX_VALUES).passes(value)


def _copied(value: Any, media: list[object], capture: Callable[[Value], Capture] | None) -> Any:
    """What cannot be copied is added to `media`. A list may hold no typed value."""
    if type(value) in IMMUTABLE or isinstance(value, np.generic):
        return value
    if is_on_device(value):
        return Copied(value)
    if isinstance(value, TYPED_VALUES):
        if capture is None:
            raise BadValueError(
                "it is a list that holds a typed value. Give each a key of its own."
            )
        return capture(value)
    if isinstance(value, Mapping):
        return {key: _copied(part, media, capture) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(part, media, None) for part in value]
    if _is_a_plain_table(value):  # W&B asks its server about each, which nobody may wait for.
        table = copy.copy(value)
        table.columns, table.data = list(value.columns), list(map(list, value.data))
        return table
    if _is_media(type(value)):  # type: ignore[arg-type]
        media.append(value)
        return value
    return copy.copy(value)


def _is_a_plain_table(value: Any) -> bool:
    """An incremental one remembers how much of it was logged."""
    if type(value) is not wandb.Table or getattr(value, "log_mode", None) == "INCREMENTAL":
        return False
    kinds = {type(cell) for row in value.data for cell in row}
    return all(kind in IMMUTABLE or issubclass(kind, np.generic) for kind in kinds)


def _fetched(value: Any) -> Any:
    if isinstance(value, str):
        return without_secrets(value)
    if isinstance(value, Copied):
        return value.as_given()
    if isinstance(value, Capture):
        return value.value()
    if type(value) is dict:
        usable = {k: v for k, v in value.items() if type(v) is not Capture or v.value() is not None}
        return {key: _fetched(part) for key, part in usable.items()}
    return list(map(_fetched, value)) if type(value) is list else value


@functools.lru_cache(maxsize=256)
def _is_media(kind: type) -> bool:
    """W&B takes the module `matplotlib.pyplot` too. A histogram is only two lists of numbers."""
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    is_media = kind is ModuleType or not libraries.isdisjoint(_MEDIA_LIBRARIES)
    return is_media and kind is not wandb.Histogram
