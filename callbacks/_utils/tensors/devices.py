"""What some devices cannot do."""

import sys
from typing import Any

# Their calls are not safe from a second thread, so the training thread reads them, and waits.
ONE_THREAD_ONLY = ("mps",)
_WITH_FLOAT64 = ("cpu", "cuda")


def widest_float(device: Any) -> Any:
    torch = sys.modules["torch"]
    if device.type == "xpu":
        has_float64 = getattr(torch.xpu.get_device_properties(device), "has_fp64", False)
    else:
        has_float64 = device.type in _WITH_FLOAT64
    return torch.float64 if has_float64 else torch.float32
