"""Takes a copy of a logs dict on the training thread, with one operation per device and dtype.

What is on the CPU has nothing to wait for, so it is read at once.
"""

import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._utils.nesting import MAX_VALUES, shortened
from ..._utils.problems import Reporter, describe
from ..._utils.tensors import cuda, devices, foreign
from ..._utils.tensors.scalars import flattened, is_tensor, scalars_of
from ...values.keys import BATCH_SIZE, Scope
from ...values.kinds import as_typed
from ...values.scalars.points import Integers
from .captures import Capture, why_not
from .sources import WEIGHT_SLOT, Claims, Source

_MAX_LAYOUTS = 1024
_dtype_of, _is_on_cpu = operator.attrgetter("dtype"), operator.attrgetter("is_cpu")


class Lane(NamedTuple):
    """Values that travel together: floats, ints, or one device's and dtype's."""

    name: str
    slots: Integers
    pick: Callable[[Sequence[Any]], Sequence[Any]] = tuple
    # It raises if they are no longer of the lane's kind.
    copy: Callable[[Sequence[Any]], Any] = tuple


TYPED = Lane("typed", np.empty(0, np.int32))
DEFERRED = "deferred"  # The lane of functions that give their values later.
NUMBER_FORMATS = {"float": "d", "int": "q"}

# A lane, and its values: the bytes of numbers, a 1-d tensor, a `cuda.Marked` or a `Capture`.
Part = tuple[Lane, Any]
# The parts, and the `batch_size` that came with them.
Snapshot = tuple[list[Part], Any]


class Layout(NamedTuple):
    """All that can be worked out once for a set of names and kinds of value."""

    lanes: list[Lane]
    batch_size_at: int | None


class _LayoutChangedError(Exception):
    pass


