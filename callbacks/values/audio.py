"""Sound as a value to log, with its sample rate."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.problems import BadValueError
from .arrays import as_array, detached, kind_of
from .layouts import Axes
from .value import Arrays, Finish, Note, Value, captions_for, check_limit, checked_caption, counted

MAX_CLIPS = 256
_LOUDEST = 1.1
_AXES = Axes(
    "Audio",
    "ntc",
    ("t", "tc", "ct", "ntc", "nct"),
    (1, 2),
    range(1, 9),
    "Sound has 1 to 8 channels.",
)


class Audio(Value):
    """One sound, or a batch.

    In its normal form, `data` is float32 in -1..1 of shape (n, t, c), and `caption` is a list or
    None.

    Args:
        data: Floats in -1..1, or int16 samples. They are clipped, and never made louder.
        sample_rate: Samples a second.
        layout: The axes, such as `"nt"`. Needed for a batch of shape (n, t), and for more than two
            channels.
        caption: A text, or one for each sound.
    """

    kind = "audio"
    array_names = ("data",)
    setting_names = ("sample_rate", "caption")
    data: Any
    sample_rate: int
    caption: str | list[str] | None
    _layout: str | None

    def __init__(
        self,
        data: Any,
        sample_rate: int,
        layout: str | None = None,
        caption: str | Sequence[str] | None = None,
    ) -> None:
        if not (isinstance(sample_rate, numbers.Real) and 1 <= float(sample_rate) <= 10**7):
            raise ValueError(f"sample_rate={sample_rate!r} is not a rate in hertz, such as 16000.")
        self.data = detached(data)
        self.sample_rate = round(float(sample_rate))
        self.caption = checked_caption(caption)
        self._layout = _AXES.checked(layout)

    def capture(self) -> tuple[dict[str, Any], Finish]:
        data, rate = as_array(self.data), self.sample_rate
        if kind_of(data) != "f" and str(data.dtype).rpartition(".")[2] != "int16":
            raise BadValueError(f"its samples are {data.dtype}. Pass floats in -1..1, or int16.")
        layout = _AXES.layout_of(tuple(data.shape), self._layout)
        count = _AXES.sizes(data.shape, layout)["n"]
        check_limit(count, MAX_CLIPS, "sounds")
        caption = captions_for(self.caption, count)

        def finish(arrays: Arrays, note: Note) -> Value:
            samples = _samples(_AXES.arranged(arrays["data"], layout), note)
            return Audio.normal(data=samples, sample_rate=rate, caption=caption)

        return {"data": data}, finish

    def describe(self) -> str:
        count, length, _ = self.data.shape
        return f"{counted(count, 'sound')} of {length / self.sample_rate:.3g} s"


def _samples(array: NDArray[Any], note: Note) -> NDArray[np.float32]:
    samples = array.astype(np.float32, order="C")
    if array.dtype == np.int16:
        return samples / np.float32(32768)
    if (missing := np.isnan(samples)).any():
        note("it holds NaN, which is played as silence")
        samples[missing] = 0
    if (peak := np.abs(samples).max()) > _LOUDEST:
        note(f"its samples reach {peak:.4g}, and were clipped to -1..1. Divide them by their peak.")
    return samples.clip(-1, 1)
