"""The arguments of `WandbLogger`'s `log_image` and `log_table`, as values."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ...backends.wandb.objects import from_wandb, holds_wandb_objects
from ...values.derived import Derived
from ...values.image import Image
from ...values.pixels import is_picture
from ...values.table import Table


def as_images(key: str, images: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Pictures of several sizes get a key each."""
    if options.keys() - {"caption"} or any(from_wandb(image) is not image for image in images):
        return {key: as_wandb_media("Image", images, options)}
    pictures, captions = list(map(_opened, images)), options.get("caption")
    if len({(type(p), getattr(p, "shape", None) or (p.size, p.mode)) for p in pictures}) == 1:
        return {key: _image(pictures, captions)}
    return {
        f"{key}/{index}": _image([picture], captions and captions[index : index + 1])
        for index, picture in enumerate(pictures)
    }


def as_table(columns: Any, data: Any, dataframe: Any) -> Any:
    if dataframe is None and holds_wandb_objects(data if isinstance(data, list) else ()):
        import wandb

        return wandb.Table(columns=columns, data=data)
    return Table(data, columns) if dataframe is None else Table(dataframe)


def as_wandb_media(kind: str, items: Sequence[Any], options: Mapping[str, Any]) -> list[Any]:
    """Each option is a list, with an entry for each item."""
    import wandb

    return [
        getattr(wandb, kind)(item, **{name: values[index] for name, values in options.items()})
        for index, item in enumerate(items)
    ]


def _opened(image: Any) -> Any:
    if not isinstance(image, str | os.PathLike):
        return image
    import PIL.Image

    with PIL.Image.open(image) as picture:
        return picture.copy()


def _image(pictures: list[Any], captions: Any) -> Any:
    if is_picture(pictures[0]):
        return Image(pictures, caption=captions)
    # As in W&B: a tensor has its channels first, and an array last.
    is_array, rank = hasattr(pictures[0], "__array_interface__"), len(pictures[0].shape)
    layout = "nhw" if rank == 2 else "nhwc" if is_array else "nchw"
    return Derived(Image, functools.partial(_in_its_range, layout, captions), data=pictures)


def _in_its_range(layout: str, captions: Any, data: Any) -> Image:
    """W&B tells the range by the values."""
    if data.ndim == 5:  # Each is a batch.
        data, captions = data.reshape(-1, *data.shape[2:]), None
    low, high = float(data.min()), float(data.max())
    fits = (ends for ends in ((0, 1), (-1, 1), (0, 255)) if ends[0] <= low <= high <= ends[1])
    value_range = next(fits, (low, high) if low < high else None)
    return Image(data, layout, None if data.dtype == "uint8" else value_range, captions)
