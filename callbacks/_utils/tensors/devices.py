"""What some devices cannot do."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    import torch

# Their calls are not safe from a second thread, so the training thread reads them, and waits.
ONE_THREAD_ONLY = ("mps",)
# Their scalars have no queue of work to wait for, and reading them is cheaper than a copy.
READ_AT_ONCE = ("cpu",)
_WITH_FLOAT64 = ("cpu", "cuda")


def widest_float(device: torch.device) -> torch.dtype:
    module = sys.modules["torch"]
    if device.type == "xpu":
        has_float64 = getattr(module.xpu.get_device_properties(device), "has_fp64", False)
    else:
        has_float64 = device.type in _WITH_FLOAT64
    return cast("torch.dtype", module.float64 if has_float64 else module.float32)
