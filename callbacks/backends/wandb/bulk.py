"""Hands numbers to W&B's service: many rows at once where that works, else by the public calls."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import wandb

from .private import LogCall, Numbers, Requests, is_finished

if TYPE_CHECKING:
    from wandb.sdk.wandb_run import Run

# Meanwhile a `wandb.log` call of the user's own has to wait for the client's thread.
_ROWS_AT_ONCE = 32


class Bulk:
    def __init__(self, run: "Run") -> None:
        self._run, self._requests = run, Requests.of(run)

    @property
    def is_direct(self) -> bool:
        return self._direct() is not None

    def log(self, rows: list[Numbers], on_sent: Callable[[], object]) -> None:
        """Calls `on_sent` after each row, so that a retry can go on at the one that failed."""
        if requests := self._direct():
            for first in range(0, len(rows), _ROWS_AT_ONCE):
                requests.log(rows[first : first + _ROWS_AT_ONCE], on_sent)
        else:
            for row in rows:
                self._run.log(dict(row))
                on_sent()

    def log_calls(self, calls: list[LogCall], on_sent: Callable[[], object]) -> None:
        """As `log`, with a script's own `step` and `commit`."""
        # In these two cases the client leaves the step out, and says so.
        takes_steps = not (wandb.patched["tensorboard"] or self._run.settings.mode == "shared")
        if takes_steps and (requests := self._direct()):
            for first in range(0, len(calls), _ROWS_AT_ONCE):
                requests.log_calls(calls[first : first + _ROWS_AT_ONCE], on_sent)
        else:
            for row, step, commit in calls:
                self._run.log(row, step, commit)
                on_sent()

    def update_summary(self, values: Numbers) -> None:
        if requests := self._direct():
            requests.update_summary(values)
        else:
            self._run.summary.update(values)

    def _direct(self) -> Requests | None:
        """For a finished run the public calls raise, and the service would say nothing."""
        return None if is_finished(self._run) else self._requests
