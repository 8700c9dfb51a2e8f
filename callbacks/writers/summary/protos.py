"""A TensorBoard `Summary`, as the scalars and typed values that every backend takes."""

import io
from typing import Any

import numpy as np

from ..._utils.problems import describe
from ...values.histogram import Histogram
from ...values.image import Image
from ...values.native import TensorBoardEvents
from ...values.text import Text
from .as_values import histogram_of


def is_summary(given: object) -> bool:
    """TensorFlow, tensorboardX and TensorBoard each have a class of their own for it."""
    descriptor = getattr(given, "DESCRIPTOR", None)
    return isinstance(given, bytes) or getattr(descriptor, "name", None) == "Summary"


def as_summary(given: Any) -> Any:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.summary_pb2 import Summary

    if not is_summary(given):
        raise TypeError(
            f"Expected a Summary protobuf or its bytes, and got a {type(given).__name__}."
        )
    try:
        return Summary.FromString(given if isinstance(given, bytes) else given.SerializeToString())
    except DecodeError as error:
        raise ValueError(
            f"These bytes are not a Summary protobuf ({describe(error)}). Pass "
            "summary.SerializeToString()."
        ) from None


def values_in(summary: Any) -> dict[str, Any]:
    return {entry.tag: _value(entry) for entry in as_summary(summary).value}


def histogram_in(proto: Any) -> Histogram:
    # TensorFlow's last bucket ends at the largest float.
    limits = np.clip(proto.bucket_limit, proto.min, proto.max)
    return histogram_of(np.float64(proto.min), limits, np.array(proto.bucket))


def _value(entry: Any) -> Any:
    import PIL.Image
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    form, plugin = entry.WhichOneof("value"), entry.metadata.plugin_data.plugin_name
    if form == "simple_value":
        return entry.simple_value
    if form == "histo" and entry.histo.bucket:
        return histogram_in(entry.histo)
    if form == "image" and entry.image.encoded_image_string.startswith(b"\x89PNG"):
        return Image(PIL.Image.open(io.BytesIO(entry.image.encoded_image_string)))
    if plugin in ("scalars", "text") and (content := make_ndarray(entry.tensor)).size == 1:
        return (
            content.item() if plugin == "scalars" else Text(content.item().decode(errors="replace"))
        )
    return TensorBoardEvents([Event(summary={"value": [entry]})])
