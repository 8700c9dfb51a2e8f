"""What the page keeps of one run, cut to that run's share of the page's size."""

import base64
import io
import json
from typing import Any, NamedTuple

import numpy as np

from ..._utils.problems import describe, warn
from ...backends.shared import encodings
from ...reading.key_choice import KeyChoice, usual_keys
from ...reading.reader import Entry
from ..curve import ThinnedCurve
from ..digest import MOST_STRETCHES, Digest

# In the whole page. A stretch takes about 20 bytes there.
_STRETCHES, _FEWEST_STRETCHES = 300_000, 16
_IMAGE_KEYS, _PICTURES, _LONGEST_SIDE = 12, 16, 384
_LONGEST_TEXT = 8_000


class Picture(NamedTuple):
    key: str
    step: int
    address: str


class PageContents(NamedTuple):
    """`curves` has each one as JSON, by its key's usual name. `problems` are titles and texts."""

    curves: dict[str, str]
    pictures: list[Picture]
    pictures_left_out: int
    problems: list[tuple[str, str]]


def contents_of(digest: Digest, choice: KeyChoice, run_count: int) -> PageContents:
    curves = {key: digest.curves[key] for key in choice.among(digest.curves)}
    most = min(max(_STRETCHES // (run_count * len(curves) or 1), _FEWEST_STRETCHES), MOST_STRETCHES)
    times = [curve.stretches.times[0] for curve in digest.curves.values()]
    began = np.fmin.reduce(times, initial=np.nan)
    names = usual_keys({key: curve.count for key, curve in digest.curves.items()})
    lines = {
        usual: _line(curves[key].outline(most), began)
        for usual, key in names.items()
        if key in curves
    }

    latest = [one.latest for (key, kind), one in digest.typed.items() if kind == "image"]
    latest = [entry for entry in latest if choice.may_mean(entry.key)]
    pictures = list(filter(None, (_picture(entry, digest) for entry in latest[:_IMAGE_KEYS])))

    problems = [
        (f"{entry.key} at step {entry.step}", _shortened(getattr(value, "text", "")))
        for entry in digest.alerts
        if (value := _loaded(entry, digest)) is not None
    ]
    for name, path in digest.files.items():
        if name.startswith("failure"):
            problems.append((name, _shortened(path.read_text("utf-8", errors="replace"))))
    return PageContents(lines, pictures, len(latest) - len(pictures), problems)


def _line(curve: ThinnedCurve, began: float) -> str:
    """Steps are differences, which compress well. A column that would say nothing is left out."""
    found = curve.stretches
    has_value = ~np.isnan(found.lows)
    columns: dict[str, Any] = {
        "axis": curve.axis,
        "steps": np.diff(found.steps, prepend=0).tolist(),
        "means": _rounded(found.means),
        "bad": found.bad_steps[found.is_bad].tolist(),
    }
    if not np.array_equal(found.lows, found.highs, equal_nan=True):
        columns |= {"lows": _rounded(found.lows), "highs": _rounded(found.highs)}
        columns["counts"] = found.counts.tolist()
        for name, steps in (("lowsBefore", found.low_steps), ("highsBefore", found.high_steps)):
            columns[name] = np.where(has_value, found.steps - steps, 0).tolist()
    if np.isfinite(found.times).all():
        milliseconds = np.rint((found.times - began) * 1000).astype(np.int64)
        columns["milliseconds"] = np.diff(milliseconds, prepend=0).tolist()
    if (found.epochs >= 0).all():
        columns["epochs"] = np.diff(found.epochs, prepend=0).tolist()
    return json.dumps(columns, separators=(",", ":"))


def _rounded(values: Any) -> list[float | None]:
    """To five digits of what the curve spans, so that small changes of a large value still show."""
    finite = values[~np.isnan(values)]
    size, span = (np.abs(finite).max(), np.ptp(finite / 2)) if len(finite) else (0, 0)
    digits = 5 + (int(np.log10(size / 2 / span).clip(0, 11)) if span else 1)
    return [None if value != value else float(f"{value:.{digits}g}") for value in values.tolist()]


def _loaded(entry: Entry, digest: Digest) -> Any:
    try:
        return entry.load and entry.load()
    except (OSError, ValueError) as error:
        warn(f"{entry.key!r} of {digest.run.path} is not in the report ({describe(error)}).")
        return None


def _picture(entry: Entry, digest: Digest) -> Picture | None:
    if (image := _loaded(entry, digest)) is None:
        return None
    picture = encodings.pil_image(encodings.tiled(image.data[:_PICTURES]))
    is_small = max(picture.size) <= _LONGEST_SIDE // 3
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    picture.save(buffer := io.BytesIO(), "WEBP", lossless=is_small)
    address = f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return Picture(entry.key, entry.step, address)


def _shortened(text: str) -> str:
    half = _LONGEST_TEXT // 2
    cut = f"\n[{len(text) - _LONGEST_TEXT:,} characters are left out here]\n"
    return text if len(text) <= _LONGEST_TEXT else text[:half] + cut + text[-half:]
