"""Clips as a value to log, with their frame rate."""

import numbers
from collections.abc import Sequence
from typing import Any

from .arrays import as_array, detached
from .layouts import Axes
from .pixels import ABOUT_CHANNELS, CHANNELS, Range, checked_range, to_bytes
from .value import Arrays, Finish, Note, Value, captions_for, check_limit, checked_caption, counted

MAX_CLIPS = 256
MAX_SIDE = 8192
_AXES = Axes(
    "Video", "nthwc", ("thw", "thwc", "tchw", "nthwc", "ntchw"), CHANNELS, CHANNELS, ABOUT_CHANNELS
)


class Video(Value):
    """One clip, or a batch.

    In its normal form, `data` is uint8 of shape (n, t, h, w, c), and `caption` is a list or None.

    Args:
        data: A tensor or an array, or a list of frames.
        fps: Frames a second.
        layout: The axes, such as `"ntchw"`. Needed only where the shape leaves doubt.
        value_range: As for `Image`.
        caption: A text, or one for each clip.
    """

    kind = "video"
    array_names = ("data",)
    setting_names = ("fps", "caption")
    data: Any
    fps: float
    caption: str | list[str] | None
    _layout: str | None
    _range: Range | None

    def __init__(
        self,
        data: Any,
        fps: float = 10,
        layout: str | None = None,
        value_range: Range | None = None,
        caption: str | Sequence[str] | None = None,
    ) -> None:
        if not (isinstance(fps, numbers.Real) and 0.01 <= float(fps) <= 1000):
            raise ValueError(f"fps={fps!r} is not a number of frames a second, from 0.01 to 1000.")
        self.data = detached(data)
        self.fps = float(fps)
        self.caption = checked_caption(caption)
        self._layout = _AXES.checked(layout)
        self._range = checked_range(value_range)

    def capture(self) -> tuple[dict[str, Any], Finish]:
        data, fps, value_range = as_array(self.data), self.fps, self._range
        layout = _AXES.layout_of(tuple(data.shape), self._layout)
        sizes = _AXES.sizes(data.shape, layout)
        check_limit(sizes["n"], MAX_CLIPS, "clips")
        check_limit(max(sizes["h"], sizes["w"]), MAX_SIDE, "pixels on a side")
        caption = captions_for(self.caption, sizes["n"])

        def finish(arrays: Arrays, note: Note) -> Value:
            frames = to_bytes(_AXES.arranged(arrays["data"], layout), value_range, note)
            return Video.normal(data=frames, fps=fps, caption=caption)

        return {"data": data}, finish

    def describe(self) -> str:
        count, frames, height, width, _ = self.data.shape
        return f"{counted(count, 'clip')} of {counted(frames, 'frame')}, {width}x{height}"
