"""Finds the model and the optimizers that a Fabric has set up."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from torch.nn import Module
from torch.optim import Optimizer

from ..._utils.modules import loaded
from ..._utils.wrapping import wrap_method
from ..frames import callers, receiver_of, variables_of

if TYPE_CHECKING:
    from lightning.fabric import Fabric

_PACKAGES = ("lightning.fabric", "lightning_fabric")
# The module that each Fabric has set up last, and then its optimizers.
_set_up: weakref.WeakKeyDictionary[Any, list[weakref.ref[Any]]] = weakref.WeakKeyDictionary()


def model_and_optimizers(fabric: Fabric) -> tuple[Module | None, tuple[Optimizer, ...]]:
    """No hook tells of `setup_module`, so what it has returned is looked for in the script."""
    module, *noted = [found() for found in _set_up.get(fabric, [lambda: None])]
    optimizers = list(filter(None, noted))
    if not (module is not None and _is_trained_by(module, optimizers)):
        at_hand = _wrapped_in_the_script()
        optimizers = optimizers or [one for one in at_hand if isinstance(one, Optimizer)]
        modules = (one for one in at_hand if isinstance(one, Module))
        module = next((one for one in modules if _is_trained_by(one, optimizers)), module)
    return getattr(module, "module", None), tuple(optimizers)


def note_module(fabric: Fabric, module: object) -> None:
    if fabric not in _set_up:
        wrap_method(fabric, "setup_optimizers", functools.partial(_note_optimizers, fabric))
    parts = (module, *_optimizers_at_hand(fabric))
    if len(parts) > 1 or len(_set_up.get(fabric, ())) < 2:  # Not a frozen teacher, say.
        _set_up[fabric] = list(map(weakref.ref, parts))


def _note_optimizers(fabric: Fabric, original: Callable[..., Any], *optimizers: Optimizer) -> Any:
    """No hook tells of them."""
    wrapped = original(*optimizers)
    _set_up[fabric] += map(weakref.ref, wrapped if isinstance(wrapped, tuple) else [wrapped])
    return wrapped


def _optimizers_at_hand(fabric: Fabric) -> list[Optimizer]:
    """Those that its `setup` is about to return. The hook is given only the module."""
    calls = (frame for frame in callers() if receiver_of(frame) is fabric)
    for value in (value for frame in calls for value in variables_of(frame).values()):
        if isinstance(value, list | tuple) and value and isinstance(value[0], Optimizer):
            return list(value)
    return []


def _is_trained_by(module: Module, optimizers: Iterable[Optimizer]) -> bool:
    trained = {id(p) for one in optimizers for group in one.param_groups for p in group["params"]}
    return any(id(parameter) in trained for parameter in module.parameters())


def _wrapped_in_the_script() -> list[Module | Optimizer]:
    """From the nearest call that has an optimizer: its variables, their dicts, and `self`'s."""
    tests = [package.is_wrapped for package in filter(None, map(loaded, _PACKAGES))]
    found: dict[int, Module | Optimizer] = {}
    for frame in callers():
        attributes: Any = getattr(receiver_of(frame), "__dict__", {})
        for variable in (*variables_of(frame).values(), attributes):
            for one in list(variable.values()) if type(variable) is dict else [variable]:
                if issubclass(type(one), Module | Optimizer) and any(test(one) for test in tests):
                    found[id(one)] = one
        if any(isinstance(one, Optimizer) for one in found.values()):
            break
    return list(found.values())
