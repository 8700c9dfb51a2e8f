"""Finds the device's peak at the precision in which the model really multiplies."""

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ...hooks.flop_sources import flop_sources
from .watching import QuietHook, typical_layer

_HALVES = (torch.bfloat16, torch.float16)


class Precision:
    """A typical layer's output shows it, whatever has cast it: autocast, FSDP or the model.

    A compiled layer shows nothing. Then only 16 bits can be known, from outside, since 32 bits
    there may still meet an autocast inside.
    """

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self._device = device
        self._inside: torch.dtype | None = None
        self._outside: torch.dtype | None = None
        layer = typical_layer(model)
        self._convolves = hasattr(layer, "kernel_size")
        self._handle = None if layer is None else layer.register_forward_hook(QuietHook(self._see))

    def see_call(self, module: nn.Module) -> None:
        if torch.is_autocast_enabled(self._device.type):
            self._outside = torch.get_autocast_dtype(self._device.type)
        elif self._outside is None:
            dtypes = (one.dtype for one in module.parameters() if not is_lazy(one) and one.ndim > 1)
            self._outside = next((dtype for dtype in dtypes if dtype in _HALVES), None)

    def peak(self) -> float | None:
        """After the first step."""
        dtype, peak_of = self._inside or self._outside, flop_sources().peak
        if self._inside is not None:  # One that was compiled in stays, or its graph would go too.
            self.remove()
        if dtype is torch.float32 and self._convolves and torch.backends.cudnn.allow_tf32:
            return peak_of(self._device, "tfloat32") or peak_of(self._device, dtype)
        return None if dtype is None else peak_of(self._device, dtype)

    def remove(self) -> None:
        if self._handle is not None:
            self._handle.remove()

    def _see(self, layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, torch.Tensor) and torch.is_grad_enabled():
            self._inside = output.dtype
