"""Pictures as a value to log, in any layout and range."""

from collections.abc import Sequence
from typing import Any

from .arrays import as_array, detached
from .layouts import Axes
from .pixels import ABOUT_CHANNELS, CHANNELS, Range, checked_range, is_picture, pixels_of, to_bytes
from .value import Arrays, Finish, Note, Value, captions_for, check_limit, checked_caption, counted

MAX_PICTURES = 4096
MAX_PIXELS = 8192 * 8192
_AXES = Axes(
    "Image", "nhwc", ("hw", "hwc", "chw", "nhwc", "nchw"), CHANNELS, CHANNELS, ABOUT_CHANNELS
)


class Image(Value):
    """One picture, or a batch.

    In its normal form, `data` is uint8 of shape (n, h, w, c), and `caption` is a list or None.

    Args:
        data: A tensor, an array, a PIL image, a matplotlib figure, or a list of one of these.
        layout: The axes, such as `"nchw"` or `"nhw"`. Needed only where the shape leaves doubt.
        value_range: The values of black and white. The default is 0..1 for floats, and 0..255 for
            integers. Values outside it are clipped.
        caption: A text, or one for each picture.

    Example:
        callbacks.log({"samples": Image(generator(noise), value_range=(-1, 1))})
    """

    kind = "image"
    array_names = ("data",)
    setting_names = ("caption",)

    def __init__(
        self,
        data: Any,
        layout: str | None = None,
        value_range: Range | None = None,
        caption: str | Sequence[str] | None = None,
    ) -> None:
        self.data = detached(data)
        self.caption = checked_caption(caption)
        self._layout = _AXES.checked(layout)
        self._range = checked_range(value_range)

    def capture(self) -> tuple[dict[str, Any], Finish]:
        data, given, value_range = self.data, self._layout, self._range
        if is_picture(data):
            data, given = pixels_of(data), "hwc"
        elif isinstance(data, list | tuple) and data and all(map(is_picture, data)):
            data, given = list(map(pixels_of, data)), "nhwc"
        elif isinstance(data, list | tuple) and data and hasattr(data[0], "shape"):
            given = given or ("nhw" if len(data[0].shape) == 2 else None)
        data = as_array(data)
        layout = _AXES.layout_of(tuple(data.shape), given)
        sizes = _AXES.sizes(data.shape, layout)
        check_limit(sizes["n"], MAX_PICTURES, "pictures")
        check_limit(sizes["h"] * sizes["w"], MAX_PIXELS, "pixels in a picture")
        caption = captions_for(self.caption, sizes["n"])

        def finish(arrays: Arrays, note: Note) -> Value:
            pixels = to_bytes(_AXES.arranged(arrays["data"], layout), value_range, note)
            return Image.normal(data=pixels, caption=caption)

        return {"data": data}, finish

    def describe(self) -> str:
        count, height, width, _ = self.data.shape
        return f"{counted(count, 'picture')} of {width}x{height}"
