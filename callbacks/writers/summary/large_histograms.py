"""`add_histogram` of a large CUDA tensor: counted there into torch's bins, and never copied."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._utils.tensors import cuda
from ..._utils.tensors.scalars import is_tensor
from ...values.arrays import as_array
from ...values.histogram import MAX_BINS, binned_on_device, exact_chunks

if TYPE_CHECKING:
    from tensorboard.compat.proto.summary_pb2 import Summary
    from torch import Tensor

_MOST_COPIED = 2**18  # Up to so many values, one copy costs less than the kernels that count.
# Those of `bins="tensorflow"`: from 1e-12 to 1e20 on either side of zero, each 10% past the last.
_SIZES = np.cumprod([1e-12, *[1.1] * 773])
_DEFAULT_EDGES = np.concatenate([-_SIZES[::-1], [0], _SIZES])


def counted_if_large(given: dict[str, Any], for_backends: bool) -> dict[str, Any]:
    """The arguments of `add_histogram`, with `counted` in the place of a large tensor."""
    values, bins = given["values"], given["bins"]
    if not (is_tensor(values) and values.is_cuda and values.numel() > _MOST_COPIED):
        return given
    if isinstance(bins, str) and bins != "tensorflow":  # NumPy's rules, such as "fd", read them.
        return given
    flat = as_array(values).reshape(-1)
    others = binned_on_device(flat, bins_for_backends(given), 0) if for_backends else None
    return given | {"values": None, "counted": _counted(flat, bins), "for_backends": others}


def bins_for_backends(given: Mapping[str, Any]) -> int:
    bins = given["bins"] if isinstance(given["bins"], int) else given["max_bins"] or 64
    return min(bins, MAX_BINS)


def counted_summary(given: Mapping[str, Any]) -> Summary:
    """torch chooses the buckets, from one value for each bin that has any."""
    from torch.utils.tensorboard.summary import histogram

    edges, counts, figures = (given["counted"][n].numpy() for n in ("edges", "counts", "figures"))
    if np.isnan(edges).any():
        raise ValueError("its values are not all finite, so they give no range to the bins")
    filled = np.flatnonzero(counts[1:-1])
    summary = histogram(given["tag"], edges[filled], edges, given["max_bins"])
    proto = summary.value[0].histo
    buckets = np.searchsorted(np.array(proto.bucket_limit), edges[filled + 1])
    proto.bucket[:] = np.bincount(buckets, counts[filled + 1], len(proto.bucket))
    proto.min, proto.max, proto.sum, proto.sum_squares = figures
    proto.num = counts.sum()
    return summary


def _counted(flat: Tensor, bins: Any) -> dict[str, Tensor]:
    """The first count is of what is below the edges, and the last of NaN and what is above."""
    import torch

    parts = [torch.stack([*c.aminmax(), c.sum(), c.square().sum()]) for c in exact_chunks(flat)]
    lows, highs, sums, squares = torch.stack(parts).unbind(1)
    low, high = lows.min(), highs.max()
    edges = _edges(bins, low, high)
    counts = edges.new_zeros(len(edges) + 1, dtype=torch.int64)
    for chunk in exact_chunks(flat):
        places = torch.bucketize(chunk, edges, right=True)
        places -= (chunk == edges[-1]).long()  # The last bin holds its right edge too.
        counts.scatter_add_(0, places, counts.new_ones(()).expand(len(places)))
    figures = torch.stack([low, high, sums.sum(), squares.sum()])
    return {"edges": edges, "counts": counts, "figures": figures}


def _edges(bins: Any, low: Tensor, high: Tensor) -> Tensor:
    """Those that `numpy.histogram` would take."""
    import torch

    if is_tensor(bins) and bins.is_cuda and bins.ndim == 1:
        return bins.detach().to(low)  # type: ignore[no-any-return]
    # NumPy checks them.
    edges = _DEFAULT_EDGES if isinstance(bins, str) else np.histogram_bin_edges([], bins)
    if np.ndim(bins) or isinstance(bins, str):
        on_the_host = torch.tensor(edges, dtype=low.dtype, device="cpu")
        return cuda.pinned(on_the_host).to(low.device, non_blocking=True)
    count, margin = len(edges) - 1, (low == high) * 0.5
    low, high = low - margin, high + margin
    # A GPU would multiply by a plain number's inverse, which rounds otherwise.
    width = (high - low) / low.new_full((), count)
    starts = torch.arange(count, dtype=low.dtype, device=low.device) * width + low
    return torch.cat([starts, high[None]])
