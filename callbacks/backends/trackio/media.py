"""Typed values as Trackio's own kinds."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import trackio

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
from .private import entry_of, stored_media

_MOST_PICTURES = 108


class Place(NamedTuple):
    """Where a value's files go. `scratch` is a folder that lasts until they are stored."""

    project: str
    run: str
    step: int
    scratch: Path


def media_row(key: str, value: Value, place: Place) -> dict[str, Any]:
    match value:
        case Image() if len(value.data) > _MOST_PICTURES:
            captions = [" | ".join(dict.fromkeys(value.caption))] if value.caption else None
            grid = encodings.png(encodings.tiled(value.data))
            entries = _files(trackio.Image, "png", [grid], captions, place)
        case Image():
            pictures = map(encodings.png, value.data)
            entries = _files(trackio.Image, "png", pictures, value.caption, place)
        case Video():
            entries = _files(trackio.Video, "gif", encodings.gifs(value), value.caption, place)
        case Audio():
            sounds = (encodings.wav(samples, value.sample_rate) for samples in value.data)
            entries = _files(trackio.Audio, "wav", sounds, value.caption, place)
        case PointCloud():
            colors = [None] * len(value.points) if value.colors is None else value.colors
            clouds = map(encodings.ply, value.points, colors)
            entries = _files(trackio.Object3D, "ply", clouds, None, place)
        case Histogram():
            entries = [entry_of(trackio.Histogram(np_histogram=(value.counts, value.edges)))]
            if value.non_finite:
                return {key: entries[0], f"{key}/non_finite": value.non_finite}
        case Text():
            entries = [entry_of(trackio.Markdown(encodings.fenced(value.text)))]
        case Table():
            entries = [_table(value.columns, value.rows, place)]
        case PRCurve():
            points = np.column_stack([value.thresholds, value.recall, value.precision])
            entries = [_table(["threshold", "recall", "precision"], points.tolist(), place)]
        case Embedding():
            labels = value.labels or map(str, range(len(value.vectors)))
            rows = zip(labels, value.vectors.tolist(), strict=True)
            entries = [_table(["label", "embedding"], rows, place)]
        case _:
            raise TypeError(f"{value!r} has no form in Trackio")
    # Trackio shows one file under a key.
    return {f"{key}/{n}" if entries[1:] else key: entry for n, entry in enumerate(entries)}


def _files(
    kind: Any, suffix: str, contents: Iterable[bytes], captions: Sequence[str] | None, place: Place
) -> list[Any]:
    path, entries = place.scratch / f"file.{suffix}", []
    for content, caption in itertools.zip_longest(contents, captions or ()):
        path.write_bytes(content)
        entries.append(stored_media(kind(path, caption), place.project, place.run, place.step))
    return entries


def _table(columns: Sequence[str], rows: Iterable[Sequence[Any]], place: Place) -> Any:
    table = trackio.Table(columns=list(columns), data=list(map(list, rows)))
    return entry_of(table, place.project, place.run, place.step)
