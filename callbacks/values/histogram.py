"""A distribution as a value to log, counted into bins on its device."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.tensors.devices import widest_float
from .._utils.tensors.foreign import is_foreign
from .._utils.tensors.scalars import is_tensor
from .arrays import Snapshot, as_array, detached, size_in_bytes
from .value import Arrays, Finish, Note, Value, counted

MAX_BINS = 512
# On the CPU a copy is far quicker than the binning. Past this size its memory matters more.
_LARGEST_COPY = 256 * 2**20
_CPU_CHUNK, _DEVICE_CHUNK = 2**18, 2**24


class Histogram(Value):
    """The distribution of some values, in bins of equal width from the lowest to the highest.

    In its normal form, bin `i` goes from `edges[i]` to `edges[i + 1]` and holds `counts[i]` values.
    `non_finite` counts the NaN and inf values, which are in no bin.

    Args:
        data: A tensor or an array of any shape. On a GPU it is binned there. A sparse tensor's
            zeros are counted, and it is never made dense.
        bins: The number of bins, at most 512. Values that are all equal get one.
    """

    kind = "histogram"
    array_names = ("counts", "edges")
    setting_names = ("non_finite",)
    counts: NDArray[np.int64]
    edges: NDArray[np.float64]
    non_finite: int

    def __init__(self, data: Any, bins: int = 64) -> None:
        if isinstance(bins, bool) or not (hasattr(bins, "__index__") and 1 <= bins <= MAX_BINS):
            raise ValueError(f"bins={bins!r} is not a whole number from 1 to {MAX_BINS}.")
        self._data = detached(data)
        self._bins = int(bins)

    def capture(self) -> tuple[dict[str, Any], Finish]:
        data, bins, zeros = as_array(self._data, sparse=True), self._bins, 0
        if is_tensor(data) and str(data.layout) != "torch.strided":
            stored = (data.coalesce() if data.is_sparse else data).values()
            data, zeros = stored, math.prod(data.shape) - stored.numel()
        is_large = size_in_bytes(data) > _LARGEST_COPY
        if is_tensor(data) and (is_large or not data.is_cpu):
            return binned_on_device(data, bins, zeros), _finish
        if is_large:
            return binned(Snapshot(data).wait() if is_foreign(data) else data, bins, zeros), _finish

        def finish(arrays: Arrays, note: Note) -> Value:
            return _finish(binned(arrays["data"], bins, zeros), note)

        return {"data": data}, finish

    def describe(self) -> str:
        text = f"histogram of {counted(int(self.counts.sum()), 'value')}"
        if self.counts.any():
            text += f" in {self.edges[0]:.4g}..{self.edges[-1]:.4g}"
        return f"{text}, and {self.non_finite:,} not finite" if self.non_finite else text


def binned(data: NDArray[Any], bins: int, zeros: int) -> Arrays:
    """The last count is of NaN and inf."""
    flat = data.reshape(-1)
    starts = range(0, len(flat), _CPU_CHUNK)
    low, high = (float(flat.min()), float(flat.max())) if len(flat) else (math.inf, -math.inf)
    is_clean = math.isfinite(low) and math.isfinite(high)

    def chunks() -> Iterator[NDArray[np.float64]]:
        for start in starts:
            part = flat[start : start + _CPU_CHUNK].astype(np.float64)
            yield part if is_clean else part[np.isfinite(part)]

    if not is_clean:
        low = min((part.min(initial=math.inf) for part in chunks()), default=math.inf)
        high = max((part.max(initial=-math.inf) for part in chunks()), default=-math.inf)
    if zeros:
        low, high = min(low, 0.0), max(high, 0.0)
    span = high / 2 - low / 2 if low < high else math.inf  # Halves, so that it cannot overflow.

    def counted_in(part: NDArray[np.float64]) -> NDArray[np.intp]:
        places = ((part / 2 - low / 2) / span * bins).astype(np.intp)
        return np.bincount(np.minimum(places, bins - 1), minlength=bins + 1)

    counts = sum(map(counted_in, chunks()), np.zeros(bins + 1, np.int64))
    counts[bins] = len(flat) - counts.sum()
    if zeros:
        counts += zeros * counted_in(np.zeros(1))
    return {"counts": counts, "range": np.array([low, high])}


def exact_chunks(flat: Any) -> Iterator[Any]:
    """A tensor's values as the widest floats, in parts that bound the memory."""
    exact, size = widest_float(flat.device), _CPU_CHUNK if flat.is_cpu else _DEVICE_CHUNK
    return (flat[start : start + size].to(exact) for start in range(0, len(flat), size))


def binned_on_device(data: Any, bins: int, zeros: int) -> dict[str, Any]:
    """As `binned`, for a tensor, from which it reads nothing."""
    import torch

    device = data.device
    exact = widest_float(device)
    flat = data.reshape(-1)
    low = torch.full((), 0 if zeros else math.inf, dtype=exact, device=device)
    high = 0 - low
    for chunk in exact_chunks(flat):
        low = torch.minimum(low, chunk.nan_to_num(math.inf, math.inf, math.inf).min())
        high = torch.maximum(high, chunk.nan_to_num(-math.inf, -math.inf, -math.inf).max())

    counts = torch.zeros(bins + 1, dtype=torch.int64, device=device)
    span = high / 2 - low / 2  # Halves, so that it cannot overflow.

    def count(values: Any, each: int) -> None:
        place = ((values / 2 - low / 2) / span * bins).nan_to_num_(0, 0, 0).clamp_(0, bins - 1)
        index = place.long().masked_fill_(~values.isfinite(), bins)
        counts.scatter_add_(0, index, counts.new_full((), each).expand(len(index)))

    for chunk in exact_chunks(flat):
        count(chunk, 1)
    if zeros:
        count(low.new_zeros(1), zeros)
    return {"counts": counts, "range": torch.stack([low, high])}


def _finish(arrays: Arrays, note: Note) -> Histogram:
    return from_bins(**arrays)


def from_bins(**arrays: NDArray[Any]) -> Histogram:
    """The normal form of what `binned` returns."""
    counts, (low, high) = arrays["counts"][:-1], arrays["range"].tolist()
    if low < high:
        edges = np.linspace(low / 2, high / 2, len(counts) + 1) * 2
    else:
        middle = low if counts.any() else 0.0
        reach = max(0.5, abs(middle) * 1e-6)
        counts, edges = counts.sum(keepdims=True), np.array([middle - reach, middle + reach])
    return Histogram.normal(counts=counts, edges=edges, non_finite=int(arrays["counts"][-1]))
