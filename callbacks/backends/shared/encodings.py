"""Typed values as the bytes of common file formats."""

import csv
import io
import json
import re
import wave
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from ...values.video import Video

# The quickest level. Its time is taken from the cores that load the training data.
_PNG_LEVEL = 1
# Browsers slow a GIF down to 100 ms a frame if it asks for less.
_SHORTEST_FRAME_MS = 20
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def pil_image(pixels: NDArray[np.uint8]) -> PIL.Image.Image:
    return PIL.Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def png(pixels: NDArray[np.uint8]) -> bytes:
    buffer = io.BytesIO()
    pil_image(pixels).save(buffer, "PNG", compress_level=_PNG_LEVEL)
    return buffer.getvalue()


def gifs(video: Video) -> list[bytes]:
    clips = []
    for clip in video.data:
        first, *rest = map(pil_image, clip)
        buffer, duration = io.BytesIO(), max(round(1000 / video.fps, -1), _SHORTEST_FRAME_MS)
        # A frame with transparency must not show the one before it.
        options = {"disposal": 2} if clip.shape[-1] == 4 else {}
        first.save(
            buffer, "GIF", save_all=True, append_images=rest, duration=duration, loop=0, **options
        )
        clips.append(buffer.getvalue())
    return clips


def wav(samples: NDArray[np.float32], sample_rate: int) -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setnchannels(samples.shape[1])
        file.setsampwidth(2)
        file.setframerate(sample_rate)
        file.writeframes(np.rint(samples * 32768).clip(-32768, 32767).astype(np.int16).tobytes())
    return buffer.getvalue()


def npy(array: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def ply(points: NDArray[np.float32], colors: NDArray[np.uint8] | None) -> bytes:
    fields = [f"float {axis}" for axis in "xyz"]
    rows = points.astype("<f4", order="C").view(np.uint8)
    if colors is not None:
        fields += [f"uchar {channel}" for channel in ("red", "green", "blue")]
        rows = np.hstack([rows, colors])
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    header += [*(f"property {field}" for field in fields), "end_header", ""]
    return "\n".join(header).encode() + rows.tobytes()


def fenced(plain: str) -> str:
    """As Markdown, in a fence that the text cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", plain))])
    return f"{fence}\n{plain}\n{fence}"


def json_bytes(content: object) -> bytes:
    return json.dumps(content, ensure_ascii=False).encode()


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(spreadsheet_cell, row) for row in rows)
    return buffer.getvalue().encode()


def spreadsheet_cell(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def tiled(pictures: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A batch as one picture, row by row."""
    count, height, width, channels = pictures.shape
    across = int(np.ceil(count**0.5))
    cells = np.pad(pictures, [(0, -count % across), (0, 0), (0, 0), (0, 0)])
    grid = cells.reshape(-1, across, height, width, channels).swapaxes(1, 2)
    return grid.reshape(-1, across * width, channels)
