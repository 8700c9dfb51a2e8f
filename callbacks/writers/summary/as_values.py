"""Turns any call that torch's writer takes into the scalars and typed values of every backend."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._utils.tensors.scalars import is_on_device
from ...values.array import Array
from ...values.arrays import as_array, kind_of
from ...values.audio import Audio
from ...values.derived import Derived
from ...values.embedding import Embedding
from ...values.histogram import MAX_BINS, Histogram, from_bins
from ...values.image import Image
from ...values.point_cloud import PointCloud
from ...values.pr_curve import PRCurve
from ...values.text import Text
from ...values.video import Video
from .large_histograms import bins_for_backends

_MOST_THRESHOLDS = 127  # As in torch.
# Counts are whole, so weighted ones are scaled to this sum. That keeps precision and recall.
_WEIGHTED_TOTAL = 10**7


def as_values(method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Reads no tensor. It is empty for what only TensorBoard can show, such as a graph."""
    if method == "add_scalars":
        scalars = given["tag_scalar_dict"].items()
        return {f"{given['main_tag']}/{tag}": _number(value) for tag, value in scalars}
    if method == "add_hparams":
        return {tag: _number(value) for tag, value in given["metric_dict"].items()}
    return {given["tag"]: _value(method, given)} if "tag" in given else {}


def _value(method: str, given: Mapping[str, Any]) -> Any:
    match method.removeprefix("add_"):
        case "scalar":
            return _number(given["scalar_value"])
        case "tensor":
            return Array(given["tensor"])
        case "histogram" if "counted" in given:
            return Derived(Histogram, from_bins, **given["for_backends"])
        case "histogram":
            return Histogram(_number(given["values"]), bins_for_backends(given))
        case "histogram_raw":
            limits, counts = given["bucket_limits"], given["bucket_counts"]
            return Derived(Histogram, histogram_of, low=given["min"], limits=limits, counts=counts)
        case "image" if _has_two_channels(given["img_tensor"], given["dataformats"]):
            return _drawn_by_torch(given, np.empty((0, 4)))
        case "image":
            return Image(given["img_tensor"], given["dataformats"])
        case "image_with_boxes":
            return _drawn_by_torch(given, given["box_tensor"])
        case "video":
            return Video(given["vid_tensor"], given["fps"], "ntchw")
        case "audio":
            return Audio(_samples(given["snd_tensor"].squeeze()), given["sample_rate"], "t")
        case "text":
            return Text(given["text_string"])
        case "embedding":
            return _embedding(given["mat"], given["metadata"])
        case "pr_curve":
            count = functools.partial(_counted_by_torch, given["num_thresholds"])
            weights = 1.0 if given["weights"] is None else given["weights"]
            arrays = {"labels": given["labels"], "scores": given["predictions"]}
            return Derived(PRCurve, count, **arrays, weights=weights)
        case "pr_curve_raw":
            true, false = given["true_positive_counts"], given["false_positive_counts"]
            return Derived(PRCurve, _pr_curve, true=true, false=false)
        case "mesh":
            return PointCloud(given["vertices"], given["colors"], given["config_dict"])
    raise ValueError(f"{method} is no method of SummaryWriter.")


def _number(value: Any) -> Any:
    """torch converts texts, and arrays of objects, to floats."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
        return value.astype(float)
    return float(value) if isinstance(value, str | bytes) else value


def _samples(sound: Any) -> Any:
    is_usual = kind_of(sound) == "f" or str(sound.dtype).rpartition(".")[2] == "int16"
    return sound if is_usual else sound * 1.0


def _embedding(vectors: Any, metadata: Any) -> Embedding | Derived:
    """torch takes whatever has a length and can be iterated, such as the keys of a dict."""
    if metadata is None:
        return Embedding(vectors)
    if is_on_device(metadata) or is_on_device(next(iter(metadata), None)):
        if (labels := as_array(metadata if is_on_device(metadata) else list(metadata))).ndim > 1:
            return Derived(Embedding, _embedding, vectors=vectors, metadata=labels)
        return Embedding(vectors, labels)
    if isinstance(metadata, np.ndarray) and metadata.ndim == 1 and metadata.dtype.kind != "S":
        return Embedding(vectors, metadata)
    return Embedding(vectors, list(map(_label, metadata)))


def _label(entry: Any) -> str:
    has_columns = isinstance(entry, list | tuple | np.ndarray)
    return ", ".join(map(str, entry)) if has_columns else str(entry)


def histogram_of(low: Any, limits: Any, counts: Any) -> Histogram:
    if not len(counts):
        limits, counts = [low.item()], [0]
    edges = np.append(min(low.item(), limits[0]), limits).astype(np.float64)
    starts = np.arange(0, len(counts), -(-len(counts) // MAX_BINS))
    merged = np.add.reduceat(counts, starts).astype(np.int64)
    return Histogram.normal(counts=merged, edges=edges[[*starts, -1]], non_finite=0)


def _counted_by_torch(thresholds: int, labels: Any, scores: Any, weights: Any) -> PRCurve:
    """Unlike `PRCurve`, it takes weights, soft labels and scores outside 0..1."""
    from torch.utils.tensorboard.summary import compute_curve

    count = min(thresholds, _MOST_THRESHOLDS)
    return _pr_curve(*compute_curve(labels.ravel(), scores.ravel(), count, weights.ravel())[:2])


def _pr_curve(true: Any, false: Any) -> PRCurve:
    counts = np.array([true, false], np.float64)
    if (counts % 1).any():
        counts = np.rint(counts * _WEIGHTED_TOTAL / counts[:, 0].sum())
    true, false = counts.astype(np.int64)
    return PRCurve.normal(true_positives=true, false_positives=false)


def _has_two_channels(picture: Any, layout: str) -> bool:
    return ("C", 2) in zip(layout.upper(), getattr(picture, "shape", ()), strict=False)


def _drawn_by_torch(given: Mapping[str, Any], boxes: Any) -> Derived:
    draw = functools.partial(_with_boxes, given["dataformats"], given.get("labels"))
    return Derived(Image, draw, picture=given["img_tensor"], boxes=boxes)


def _with_boxes(layout: str, labels: Any, picture: Any, boxes: Any) -> Image:
    from io import BytesIO

    import PIL.Image
    from torch.utils.tensorboard.summary import image_boxes

    labels = [labels] if isinstance(labels, str) else labels
    labels = labels if labels is not None and len(labels) == len(boxes) else None
    drawn = image_boxes("", picture, boxes, dataformats=layout, labels=labels).value[0].image
    return Image(PIL.Image.open(BytesIO(drawn.encoded_image_string)))
