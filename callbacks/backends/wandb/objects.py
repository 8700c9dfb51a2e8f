"""W&B's own media objects, as typed values where one can hold all that they show."""

from typing import Any

import numpy as np

from ..._utils.modules import loaded
from ...values.histogram import Histogram
from ...values.image import Image
from ...values.native import WandbObject
from ...values.table import Table
from .private import caption_of, is_plain


def from_wandb(value: Any) -> Any:
    """Any other value comes back as it is."""
    items = value if isinstance(value, list | tuple) and value else [value]
    if (wandb := loaded("wandb")) is None or not _is_wandbs(items[0]):
        return value
    if all(isinstance(item, wandb.Image) and is_plain(item) for item in items):
        pictures, captions = [item.image for item in items], list(map(caption_of, items))
        if len({(picture.size, picture.mode) for picture in pictures}) == 1:
            return Image(pictures, caption=[c or "" for c in captions] if any(captions) else None)
    if isinstance(value, wandb.Histogram):
        counts, edges = np.array(value.histogram), np.array(value.bins, np.float64)
        if (counts == counts.round()).all():
            return Histogram.normal(counts=counts.astype(np.int64), edges=edges, non_finite=0)
    if isinstance(value, wandb.Table) and not holds_wandb_objects(value.data):
        return Table([list(row) for row in value.data], value.columns)
    return WandbObject(value)


def holds_wandb_objects(rows: Any) -> bool:
    return any(_is_wandbs(cell) for row in rows for cell in row)


def _is_wandbs(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("wandb", "plotly")
