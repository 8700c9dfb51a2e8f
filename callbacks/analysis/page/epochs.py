"""Where a run's steps lie in its epochs, from the whole epoch that each point was logged in."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .outline import Steps

# The share of an epoch by which its end may be unknown.
_SLACK = 0.05


class _Span(NamedTuple):
    epoch: int
    first: int
    last: int


class EpochSpans:
    """The first and the last step that were logged in each epoch, by any key."""

    def __init__(self) -> None:
        self._spans: dict[int, tuple[int, int]] = {}

    def add(self, steps: Steps, epochs: NDArray[np.int32]) -> None:
        starts = np.append(0, np.flatnonzero(np.diff(epochs)) + 1)
        found = (
            epochs[starts],
            np.minimum.reduceat(steps, starts),
            np.maximum.reduceat(steps, starts),
        )
        for epoch, first, last in zip(*(column.tolist() for column in found), strict=True):
            if epoch >= 0:
                earlier = self._spans.get(epoch, (first, last))
                self._spans[epoch] = min(first, earlier[0]), max(last, earlier[1])

    def marks(self, known_end: tuple[int, int] | None) -> list[tuple[int, float]]:
        """Steps with the epochs that were done by then. Empty if the log does not say enough.

        Args:
            known_end: The step and the count of epochs at the end of the last whole one.
        """
        spans: list[_Span] = []
        for epoch, (first, last) in sorted(self._spans.items()):
            # An evaluation after an epoch has that one's last step, and perhaps the next number.
            first = max(first, spans[-1].last + 1) if spans else first
            if first <= last:
                spans.append(_Span(epoch, first, last))
        if not spans:
            return []
        if all(span.first == span.last == span.epoch for span in spans):  # One row an epoch.
            return [(s.last, s.epoch + (spans[0].epoch == 0)) for s in (spans[0], spans[-1])]
        if spans[0].epoch == 1 and 2 * spans[0].first <= spans[0].last:  # No room for an epoch 0.
            spans = [span._replace(epoch=span.epoch - 1) for span in spans]
        # Other loggers may count steps from 0. Ours have only an evaluation there.
        for zero in (-1, 0) if spans[0].first == 0 and known_end is None else (0, -1):
            if length := _one_length(spans, zero, known_end):
                return [(zero, 0), (spans[-1].last, (spans[-1].last - zero) / length)]
        return _marks_of_uneven(spans, known_end)


def _one_length(spans: list[_Span], zero: int, known_end: tuple[int, int] | None) -> float | None:
    """The steps in an epoch, if one number fits all epochs and no very different one does."""
    at_least = [(span.last - zero) / (span.epoch + 1) for span in spans]
    at_most = [(span.first - 1 - zero) / span.epoch for span in spans if span.epoch]
    if known_end is not None and known_end[1]:
        at_least.append((known_end[0] - zero) / known_end[1])
        at_most.append(at_least[-1])
    low, high = max(at_least), min(at_most, default=np.inf)
    # Evaluations at the ends of several epochs agree on it.
    is_known = high <= low * (1 + _SLACK) or at_least.count(low) > 1
    return low if low <= high and is_known else None


def _marks_of_uneven(
    spans: list[_Span], known_end: tuple[int, int] | None
) -> list[tuple[int, float]]:
    marks: dict[int, float] = {0: 0} if spans[0].epoch == 0 else {}
    for span, following in itertools.pairwise(spans):
        if following.first - span.last - 1 > _SLACK * (span.last - span.first + 1):
            return []
        marks[span.last] = span.epoch + 1
    if known_end is not None:
        marks[known_end[0]] = known_end[1]
    return sorted(marks.items()) if len(marks) > 1 else []
