"""Copies of a model and of its inputs that have their shapes, and hold no data."""

import copy
import dataclasses
import enum
import random
import types
from collections import UserDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from ..._utils.tensors.private import uncompiled_module

_OF_ANY_MODULE = frozenset(vars(nn.Module()))
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


@dataclasses.dataclass(frozen=True)
class Blank:
    """What is noted of a tensor while a step runs, where no operation may be added."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Blank":
        return cls(tuple(tensor.shape), tensor.dtype, tensor.requires_grad)  # A DTensor's is whole.

    def on_meta(self) -> torch.Tensor:
        """Autocast does not reach the meta device, so all floats there are of one kind."""
        dtype = torch.float32 if self.dtype.is_floating_point else self.dtype
        return torch.empty(self.shape, dtype=dtype, device="meta", requires_grad=self.requires_grad)


def unwrapped(module: nn.Module) -> nn.Module:
    """Without the compiler's, DDP's and Fabric's wrappers, which add no FLOPs."""
    inner = uncompiled_module(module)
    is_fabrics = type(inner).__name__.endswith("FabricModule")
    if is_fabrics or isinstance(inner, nn.parallel.DistributedDataParallel):
        inner = inner.module  # type: ignore[assignment]
    return module if inner is module else unwrapped(inner)


def blanks(inputs: Any) -> Any:
    return _Copier(Blank.of, set()).copy(inputs)


def on_meta(module: nn.Module, blank_inputs: Any) -> tuple[nn.Module, Any]:
    """The copy has no hooks, so it gathers no shards, and no watcher of the model sees it."""

    def stand_in(given: torch.Tensor | Blank) -> torch.Tensor:
        made = (given if isinstance(given, Blank) else Blank.of(given)).on_meta()
        return nn.Parameter(made, given.requires_grad) if isinstance(given, nn.Parameter) else made

    packages = {_package_of(one) for one in module.modules()} - {"torch"}
    return _Copier(stand_in, packages).copy((module, blank_inputs))  # type: ignore[no-any-return]


class _Copier:
    """Also copies the objects of `packages`, in which a forward pass may keep its statistics."""

    def __init__(self, stand_in: Callable[[Any], Any], packages: set[str]) -> None:
        self._stand_in, self._packages = stand_in, packages
        self._made: dict[int, tuple[Any, Any]] = {}  # With the original, so that its id stays its.

    def copy(self, value: Any) -> Any:
        if (known := self._made.get(id(value))) is not None:
            return known[1]
        if isinstance(value, torch.Tensor | Blank):
            return self._keep(value, self._stand_in(value))
        if isinstance(value, nn.Module):
            return self._module(value) if (inner := unwrapped(value)) is value else self.copy(inner)
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if isinstance(value, dict | UserDict):
            made = self._keep(value, copy.copy(value))
            for key in list(value):
                made[key] = self.copy(value[key])
            return made
        if type(value) is list:
            (made := self._keep(value, [])).extend(map(self.copy, value))
            return made
        if type(value) is tuple or hasattr(type(value), "_make"):
            return getattr(value, "_make", tuple)(map(self.copy, value))
        if isinstance(value, _GENERATORS):
            return self._keep(value, copy.deepcopy(value))
        if self._is_plain_object(value):
            made = self._keep(value, copy.copy(value))
            vars(made).update({name: self.copy(part) for name, part in vars(value).items()})
            return made
        return value

    def _module(self, module: nn.Module) -> nn.Module:
        kind = type(module)
        made: nn.Module = self._keep(module, object.__new__(kind))
        nn.Module.__init__(made)
        for name, value in module.__getstate__().items():  # Lightning's has no trainer.
            is_patch = callable(value) and callable(getattr(kind, name, None))
            if not (is_patch or (name in _OF_ANY_MODULE and "hook" in name)):
                vars(made)[name] = self.copy(value)
        return made

    def _is_plain_object(self, value: object) -> bool:
        is_ours = dataclasses.is_dataclass(value) or _package_of(value) in self._packages
        is_special = isinstance(value, type | enum.Enum) or hasattr(type(value), "__del__")
        is_plain = is_ours or isinstance(value, types.SimpleNamespace)
        return is_plain and not is_special and hasattr(value, "__dict__")

    def _keep(self, original: object, made: Any) -> Any:
        self._made[id(original)] = (original, made)
        return made


def _package_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]
