"""Decides whether a fit's MFU needs a meter, and can have one. Only then is one imported."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from ...hooks.flop_sources import flop_sources
from ..monitor import Monitor
from ..parameters import torch_parameters
from ..throughput import Sizes

if TYPE_CHECKING:
    from .meter import FlopMeter


def start_meter(monitor: Monitor, sizes: Sizes) -> FlopMeter | None:
    fit, model = monitor.running_fit, monitor.loop.model
    if sizes.has_flops and sizes.peak_flops:
        return None
    is_asked_for = sizes.has_flops or sizes.peak_flops
    lacking = {"peak_flops=": not sizes.peak_flops, "flops_per_token=": not sizes.has_flops}
    advice = f"Pass {' and '.join(filter(lacking.get, lacking))} to StepCounter."

    def give_up(why: str) -> None:
        if is_asked_for:
            monitor.warn_once(f"cannot work out the MFU of this model: {why}. {advice}")
        else:
            fit.add_to_summary(f"No MFU for this model: {why}. {advice}")

    # Keras's layers keep their state elsewhere, and a step of an agent is no pass of its model.
    is_plain = not (hasattr(model, "trainable_weights") or fit.host.updates_between_steps)
    devices = {one.device for one in torch_parameters(model).values()} if is_plain else set()
    torch = sys.modules.get("torch")
    device = devices.pop() if len(devices) == 1 else None
    if torch is None or device is None or not _takes_hooks(model, torch):
        why = "it is not a plain torch module on one device"
    elif sizes.peak_flops or flop_sources().peak(device, torch.float16):
        from .meter import FlopMeter

        return FlopMeter(fit, model, device, sizes, give_up)
    else:
        why = "the peak of its device is not known"
    if is_asked_for:
        give_up(why)
    return None


def _takes_hooks(model: Any, torch: Any) -> bool:
    """A scripted module refuses them, and `DataParallel` would call them on all of its threads."""
    refusing = (torch.jit.ScriptModule, torch.nn.DataParallel)
    is_module = isinstance(model, torch.nn.Module)
    return is_module and not any(isinstance(one, refusing) for one in model.modules())
