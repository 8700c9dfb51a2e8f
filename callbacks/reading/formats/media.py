"""Typed values from the bytes of common file formats."""

import io
from collections.abc import Sequence

import numpy as np
import PIL.Image
import PIL.ImageSequence

from ...values.audio import Audio
from ...values.image import Image
from ...values.value import Value
from ...values.video import Video


def pictures(files: Sequence[bytes], captions: list[str] | None = None) -> Value:
    """GIFs become a `Video`. Smaller pictures are padded to the size of the largest."""
    opened = [PIL.Image.open(io.BytesIO(content)) for content in files]
    modes = {picture.mode for picture in opened}
    mode = "RGBA" if "RGBA" in modes else "L" if modes == {"L"} else "RGB"
    clips = [
        np.stack(
            [
                np.atleast_3d(np.asarray(frame.convert(mode)))
                for frame in PIL.ImageSequence.Iterator(one)
            ]
        )
        for one in opened
    ]
    largest = np.max([clip.shape for clip in clips], axis=0)
    data = np.stack([np.pad(clip, [(0, n) for n in largest - clip.shape]) for clip in clips])
    if opened[0].format != "GIF":
        return Image.normal(data=data[:, 0], caption=captions)
    fps = 1000 / (opened[0].info.get("duration") or 100)
    return Video.normal(data=data, fps=fps, caption=captions)


def sounds(files: Sequence[bytes], captions: list[str] | None = None) -> Value:
    import soundfile

    clips = [soundfile.read(io.BytesIO(one), dtype="float32", always_2d=True) for one in files]
    longest = max(len(samples) for samples, _ in clips)
    data = np.stack(
        [np.pad(samples, [(0, longest - len(samples)), (0, 0)]) for samples, _ in clips]
    )
    return Audio.normal(data=data, sample_rate=clips[0][1], caption=captions)
