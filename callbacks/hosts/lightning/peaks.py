"""Looks a GPU up in Lightning's table of peaks, for a fit in any host."""

from __future__ import annotations

import re
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

# Lightning goes by a part of the name, and would give these the peak of another device.
_MISTAKEN = re.compile(r"L4\d|A40\d|A100\d|T4\d|\bMIG\b|Laptop|Max-Q", re.IGNORECASE)


def peak_flops(device: torch.device, precision: torch.dtype | str) -> float | None:
    if device.type != "cuda":
        return None
    import torch

    try:
        if _MISTAKEN.search(torch.cuda.get_device_name(device)):
            return None
        # The same table as in `lightning`, whose import would bring all of the Trainer.
        from lightning_fabric.utilities.throughput import get_available_flops

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "FLOPs not found|.* does not support ")
            return get_available_flops(device, precision)
    except Exception:  # It cannot parse every name.
        return None
