"""A script's calls to W&B, with copies of their values, until the aggregator takes them."""

import copy
import functools
from collections import deque
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import wandb

from ..._utils.modules import loaded
from ..._utils.nesting import MAX_DEPTH, MAX_VALUES, SizeCheck
from ..._utils.problems import BadValueError, Reporter, describe
from ..._utils.secrets import without_secrets
from ..._utils.tensors.scalars import is_on_device
from ...metrics.recording.blocks import fetch, pack
from ...metrics.recording.snapshot import Part, Snapshotter
from ...metrics.recording.sources import DIRECT, Claims
from ...values.keys import Scope
from ...values.scalars.points import KEYS
from ..summary.calls import Copied

MAX_CALLS = 1_000_000
_CALLS_AT_ONCE = 256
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


# The snapshots of a call's numbers, the copies of its other values, and the rest of a `Call`.
_Waiting = tuple[list[Part], dict[str, Any], int | None, bool | None, float | None]


class CallQueue:
    """Any thread may add to it, and one takes from it."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._calls: deque[_Waiting] = deque()
        claims = Claims(reporter, takes_typed=False, step=int)
        self._snapshotter = Snapshotter(Scope(as_given=True), DIRECT, "mean", claims, reporter)

    def add(
        self, data: Mapping[str, Any], step: int | None, commit: bool | None, when: float | None
    ) -> bool:
        """It waits for no device. Returns whether the call holds media, which cannot be copied."""
        media: list[object] = []
        if (numbers := self._snapshotter.take_if_known(data)) is None:
            numbers, others = self._sorted_out(data, media)
        else:
            others = {}
        if len(self._calls) < MAX_CALLS:
            self._calls.append((numbers, others, step, commit, when))
        else:
            self._reporter.report(
                "overflow",
                f"wandb.log drops calls, because {MAX_CALLS:,} are waiting to be read from the "
                "device. Check for a hung GPU kernel or collective.",
            )
        return bool(media)

    def take(self) -> Iterator[list[Call]]:
        """All the calls so far, in order and in parts. It waits for their tensors."""
        for left in range(len(self._calls), 0, -_CALLS_AT_ONCE):
            waiting = [self._calls.popleft() for _ in range(min(left, _CALLS_AT_ONCE))]
            entries = [((at, at, 0, 0.0, 1.0), one[0]) for at, one in enumerate(waiting)]
            points, _ = fetch([pack(entries, in_background=True)], self._reporter)
            calls = [Call(self._fetched(one[1]), *one[2:]) for one in waiting]
            fields = ("group", "key", "value", "integer", "is_integer")
            columns = (points[field].tolist() for field in fields)
            for at, key, value, integer, is_integer in zip(*columns, strict=True):
                calls[at].values[KEYS.names[key]] = integer if is_integer else value
            yield calls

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
                    others[key] = _copied(value, media)
            except Exception as error:
                refuse(key, error, self._reporter)
        return self._snapshotter.take(numbers)[0], others

    def _fetched(self, values: dict[str, Any]) -> dict[str, Any]:
        fetched = {}
        for key, value in values.items():
            try:
                fetched[str(key)] = _fetched(value)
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


def _copied(value: Any, media: list[object]) -> Any:
    """What cannot be copied is added to `media`."""
    if type(value) in IMMUTABLE or isinstance(value, np.generic):
        return value
    if is_on_device(value):
        return Copied(value)
    if isinstance(value, Mapping):
        return {key: _copied(part, media) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(part, media) for part in value]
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
    if type(value) is dict:
        return {key: _fetched(part) for key, part in value.items()}
    return list(map(_fetched, value)) if type(value) is list else value


@functools.lru_cache(maxsize=256)
def _is_media(kind: type) -> bool:
    """W&B takes the module `matplotlib.pyplot` too. A histogram is only two lists of numbers."""
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    is_media = kind is ModuleType or not libraries.isdisjoint(_MEDIA_LIBRARIES)
    return is_media and kind is not wandb.Histogram
