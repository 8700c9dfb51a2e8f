"""A callback serves one fit at a time, so trials that run at once and share one take turns."""

import threading
from collections.abc import Sequence

from .._utils.problems import warn
from .._utils.threads import reset_after_fork
from ..runs.trial import Trial, current_trial

_SHARED = (
    "Trials that run at the same time share their callbacks, so each waits for the one before it. "
    "To let them run side by side, make the callbacks inside the objective."
)


class _Turns:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._held: dict[Trial, dict[int, object]] = {}  # The callbacks, by identity.
        self._waits_for: dict[Trial, Trial] = {}
        self._warned: set[str] = set()

    def take(self, trial: Trial, callbacks: Sequence[object]) -> None:
        with self._changed:
            while (holder := self._holder(trial, callbacks)) is not None:
                if trial.id.sweep not in self._warned:
                    self._warned.add(trial.id.sweep)
                    warn(_SHARED)
                self._waits_for[trial] = holder
                self._changed.wait()
                del self._waits_for[trial]
            if trial not in self._held:
                trial.call_at_end(lambda error: self._release(trial))
            self._held.setdefault(trial, {}).update({id(one): one for one in callbacks})

    def _holder(self, trial: Trial, callbacks: Sequence[object]) -> Trial | None:
        """One of the same sweep that has any of them, and is not itself waiting for `trial`."""
        for other, held in self._held.items():
            if other.id.sweep == trial.id.sweep and any(id(one) in held for one in callbacks):
                last: Trial | None = other
                while last is not None and last is not trial:
                    last = self._waits_for.get(last)
                if last is None:
                    return other
        return None

    def _release(self, trial: Trial) -> None:
        with self._changed:
            del self._held[trial]
            self._changed.notify_all()


_turns = _Turns()


def wait_for_turn(callbacks: Sequence[object]) -> None:
    """Trials that run at once are on threads of their own."""
    if threading.current_thread() is threading.main_thread():
        return
    if callbacks and (trial := current_trial()) is not None and trial.is_sure_to_end:
        _turns.take(trial, callbacks)


reset_after_fork(lambda: _Turns.__init__(_turns))
