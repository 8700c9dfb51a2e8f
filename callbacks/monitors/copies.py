"""Keeps several monitors of one kind, in one fit, from writing or saying anything twice."""

from collections.abc import Hashable
from typing import TypeVar
from weakref import WeakKeyDictionary

from ..hooks.binding import fit_of
from ..hooks.callback import Callback
from ..hooks.fit import Fit
from ..metrics.aggregation.observer import Observer

_Kind = TypeVar("_Kind", bound=Callback)
_Value = TypeVar("_Value")

_said: WeakKeyDictionary[Fit, dict[Hashable, object]] = WeakKeyDictionary()
_logged: WeakKeyDictionary[Fit, tuple[int, set[str]]] = WeakKeyDictionary()  # A step, and its keys.


def as_standard(monitor: _Kind) -> _Kind:
    """Marks one that the user did not choose, so that any of theirs comes before it."""
    vars(monitor)["is_standard"] = True
    return monitor


def is_standard(monitor: Callback) -> bool:
    return isinstance(monitor, Observer) and monitor.is_standard


def copies_in(fit: Fit, kind: type[_Kind]) -> list[_Kind]:
    """The user's own in their order, and then those of `standard()`."""
    return sorted((one for one in fit.runner.active if isinstance(one, kind)), key=is_standard)


def leads(monitor: _Kind, kind: type[_Kind]) -> bool:
    """Whether it is the one that writes its kind's keys."""
    fit = fit_of(monitor)
    return fit is None or next(iter(copies_in(fit, kind)), monitor) is monitor


def is_news(fit: Fit, topic: Hashable) -> bool:
    """True the first time in a fit, from any thread."""
    mark = object()
    return _said.setdefault(fit, {}).setdefault(topic, mark) is mark


def not_yet_logged(fit: Fit, values: dict[str, _Value]) -> dict[str, _Value]:
    """For monitors whose copies all write, each at its own pace: what none has given this step."""
    step, keys = _logged.get(fit, (-1, set()))
    if step != fit.progress.step:
        _logged[fit] = (fit.progress.step, set(values))
        return values
    new = {key: value for key, value in values.items() if key not in keys}
    keys.update(new)
    return new
