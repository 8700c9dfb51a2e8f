"""Each typed value as plain files, for a backend that has no form of its own for it."""

from collections.abc import Iterable

from ...values.array import Array
from ...values.audio import Audio
from ...values.embedding import Embedding
from ...values.histogram import Histogram
from ...values.image import Image
from ...values.point_cloud import PointCloud
from ...values.pr_curve import PRCurve
from ...values.table import Table
from ...values.text import Text
from ...values.value import Value
from ...values.video import Video
from . import encodings


def files_of(value: Value) -> dict[str, bytes]:
    """Contents by the end of the file's name, such as `"-0.png"`. Settings go in `".json"`."""
    settings = {name: getattr(value, name) for name in value.setting_names}
    match value:
        case Text():
            return {".txt": value.text.encode()}
        case Table():
            return {".csv": encodings.csv_bytes([value.columns, *value.rows])}
        case Image():
            files = _numbered(map(encodings.png, value.data), "png")
        case Video():
            files = _numbered(encodings.gifs(value), "gif")
        case Audio():
            files = _numbered((encodings.wav(s, value.sample_rate) for s in value.data), "wav")
        case PointCloud():
            colors = [None] * len(value.points) if value.colors is None else value.colors
            files = _numbered(map(encodings.ply, value.points, colors), "ply")
        case Embedding():
            files = {".npy": encodings.npy(value.vectors)}
        case Array():
            files = {".npy": encodings.npy(value.data)}
        case Histogram() | PRCurve():
            derived = ("thresholds", "precision", "recall") if isinstance(value, PRCurve) else ()
            settings |= {n: getattr(value, n).tolist() for n in (*value.array_names, *derived)}
            files = {}
        case _:
            raise TypeError(f"{value!r} has no form as a file")
    if settings := {name: setting for name, setting in settings.items() if setting is not None}:
        files[".json"] = encodings.json_bytes(settings)
    return files


def _numbered(contents: Iterable[bytes], suffix: str) -> dict[str, bytes]:
    return {f"-{index}.{suffix}": content for index, content in enumerate(contents)}
