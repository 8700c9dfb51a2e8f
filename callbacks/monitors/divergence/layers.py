"""Hooks that note each module's lowest and highest output and gradient, on their device."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.hooks import RemovableHandle, unserializable_hook

from ..._utils.tensors import cuda
from ..._utils.tensors.private import bare_layer_name, is_compiled

# In one batch. A cell that is called for each of very many time steps would pass it.
_MOST_PROBES = 20_000
_DEAD_BELOW = 1e-3  # Of the layer's scale.
# What is bad in their output was bad before.
_PASSING_ON = (torch.nn.Sequential, torch.nn.Dropout, torch.nn.Identity, torch.nn.Flatten)
_OF_WEIGHTS = (torch.nn.ParameterDict, torch.nn.ParameterList)
_CHANNELS_FIRST = re.compile("Conv|BatchNorm|InstanceNorm|GroupNorm|Pool")


class Probe(NamedTuple):
    """`place` is that of the module's output among the batch's probes.

    `is_loss` marks the single number that a module with layers of its own returns.
    """

    layer: str
    of: Literal["output", "output gradient", "input gradient"]
    place: int
    is_loss: bool = False


class _Layer(NamedTuple):
    name: str
    is_leaf: bool
    # torch's own modules seldom make a NaN in the backward pass, and their weights then show it.
    is_users: bool


class LayerProbes:
    """The hooks of one model.

    Args:
        on_inputs: Gets the arguments of each of the model's passes that will have gradients.

    Attributes:
        extremes: Two numbers for each of `probes`.
        statistics: While it is a dict, it gets each layer's scale and share of dead units.
    """

    def __init__(self, model: Module, on_inputs: Callable[[object], None]) -> None:
        self.statistics: dict[str, Tensor] | None = None
        self.has_compiled_parts = self.has_seen_a_leaf = False
        self._model, self._on_inputs = model, on_inputs
        self._handles: list[RemovableHandle] = []
        self._has_channels_first = False
        self.probes: list[Probe] = []
        self.extremes: list[Tensor] = []
        self._gradient_handles: list[RemovableHandle] = []

    def attach(self) -> None:
        if self._handles or isinstance(self._model, torch.jit.ScriptModule):
            return
        hook = _Hook(self._before_the_model)
        self._handles.append(self._model.register_forward_pre_hook(hook, with_kwargs=True))
        for name, module in self._visible_modules("", self._model, set()):
            kind = type(module)
            if kind in _PASSING_ON:
                continue
            is_leaf = not _children(module)
            is_users = not kind.__module__.startswith("torch.")
            layer = _Layer(bare_layer_name(name) or kind.__name__, is_leaf, is_users)
            hook = _Hook(functools.partial(self._after_a_module, layer))
            self._handles.append(module.register_forward_hook(hook, with_kwargs=True))

    def detach(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def take(self) -> tuple[list[Probe], list[Tensor]]:
        taken, self.probes, self.extremes = (self.probes, self.extremes), [], []
        while self._gradient_handles:
            self._gradient_handles.pop().remove()
        return taken

    def _visible_modules(
        self, name: str, module: Module, seen: set[int]
    ) -> Iterator[tuple[str, Module]]:
        if is_compiled(module) or isinstance(module, torch.jit.ScriptModule):
            self.has_compiled_parts = True
        elif id(module) not in seen:
            seen.add(id(module))
            yield name, module
            for own, child in _children(module):
                yield from self._visible_modules(f"{name}.{own}" if name else own, child, seen)

    def _before_the_model(
        self, model: Module, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> None:
        if torch.is_grad_enabled() and not cuda.capturing():
            self._on_inputs([*args, kwargs] if args and kwargs else kwargs or list(args))

    def _after_a_module(
        self, layer: _Layer, module: Module, args: object, kwargs: object, output: object
    ) -> None:
        """A checkpointed module must meet the same operations both times that it runs."""
        if (tensor := _first_floats(output)) is None or len(self.probes) >= _MOST_PROBES:
            return
        is_in_training = module.training or torch.is_grad_enabled()
        if not is_in_training or (tensor.is_cuda and cuda.capturing()):
            return
        place = len(self.probes)
        self.has_seen_a_leaf |= layer.is_leaf
        is_loss = tensor.ndim == 0 and not layer.is_leaf
        self.extremes += _extremes(tensor)
        self.probes.append(Probe(layer.name, "output", place, is_loss))
        # One for each batch tells in which batch, and on which rank, a gradient went bad.
        if tensor.grad_fn is not None and (layer.is_users or not self._gradient_handles):
            self._watch_gradient(Probe(layer.name, "output gradient", place), tensor)
            given = _first_floats((args, kwargs)) if layer.is_users else None
            if given is not None and given.requires_grad:
                self._watch_gradient(Probe(layer.name, "input gradient", place), given)
        if self.statistics is not None and layer.is_leaf:
            self._add_statistics(self.statistics, layer.name, module, tensor.detach().float())

    def _watch_gradient(self, probe: Probe, tensor: Tensor) -> None:
        """A leaf may outlive the batch, so the hook goes with the batch."""
        handle = tensor.register_hook(_Hook(functools.partial(self._note, probe)))
        self._gradient_handles.append(handle)

    def _note(self, probe: Probe, tensor: Tensor) -> None:
        if _is_plain(tensor):
            self.extremes += _extremes(tensor)
            self.probes.append(probe)

    def _add_statistics(
        self, found: dict[str, Tensor], layer: str, module: Module, output: Tensor
    ) -> None:
        if _CHANNELS_FIRST.search(type(module).__name__):
            self._has_channels_first = True
        elif next(module.parameters(), None) is not None:  # An activation keeps the layout.
            self._has_channels_first = False
        sizes = output.nan_to_num(torch.nan, torch.inf, 0).abs()  # A mask's -inf has no size.
        scale = sizes.square().mean().sqrt()
        found[f"activation_scale/{layer}"] = scale
        if output.ndim > 1:
            units = 1 if self._has_channels_first else output.ndim - 1
            highest = sizes.amax([axis for axis in range(output.ndim) if axis != units])
            found[f"dead_units/{layer}"] = (highest <= _DEAD_BELOW * scale).float().mean()


@unserializable_hook  # Or torch warns when an output is saved.
class _Hook:
    """It does nothing in compiled code, and in a copy of the model. It never raises."""

    def __init__(self, look: Callable[..., None] | None = None) -> None:
        self._look = look

    def __call__(self, *arguments: object) -> None:
        if not torch.compiler.is_compiling() and self._look is not None:
            with contextlib.suppress(RuntimeError, TypeError):  # As under `vmap`.
                self._look(*arguments)

    def __reduce__(self) -> tuple[object, ...]:
        return _Hook, ()


def _children(module: Module) -> list[tuple[str, Module]]:
    if hasattr(module, "trainable_weights"):  # Keras does not show its layers to torch.
        return [(layer.name, layer) for layer in getattr(module, "layers", ())]
    return [pair for pair in module.named_children() if not isinstance(pair[1], _OF_WEIGHTS)]


def _extremes(tensor: Tensor) -> tuple[Tensor, Tensor]:
    tensor = tensor.detach()
    if not tensor.is_contiguous():  # As attention's output is. `aminmax` would copy it first.
        tensor = tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    return torch.aminmax(tensor)


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.is_floating_point()
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and tensor.numel() > 0
    )


def _first_floats(output: object) -> Tensor | None:
    if isinstance(output, torch.Tensor):
        return output if _is_plain(output) else None
    if not isinstance(output, Mapping | tuple | list):
        return None
    parts = output.values() if isinstance(output, Mapping) else output
    return next((found for found in map(_first_floats, parts) if found is not None), None)
