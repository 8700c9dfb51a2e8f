"""A classifier's precision and recall as a value to log."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.problems import BadValueError
from .arrays import as_array, detached
from .value import Arrays, Finish, Note, Value, counted

MAX_THRESHOLDS = 10_000


class PRCurve(Value):
    """Precision and recall of a binary classifier, at evenly spaced thresholds from 0 to 1.

    An example counts as predicted where its score is at least the threshold. In the normal form,
    `true_positives` and `false_positives` hold a count for each of `thresholds`, and `precision`
    and `recall` follow from them.

    Args:
        labels: True or 1 for each positive example, and False or 0 for the others.
        scores: Each example's probability of being positive.
        num_thresholds: The number of points on the curve.
    """

    kind = "pr_curve"
    array_names = ("true_positives", "false_positives")
    true_positives: NDArray[np.int64]
    false_positives: NDArray[np.int64]

    def __init__(self, labels: Any, scores: Any, num_thresholds: int = 101) -> None:
        if not (hasattr(num_thresholds, "__index__") and 2 <= num_thresholds <= MAX_THRESHOLDS):
            raise ValueError(
                f"num_thresholds={num_thresholds!r} is not from 2 to {MAX_THRESHOLDS}."
            )
        self._labels, self._scores = detached(labels), detached(scores)
        self._count = int(num_thresholds)

    @property
    def thresholds(self) -> NDArray[np.float64]:
        return _thresholds(len(self.true_positives))

    @property
    def precision(self) -> NDArray[np.float64]:
        """0 where nothing is predicted."""
        predicted = (self.true_positives + self.false_positives).clip(1)
        return np.asarray(self.true_positives / predicted)

    @property
    def recall(self) -> NDArray[np.float64]:
        return self.true_positives / max(int(self.true_positives[0]), 1)

    def capture(self) -> tuple[dict[str, Any], Finish]:
        labels, scores, count = as_array(self._labels), as_array(self._scores), self._count
        if not math.prod(labels.shape) == math.prod(scores.shape) > 0:
            raise BadValueError(
                f"its labels have shape {tuple(labels.shape)}, and its scores "
                f"{tuple(scores.shape)}. Pass one score for each label: that of the positive class."
            )
        return {"labels": labels, "scores": scores}, lambda arrays, note: _curve(
            arrays, count, note
        )

    def describe(self) -> str:
        gains = -np.diff(self.recall, append=0)
        examples = counted(int(self.true_positives[0] + self.false_positives[0]), "example")
        return f"PR curve of {examples}, average precision {gains @ self.precision:.4g}"


def _thresholds(count: int) -> NDArray[np.float64]:
    return np.arange(count) / (count - 1)


def _curve(arrays: Arrays, count: int, note: Note) -> PRCurve:
    labels, scores = arrays["labels"].ravel(), arrays["scores"].ravel()
    if not ((labels == 0) | (labels == 1)).all():
        raise BadValueError("its labels are not all 0 or 1. For one class, pass labels == index.")
    if (missing := np.isnan(scores)).any():
        note("some of its scores are NaN, and those examples are left out")
        labels, scores = labels[~missing], scores[~missing]
    if ((scores < 0) | (scores > 1)).any():
        raise BadValueError("its scores are not all in 0..1. Pass probabilities, not logits.")
    # In the scores' own precision, so that a score of 0.7 meets the threshold 0.7.
    thresholds = _thresholds(count).astype(np.result_type(scores.dtype, np.float16))
    highest_met = thresholds.searchsorted(scores, side="right") - 1
    true, false = (
        np.bincount(highest_met[labels == label], minlength=count)[::-1].cumsum()[::-1].copy()
        for label in (1, 0)
    )
    return PRCurve.normal(true_positives=true, false_positives=false)
