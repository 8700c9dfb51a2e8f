"""Typed values as the summaries that TensorBoard's plugins read."""

import json
import re
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import DATA_CLASS_TENSOR, Summary, SummaryMetadata
from tensorboard.plugins.audio import metadata as audio
from tensorboard.plugins.histogram import metadata as histogram
from tensorboard.plugins.image import metadata as image
from tensorboard.plugins.mesh import metadata as mesh
from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData
from tensorboard.plugins.pr_curve import metadata as pr_curve
from tensorboard.plugins.text import metadata as text

from ...values.array import Array
from ...values.audio import Audio
from ...values.histogram import Histogram
from ...values.image import Image
from ...values.point_cloud import PointCloud
from ...values.pr_curve import PRCurve
from ...values.table import Table
from ...values.text import Text
from ...values.value import Value
from ...values.video import Video
from ..shared import encodings
from .tensors import tensor_of


def summary_of(key: str, value: Value) -> Any:
    match value:
        case Image():
            entries = [_pictures(key, value.data, list(map(encodings.png, value.data)))]
        case Video():
            entries = [_pictures(key, value.data, encodings.gifs(value))]
        case Audio():
            sounds = [[encodings.wav(sound, value.sample_rate), b""] for sound in value.data]
            about = audio.create_summary_metadata(None, None, audio.Encoding.Value("WAV"))
            entries = [_entry(key, np.array(sounds, object), about)]
        case Histogram():
            entries = _histogram(key, value)
        case Text():
            entries = [_text(key, encodings.fenced(value.text))]
        case Table():
            header = [f"**{_escaped(name)}**" if name else "" for name in value.columns]
            entries = [_text(key, [header, *(list(map(_escaped, row)) for row in value.rows)])]
        case PointCloud():
            entries = _point_cloud(key, value)
        case PRCurve():
            entries = [_pr_curve(key, value)]
        case Array():
            entries = [_array(key, value)]
        case _:
            raise TypeError(f"{value!r} has no form as a summary")
    if captions := getattr(value, "caption", None):
        rows = [[f"{number}", _escaped(caption)] for number, caption in enumerate(captions, 1)]
        entries.append(_text(f"{key}/caption", rows))
    return Summary(value=entries)


def _entry(tag: str, content: Any, metadata: Any) -> Any:
    return Summary.Value(tag=tag, tensor=tensor_of(content), metadata=metadata)


def _pictures(key: str, data: Any, encoded: list[bytes]) -> Any:
    height, width = data.shape[-3:-1]
    content = np.array([b"%d" % width, b"%d" % height, *encoded], object)
    return _entry(key, content, image.create_summary_metadata(None, None))


def _histogram(key: str, value: Histogram) -> list[Any]:
    buckets = np.column_stack([value.edges[:-1], value.edges[1:], value.counts])
    entries = [_entry(key, buckets, histogram.create_summary_metadata(None, None))]
    if value.non_finite:
        entries.append(Summary.Value(tag=f"{key}/non_finite", simple_value=value.non_finite))
    return entries


def _text(key: str, markdown: str | list[list[str]]) -> Any:
    return _entry(key, np.array(markdown, object), text.create_summary_metadata(None, None))


def _escaped(cell: Any) -> str:
    """Character references mean nothing to Markdown."""
    plain = "" if cell is None else str(cell)
    return re.sub(r"[!-/:-@\[-`{-~\t]|^ ", lambda m: f"&#{ord(m[0])};", plain).replace("\n", "<br>")


def _point_cloud(key: str, value: PointCloud) -> list[Any]:
    parts = {MeshPluginData.VERTEX: value.points}
    if value.colors is not None:
        parts[MeshPluginData.COLOR] = value.colors.astype(np.int32)
    components, config = mesh.get_components_bitmask(parts), json.dumps(value.config or {})
    return [
        _entry(
            mesh.get_instance_name(key, part),
            content,
            mesh.create_summary_metadata(key, None, part, components, [-1, -1, 3], None, config),
        )
        for part, content in parts.items()
    ]


def _pr_curve(key: str, curve: PRCurve) -> Any:
    true, false = curve.true_positives, curve.false_positives
    rows = [true, false, false[0] - false, true[0] - true, curve.precision, curve.recall]
    metadata = pr_curve.create_summary_metadata(None, None, len(true))
    return _entry(key, np.array(rows, np.float32), metadata)


def _array(key: str, value: Array) -> Any:
    if value.summary_metadata is not None:
        return _entry(
            key, value.data, SummaryMetadata.FromString(bytes.fromhex(value.summary_metadata))
        )
    about = SummaryMetadata.PluginData(
        plugin_name="arrays", content=encodings.json_bytes(value.metadata)
    )
    return _entry(key, value.data, SummaryMetadata(plugin_data=about, data_class=DATA_CLASS_TENSOR))
