"""A call of an `add_` method, as the scalars and typed values that every backend takes."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...values.array import Array
from ...values.audio import Audio
from ...values.derived import Derived
from ...values.embedding import Embedding
from ...values.histogram import MAX_BINS, Histogram
from ...values.image import Image
from ...values.point_cloud import PointCloud
from ...values.pr_curve import PRCurve
from ...values.text import Text
from ...values.video import Video


def as_values(method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Reads no tensor. It is empty for what only TensorBoard can show, such as a graph."""
    if method == "add_scalars":
        return {f"{given['main_tag']}/{tag}": v for tag, v in given["tag_scalar_dict"].items()}
    if method == "add_hparams":
        return dict(given["metric_dict"])
    return {given["tag"]: _value(method, given)} if "tag" in given else {}


def _value(method: str, given: Mapping[str, Any]) -> Any:
    match method.removeprefix("add_"):
        case "scalar":
            return given["scalar_value"]
        case "tensor":
            return Array(given["tensor"])
        case "histogram":
            bins = given["bins"] if isinstance(given["bins"], int) else given["max_bins"] or 64
            return Histogram(given["values"], min(bins, MAX_BINS))
        case "histogram_raw":
            limits, counts = given["bucket_limits"], given["bucket_counts"]
            return Derived(Histogram, histogram_of, low=given["min"], limits=limits, counts=counts)
        case "image":
            return Image(given["img_tensor"], given["dataformats"])
        case "image_with_boxes":
            draw = functools.partial(_with_boxes, given["dataformats"], given["labels"])
            return Derived(Image, draw, picture=given["img_tensor"], boxes=given["box_tensor"])
        case "video":
            return Video(given["vid_tensor"], given["fps"], "ntchw")
        case "audio":
            return Audio(given["snd_tensor"].squeeze(), given["sample_rate"], "t")
        case "text":
            return Text(given["text_string"])
        case "embedding":
            return Embedding(given["mat"], _labels(given["metadata"]))
        case "pr_curve":
            return PRCurve(given["labels"], given["predictions"], given["num_thresholds"])
        case "pr_curve_raw":
            true, false = given["true_positive_counts"], given["false_positive_counts"]
            return Derived(PRCurve, _pr_curve, true=true, false=false)
        case "mesh":
            return PointCloud(given["vertices"], given["colors"], given["config_dict"])
    raise ValueError(f"{method} is no method of SummaryWriter.")


def _labels(metadata: Any) -> Any:
    if isinstance(metadata, list | tuple) and metadata and isinstance(metadata[0], list | tuple):
        return [", ".join(map(str, columns)) for columns in metadata]
    return metadata


def histogram_of(low: Any, limits: Any, counts: Any) -> Histogram:
    edges = np.append(min(low.item(), limits[0]), limits).astype(np.float64)
    starts = np.arange(0, len(counts), -(-len(counts) // MAX_BINS))
    merged = np.add.reduceat(counts, starts).astype(np.int64)
    return Histogram.normal(counts=merged, edges=edges[[*starts, -1]], non_finite=0)


def _pr_curve(true: Any, false: Any) -> PRCurve:
    return PRCurve.normal(
        true_positives=true.astype(np.int64), false_positives=false.astype(np.int64)
    )


def _with_boxes(layout: str, labels: Any, picture: Any, boxes: Any) -> Image:
    from io import BytesIO

    import PIL.Image
    from torch.utils.tensorboard.summary import image_boxes

    labels = [labels] if isinstance(labels, str) else labels
    labels = labels if labels is not None and len(labels) == len(boxes) else None
    drawn = image_boxes("", picture, boxes, dataformats=layout, labels=labels).value[0].image
    return Image(PIL.Image.open(BytesIO(drawn.encoded_image_string)))
