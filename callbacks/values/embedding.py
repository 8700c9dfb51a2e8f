"""Vectors and their labels as a value to log."""

from typing import Any

import numpy as np

from .._utils.problems import BadValueError
from .._utils.text import encodable
from .arrays import as_array, detached
from .value import Arrays, Finish, Note, Value, check_limit, counted

MAX_VECTORS = 200_000
MAX_NUMBERS = 50_000_000


class Embedding(Value):
    """Vectors to look at in a projector.

    In its normal form, `vectors` is float32 of shape (n, d), and `labels` is a list of texts or
    None.

    Args:
        vectors: A tensor or an array of shape (n, d).
        labels: A text or a number for each vector.
    """

    kind = "embedding"
    array_names = ("vectors",)
    setting_names = ("labels",)

    def __init__(self, vectors: Any, labels: Any = None) -> None:
        self.vectors = detached(vectors)
        self.labels = detached(labels)

    def capture(self) -> tuple[dict[str, Any], Finish]:
        given = {"vectors": as_array(self.vectors)}
        if len(shape := tuple(given["vectors"].shape)) != 2 or 0 in shape:
            raise BadValueError(
                f"its vectors have shape {shape}. Pass (n, d), as with .flatten(1)."
            )
        check_limit(shape[0], MAX_VECTORS, "vectors")
        check_limit(shape[0] * shape[1], MAX_NUMBERS, "numbers")
        if (labels := self.labels) is not None:
            if isinstance(labels, list | tuple) and any(isinstance(label, str) for label in labels):
                labels = np.array(labels, object)  # Or each would take the longest one's room.
            given["labels"] = as_array(labels, kinds="biufUO")
            if (found := tuple(given["labels"].shape)) != shape[:1]:
                raise BadValueError(f"its labels have shape {found}. Pass one for each vector.")
        return given, _finish

    def describe(self) -> str:
        count, width = self.vectors.shape
        return f"{counted(count, 'vector')} of {counted(width, 'dimension')}"


def _finish(arrays: Arrays, note: Note) -> Embedding:
    vectors, labels = arrays["vectors"].astype(np.float32), None
    if not np.isfinite(vectors).all():
        note("some of its vectors hold NaN or infinity, which breaks projections such as PCA")
    if "labels" in arrays:
        labels = [encodable(str(label)) for label in arrays["labels"].tolist()]
    return Embedding.normal(vectors=vectors, labels=labels)
