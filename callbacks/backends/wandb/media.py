"""Typed values as W&B's own kinds of media."""

import html
import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import wandb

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
from ..shared import encodings

_MOST_PICTURES = 108
_TEXT_PAGE = '<meta charset="utf-8"><pre style="white-space: pre-wrap">\n{}</pre>'


def media_row(key: str, value: Value, scratch: Path) -> dict[str, Any]:
    """`scratch` is a folder that lasts until the row is logged."""
    media: Any
    match value:
        case Image() if len(value.data) > _MOST_PICTURES:
            caption = " | ".join(dict.fromkeys(value.caption)) if value.caption else None
            media = [wandb.Image(encodings.pil_image(encodings.tiled(value.data)), caption=caption)]
        case Image():
            pictures = map(encodings.pil_image, value.data)
            media = [wandb.Image(picture, caption=c) for picture, c in _captioned(pictures, value)]
        case Video():
            clips = map(io.BytesIO, encodings.gifs(value))
            media = [
                wandb.Video(clip, caption=c, format="gif") for clip, c in _captioned(clips, value)
            ]
        case Audio():
            paths = [scratch / f"{index}.wav" for index in range(len(value.data))]
            for path, samples in zip(paths, value.data, strict=True):
                path.write_bytes(encodings.wav(samples, value.sample_rate))
            media = [
                wandb.Audio(str(path), value.sample_rate, c) for path, c in _captioned(paths, value)
            ]
        case Histogram():
            media = wandb.Histogram(np_histogram=(value.counts, value.edges))
            if value.non_finite:
                return {key: media, f"{key}/non_finite": value.non_finite}
        case Text():
            page = _TEXT_PAGE.format(html.escape(value.text))
            media = wandb.Html(io.StringIO(page), inject=False)
        case PointCloud():
            colored = (
                value.points if value.colors is None else np.dstack([value.points, value.colors])
            )
            media = [wandb.Object3D(cloud[np.isfinite(cloud).all(axis=1)]) for cloud in colored]
        case Table():
            media = _table(value.columns, value.rows)
        case PRCurve():
            points = np.column_stack([value.thresholds, value.recall, value.precision])
            table = _table(["threshold", "recall", "precision"], points[value.recall > 0].tolist())
            media = wandb.plot.line(table, "recall", "precision", title=key)
        case Embedding():
            labels = value.labels or list(map(str, range(len(value.vectors))))
            rows = list(map(list, zip(labels, value.vectors.tolist(), strict=True)))
            # W&B takes NaN for another type than a number.
            mixed = not np.isfinite(value.vectors).all()
            media = _table(["label", "embedding"], rows, allow_mixed_types=mixed)
        case _:
            raise TypeError(f"{value!r} has no form as W&B media")
    return {key: media}


def _captioned(parts: Any, value: Image | Video | Audio) -> Any:
    return itertools.zip_longest(parts, value.caption or ())


def _table(columns: list[Any], rows: list[list[Any]], **options: Any) -> wandb.Table:
    return wandb.Table(columns=columns, data=rows, **options)
