"""Why a table's steps go back: a spreadsheet has sorted it, or another fit was appended."""

import numpy as np
from numpy.typing import NDArray

Steps = NDArray[np.int64]


def were_reordered(steps: Steps) -> bool:
    """A restart goes back to a step that is there. A spreadsheet's sorting goes anywhere."""
    first_rows = np.unique(steps, return_index=True)[1]
    return bool(np.isin(np.flatnonzero(np.diff(steps) < 0) + 1, first_rows).any())


class AppendedFits:
    """Counts on through fits that each begin at the table's first step.

    Going back to any later step is a resume, which replaces the steps from there on. Steps that
    begin again with each epoch count on too, and are one fit.
    """

    def __init__(self, first_step: int, counts_epochs: bool) -> None:
        self.count = 1
        self._first, self._counts_epochs = first_step, counts_epochs
        self._latest = first_step - 1
        self._highest, self._offset = first_step, 0
        self._latest_epoch = np.nan

    def counted_on(
        self, steps: Steps, epochs: NDArray[np.float64], is_like_the_first: NDArray[np.bool_]
    ) -> Steps:
        """Only a row with the keys of the table's first can begin a fit."""
        rows = np.flatnonzero(is_like_the_first)
        own, before = steps[rows], np.append(self._latest, steps[rows])[:-1]
        self._latest = int(own[-1]) if len(own) else self._latest
        # Fits of one epoch give 0, 0, 0. So does a row for each batch, but then also 1, 1, 1.
        may_be_short = self._counts_epochs and not ((own == before) & (own != self._first)).any()
        starts = rows[(own == self._first) & (before >= self._first + (not may_be_short))]
        earlier_epochs = np.append(self._latest_epoch, epochs)
        self._latest_epoch = earlier_epochs[-1]
        self.count += int((~(epochs[starts] > earlier_epochs[starts])).sum())
        parts = np.split(steps.copy(), starts)
        for number, part in enumerate(parts):
            if number:
                self._offset = self._highest + (self._first <= 0) - min(self._first, 0)
            part += self._offset
            self._highest = int(part.max(initial=self._highest))
        return np.concatenate(parts)