class Snapshotter:
    """Takes snapshots of the dicts that one source gives in one scope."""

    def __init__(
        self, scope: Scope, source: Source, reduce: str, claims: Claims, reporter: Reporter
    ) -> None:
        self._claim = (scope, source, reduce)
        self._claims = claims
        self._reporter = reporter
        self._revision = claims.revision
        self._layouts: dict[object, Layout] = {}
        # By names and types alone, for dicts that need no cleaning. None: that was tried.
        self._shortcuts: dict[object, Layout | None] = {}

    def take(self, values: Mapping[Any, Any]) -> Snapshot:
        if self._revision != self._claims.revision or len(self._shortcuts) > _MAX_LAYOUTS:
            self._forget()
        if len(values) > MAX_VALUES:
            values = shortened(values)
        given = tuple(values.values())
        signature = (tuple(values), tuple(map(type, given)))
        layout = self._shortcuts.get(signature)
        if layout is not None:
            try:
                return _apply(layout, given)
            except Exception:  # A shape, a dtype or a device changed under the same names.
                self._shortcuts[signature] = None
        try:
            return self._take_with_care(values, given, signature)
        except Exception as error:
            return self._take_one_by_one(values, error)

    def take_if_known(self, values: Mapping[Any, Any]) -> list[Part] | None:
        """None unless `take` has had these names with these kinds of value, and refused none."""
        if len(values) > MAX_VALUES:
            values = shortened(values)
        given = tuple(values.values())
        layout = self._shortcuts.get((tuple(values), tuple(map(type, given))))
        if layout is None or self._revision != self._claims.revision:
            return None
        try:
            return _apply(layout, given)[0]
        except Exception:
            return None

    def lane_for(self, names: tuple[str, ...]) -> Lane:
        """For floats that come later, in the order of `names`."""
        if (layout := self._layouts.get(names)) is None:
            slots = np.array([self._claims.slot(name, *self._claim) for name in names], np.int32)
            layout = self._layouts[names] = Layout([Lane(DEFERRED, slots)], None)
        return layout.lanes[0]

    def _take_with_care(
        self, values: Mapping[Any, Any], given: tuple[Any, ...], signature: object
    ) -> Snapshot:
        refused: dict[str, str] = {}
        named = list(scalars_of(values, refused.__setitem__))
        if cuda.capturing():
            named = self._without_captured(named)
        names, scalars = tuple(name for name, _ in named), tuple(value for _, value in named)
        kinds = tuple(map(_kind_of, scalars))
        layout = self._layouts.get((names, kinds))
        if layout is None:
            if len(self._layouts) > _MAX_LAYOUTS:
                self._forget()
            layout = self._layouts[names, kinds] = self._lay_out(names, kinds)
        if len(scalars) == len(given) and all(map(_needed_no_cleaning, scalars, given)):
            self._shortcuts.setdefault(signature, layout)
        parts, size = _apply(layout, scalars)
        return parts + self._typed_parts(values, refused) if refused else parts, size

    def _typed_parts(self, values: Mapping[Any, Any], refused: dict[str, str]) -> list[Part]:
        """What is no scalar may be a typed value."""
        parts: list[Part] = []
        for name, value in flattened(values):
            if name not in refused:
                continue
            if (typed := as_typed(value)) is None:
                self._refuse(name, refused[name])
                continue
            try:
                if typed.is_notice:
                    parts.append((TYPED, Capture(name, typed, self._reporter)))
                    continue
                key = self._claims.typed_key(name, self._claim[0], typed.kind)
                if key is not None and self._claims.takes_typed:
                    parts.append((TYPED, Capture(key, typed, self._reporter)))
            except Exception as error:
                self._refuse(name, why_not(error))
        return parts

    def _take_one_by_one(self, values: Mapping[Any, Any], error: Exception) -> Snapshot:
        """Finds the value that failed, so that the others are still written."""
        named = list(flattened(values))
        if len(named) == 1:
            self._refuse(named[0][0], f"{describe(error)}. Log a number or a plain tensor.")
            return [], None
        snapshots = [self.take({name: value}) for name, value in named]
        sizes = {n: s for (n, _), (_, s) in zip(named, snapshots, strict=True) if s is not None}
        size = sizes.get(BATCH_SIZE, next(iter(sizes.values()), None))
        return [part for parts, _ in snapshots for part in parts], size

    def _without_captured(self, named: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        kept = []
        for name, value in named:
            if is_tensor(value) and value.is_cuda:
                self._refuse(name, cuda.DURING_CAPTURE)
            else:
                kept.append((name, value))
        return kept

    def _lay_out(self, names: tuple[str, ...], kinds: tuple[Any, ...]) -> Layout:
        members: dict[Any, list[tuple[int, int]]] = {}
        weight = None if self._claim[0].as_given else BATCH_SIZE
        for at, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            if name != weight and (slot := self._claims.slot(name, *self._claim)) is not None:
                members.setdefault(kind, []).append((slot, at))
        lanes = [_lane(kind, *zip(*sorted(pairs), strict=True)) for kind, pairs in members.items()]
        weights = (names.index(n) for n in (weight, self._claim[1].count_name) if n and n in names)
        return Layout(lanes, next(weights, None))

    def _refuse(self, name: str, why: str) -> None:
        self._reporter.report(("value", name), f"{name!r} was not logged: {why}")

    def _forget(self) -> None:
        self._layouts.clear()
        self._shortcuts.clear()
        self._revision = self._claims.revision


def weight_part(tensor: Any) -> Part:
    """Takes a snapshot of a weight that is a 0-d tensor. It travels beside the values."""
    lane = _lane(_kind_of(tensor), (WEIGHT_SLOT,), (0,))
    return _apply(Layout([lane], None), (tensor,))[0][0]


def _kind_of(scalar: Any) -> Any:
    if is_tensor(scalar):
        return scalar.device, scalar.dtype
    if isinstance(scalar, int | float):
        return type(scalar)
    return foreign.place_of(scalar), scalar.dtype


def _needed_no_cleaning(scalar: Any, given: Any) -> bool:
    return scalar is given or isinstance(given, float | bool | np.floating)


def _lane(kind: Any, slots: tuple[int, ...], places: tuple[int, ...]) -> Lane:
    first = places[0]
    in_a_row = places == tuple(range(first, first + len(places)))
    pick = operator.itemgetter(*([slice(first, first + len(places))] if in_a_row else places))
    name, copy = _way_to_copy(kind, len(places))
    return Lane(name, np.array(slots, np.int32), pick, copy)


def _way_to_copy(kind: Any, count: int) -> tuple[str, Callable[[Sequence[Any]], Any]]:
    """With the name of its lane."""
    if isinstance(kind, type):
        return kind.__name__, partial(_packed, _packer(kind, count))
    device, dtype = kind
    if isinstance(device, str):
        return f"{device} {dtype}", partial(_stacked_foreign, (dtype,) * count)

    import torch

    if device.type in devices.READ_AT_ONCE and dtype != torch.uint64:  # That may exceed an int64.
        number = float if dtype.is_floating_point else int
        kinds = (bool if dtype == torch.bool else number,) * count
        return number.__name__, partial(_read, torch.Tensor.item, kinds, _packer(number, count))
    stack = _stack_outside_autocast if dtype in (torch.float16, torch.bfloat16) else torch.stack
    return f"{device} {dtype}", partial(_stacked, stack, device, (dtype,) * count)


def _packer(kind: type, count: int) -> Callable[..., bytes]:
    """Bytes, since the garbage collector would count a tuple."""
    return struct.Struct(f"{count}{NUMBER_FORMATS[kind.__name__]}").pack


def _packed(pack: Callable[..., bytes], numbers: Sequence[Any]) -> bytes:
    return pack(*numbers)


def _read(
    item: Callable[[Any], Any],
    kinds: tuple[type, ...],
    pack: Callable[..., bytes],
    tensors: Sequence[Any],
) -> bytes:
    if not all(map(_is_on_cpu, tensors)):
        raise _LayoutChangedError
    numbers = tuple(map(item, tensors))
    if tuple(map(type, numbers)) != kinds:
        raise _LayoutChangedError
    return pack(*numbers)


def _stacked(stack: Any, device: Any, dtypes: tuple[Any, ...], tensors: Sequence[Any]) -> Any:
    # stack() would promote a changed dtype in silence, and round an integer.
    if tuple(map(_dtype_of, tensors)) != dtypes:
        raise _LayoutChangedError
    data = stack(tensors)
    if data.ndim != 1 or data.device != device:
        raise _LayoutChangedError
    if data.requires_grad:
        data = data.detach()
    if data.is_cuda:
        if cuda.capturing():
            raise _LayoutChangedError
        return cuda.mark(data)
    return data.cpu() if device.type in devices.ONE_THREAD_ONLY else data


def _stacked_foreign(dtypes: tuple[Any, ...], arrays: Sequence[Any]) -> foreign.Copy:
    if tuple(map(_dtype_of, arrays)) != dtypes or (data := foreign.stack(arrays)).array.ndim != 1:
        raise _LayoutChangedError
    return data


def _stack_outside_autocast(tensors: Sequence[Any]) -> Any:
    import torch

    try:
        return torch.stack(tuple(tensors))
    except RuntimeError:  # Autocast to one 16-bit type refuses to stack the other.
        with torch.autocast(tensors[0].device.type, enabled=False):
            return torch.stack(tuple(tensors))


def _apply(layout: Layout, values: Sequence[Any]) -> Snapshot:
    lanes, at = layout
    parts = []
    for lane in lanes:
        parts.append((lane, lane.copy(lane.pick(values))))
    return parts, None if at is None else values[at]
