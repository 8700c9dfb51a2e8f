"""What `global_stats` measures by itself: the machine, and a model."""

import re
from typing import Any

from ..._utils.modules import loaded
from ...backends.tensorboard.private import events_of
from ...values.native import TensorBoardEvents


def system_stats() -> dict[str, float]:
    """The processors' use is that since the last call, so nothing waits."""
    import psutil

    memory = psutil.virtual_memory()
    stats = {
        "system/RAM/memory_used_pct": memory.percent,
        "system/RAM/memory_elr_pct": psutil.Process().memory_info().rss / memory.total * 100,
        "system/CPU/pct": psutil.cpu_percent(),
    }
    if (torch := loaded("torch")) is not None and torch.cuda.is_initialized():
        total = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
        stats["system/GPU0/memory_used_pct"] = torch.cuda.memory_allocated() / total * 100
    return stats


def flat_parameters(
    model: Any, excluded: str, grad_scale: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weights, and the gradients of those that have one. An empty pattern excludes none."""
    weights, gradients = {}, {}
    for name, parameter in model.named_parameters():
        if not (excluded and re.search(excluded, name)):
            weights[name] = parameter.detach().flatten()
            if parameter.grad is not None:
                gradients[name] = parameter.grad.detach().to_dense().flatten() / grad_scale
    return weights, gradients


def graph_of(model: Any, device: Any) -> TensorBoardEvents:
    given = model.get_sample_input()
    inputs = tuple(part.to(device) for part in (given if isinstance(given, tuple) else [given]))
    modes = {module: module.training for module in model.modules()}
    try:
        return TensorBoardEvents(events_of("add_graph", {"model": model, "input_to_model": inputs}))
    finally:  # torch gives every part the mode of the whole.
        for module, mode in modes.items():
            module.training = mode
