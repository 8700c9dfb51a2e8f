"""The number of tokens in a batch, without its padding, and with no tensor read from a device."""

from collections.abc import Mapping
from typing import Any

from .scalars import is_tensor

# The ids and their mask, as transformers and KerasHub name them.
_NAMES = (("input_ids", "attention_mask"), ("token_ids", "padding_mask"))
_MOST_FIELDS = 3  # The inputs, the targets and their weights. A longer list is of samples.


def tokens_in(batch: Any) -> Any:
    """A number, or an array of one value on the mask's device. None for a batch with no ids."""
    if type(batch) in (list, tuple) and len(batch) <= _MOST_FIELDS:
        counts = [n for field in batch if not is_tensor(field) and (n := _in(field)) is not None]
        return sum(counts[1:], counts[0]) if counts else None
    return _in(batch)


def _in(batch: Any) -> Any:
    for ids, mask in _NAMES if isinstance(batch, Mapping) else ():
        if hasattr(given := batch.get(ids), "ndim"):
            return _unmasked(given, batch.get(mask))
    return None


def _unmasked(ids: Any, mask: Any) -> Any:
    if not is_tensor(ids):
        return (mask != 0).sum() if getattr(mask, "shape", None) == ids.shape else ids.size
    if is_tensor(mask) and not ids.is_nested:
        if mask.shape == ids.shape:
            return mask.count_nonzero()  # A packed row numbers its texts from 1.
        if ids.ndim == 2 and mask.shape[:1] + mask.shape[-2:] == (*ids.shape, ids.shape[1]):
            # Of a mask for each pair: a token attends to itself, and padding does not.
            own = (mask[:, 0] if mask.ndim == 4 else mask).diagonal(dim1=-2, dim2=-1)
            is_added_to_scores = own.is_floating_point() and mask.ndim == 4
            return (own == 0 if is_added_to_scores else own).count_nonzero()
    return ids.numel()
