"""Tells whether two ranks hold the same model, with no collective and no wait."""

import hashlib
from typing import Any

from .._utils.modules import loaded
from ..metrics.ranks.layout import Axes, Fingerprint
from ..values.arrays import Snapshot

_VALUES = 64


def fingerprint_of(model: Any, place: Axes) -> Fingerprint | None:
    """Of the parameters' names and shapes, and some values of the largest. None if it has none.

    The first FSDP and ZeRO 3 are data parallel, but keep different plain tensors on each rank.
    """
    torch = loaded("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        return None
    named = {n: p for n, p in model.named_parameters() if not torch.nn.parameter.is_lazy(p)}
    is_flat = any("FullyShardedDataParallel" in type(one).__name__ for one in model.modules())
    if not named or is_flat or any(hasattr(one, "ds_id") or one.is_meta for one in named.values()):
        return None
    shapes = repr([(name, tuple(one.shape)) for name, one in named.items()])
    largest, shard = max(named.values(), key=lambda one: one.numel()).detach(), []
    if hasattr(largest, "placements"):
        places = zip(largest.device_mesh.get_coordinate() or (), largest.placements, strict=False)
        shard = [at for at, placement in places if not placement.is_replicate()]
        largest = largest.to_local()
    # A subclass, such as a quantized weight, may take no slice.
    is_plain = type(largest) is torch.Tensor and largest.layout is torch.strided
    has_values = is_plain and largest.is_floating_point() and largest.is_contiguous()
    values = Snapshot(largest.view(-1)[:: largest.numel() // _VALUES or 1] if has_values else ())

    def digest() -> str:
        return hashlib.sha256(shapes.encode() + values.wait().tobytes()).hexdigest()[:16]

    return Fingerprint(repr((place, shard)), digest)
