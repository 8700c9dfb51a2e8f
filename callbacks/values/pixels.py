"""From any range of values to 0..255, and from foreign pictures to arrays."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.modules import loaded
from .value import Note

Range = tuple[float, float]
CHANNELS = (1, 3, 4)
ABOUT_CHANNELS = "A picture has 1, 3 or 4 channels."
# A net's output overshoots a little. Beyond this share of the range, the range itself is wrong.
_OVERSHOOT = 0.1


def checked_range(value_range: Any) -> Range | None:
    if value_range is None:
        return None
    ends = tuple(value_range) if isinstance(value_range, tuple | list) else ()
    if len(ends) != 2 or not all(isinstance(end, numbers.Real) for end in ends):
        raise TypeError(f"value_range={value_range!r} is not two numbers, such as (-1, 1).")
    if not -math.inf < ends[0] < ends[1] < math.inf:
        raise ValueError(
            f"value_range={value_range!r} must be two finite numbers with the lower one first, "
            "such as (0, 1)."
        )
    return float(ends[0]), float(ends[1])


def to_bytes(
    array: NDArray[Any], value_range: Range | None, note: Note, fix: str = "Pass value_range=."
) -> NDArray[np.uint8]:
    if array.dtype == np.uint8 and value_range is None:
        return np.ascontiguousarray(array)
    low, high = value_range or ((0, 255) if array.dtype.kind in "iu" else (0, 1))
    scaled = array.astype(np.result_type(array.dtype, np.float32), order="C")
    least, most = scaled.min(), scaled.max()
    if np.isnan(least):
        note("it holds NaN, which is shown as black")
        scaled[np.isnan(scaled)] = low
        least, most = scaled.min(), scaled.max()
    margin = _OVERSHOOT * (high - low)
    if value_range is None and (least < low - margin or most > high + margin):
        note(f"its values span {least:.4g}..{most:.4g}, and were clipped to {low}..{high}. {fix}")
    scaled.clip(low, high, out=scaled)
    scaled -= low
    scaled *= 255 / (high - low)
    pixels: NDArray[np.uint8] = np.rint(scaled, out=scaled).astype(np.uint8)
    return pixels


def is_picture(thing: object) -> bool:
    return _is_instance(thing, "PIL.Image", "Image") or _is_figure(thing)


def pixels_of(picture: Any) -> NDArray[Any]:
    """A PIL image or a matplotlib figure, as (h, w, c)."""
    if _is_figure(picture):
        return _drawn(picture)
    if picture.mode.startswith("I;16"):
        return np.asarray(np.atleast_3d(np.asarray(picture)) / np.float32(65535))
    if picture.mode not in ("1", "L", "RGB", "RGBA", "I", "F"):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    return np.atleast_3d(np.asarray(picture))


def _drawn(figure: Any) -> NDArray[Any]:
    """Here and now: matplotlib is not safe across threads, and the user may go on drawing."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    own_canvas = figure.canvas
    try:
        canvas: Any = FigureCanvasAgg(figure)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())
    finally:
        figure.set_canvas(own_canvas)


def _is_figure(thing: object) -> bool:
    return _is_instance(thing, "matplotlib.figure", "Figure")


def _is_instance(thing: object, module: str, name: str) -> bool:
    return isinstance(thing, getattr(loaded(module), name, ()))
