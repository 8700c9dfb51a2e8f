"""All kinds of typed value."""

from .array import Array
from .audio import Audio
from .embedding import Embedding
from .histogram import Histogram
from .image import Image
from .pixels import is_picture
from .point_cloud import PointCloud
from .pr_curve import PRCurve
from .table import Table
from .text import Text
from .value import Value
from .video import Video

KINDS: dict[str, type[Value]] = {
    kind.kind: kind
    for kind in (Image, Histogram, Video, Audio, Text, PointCloud, Table, PRCurve, Embedding, Array)
}


def as_typed(thing: object) -> Value | None:
    """A PIL image or a matplotlib figure counts as an `Image`."""
    return thing if isinstance(thing, Value) else Image(thing) if is_picture(thing) else None
