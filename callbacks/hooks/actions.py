"""What a fit does between two steps, such as a save or a stop, at the same point on every rank."""

import threading
from collections import deque
from collections.abc import Callable

from ..metrics.ranks.agreement import Agreement

STOP = "stop"


class Actions:
    def __init__(
        self,
        agreement: Agreement | None,
        stop: Callable[[], None],
        step_goes_on: Callable[[], bool],
    ) -> None:
        self._agreement = agreement
        self._stop, self._step_goes_on = stop, step_goes_on
        self._thread = threading.get_ident()
        self._actions: dict[str, Callable[[], None]] = {}
        self._in_evaluation: dict[str, Callable[[], None]] = {}
        self._due: set[str] = set()
        self.before_the_next_batch: Callable[[], None] | None = None
        self._from_handlers: deque[str] = deque()
        self.may_be_due = agreement is not None  # Or a step need not look.

    def add(
        self, action: Callable[[], None], in_evaluation: Callable[[], None] | None = None
    ) -> str:
        """Returns its topic, which is the same on every rank.

        `in_evaluation` runs after an evaluation's batch, while `action` waits for a step's end.
        """
        self._actions[topic := f"action {len(self._actions):04d}"] = action
        if in_evaluation is not None:
            self._in_evaluation[topic] = in_evaluation
        return topic

    def ask_for(self, topic: str, *, every_rank_asks: bool) -> None:
        """It runs once the values of the step, the epoch or the evaluation are recorded."""
        if every_rank_asks or self._agreement is None:
            self._due.add(topic)
            self.may_be_due = True
        else:
            self._agreement.wish(topic)

    def ask_from_a_handler(self, topic: str) -> None:
        """It only sets flags, and so is safe in a signal handler. It is for the next step's end."""
        self._from_handlers.append(topic)
        self.may_be_due = True

    def request_stop(self) -> None:
        self._stop() if self._agreement is None else self._agreement.wish(STOP)

    def run_at(self, step: int, is_epoch_end: bool) -> None:
        while self._from_handlers and not is_epoch_end:
            self.ask_for(self._from_handlers.popleft(), every_rank_asks=False)
        if self._agreement is not None:
            self._due |= self._agreement.arrive(step, is_epoch_end)
        self.run_due()

    def run_before_evaluation(self) -> None:
        """For those that wait for the rest of their step, on which the ranks have agreed."""
        if threading.get_ident() == self._thread:
            for topic in sorted(self._due & self._in_evaluation.keys()):
                self._in_evaluation[topic]()

    def run_in_evaluation(self) -> None:
        """On another thread than the fit's, it may be running beside a training step."""
        if not self._in_evaluation or threading.get_ident() != self._thread:
            return
        topics = {*self._from_handlers}
        if self._agreement is not None:
            while self._from_handlers:
                self._agreement.wish(self._from_handlers.popleft())
            topics = {*self._agreement.arrive_in_evaluation(self._in_evaluation.keys())}
        for topic in sorted(topics & self._in_evaluation.keys()):
            self._in_evaluation[topic]()

    def run_due(self) -> None:
        """What needs no agreement."""
        topics, self._due, self.may_be_due = self._due, set(), self._agreement is not None
        if self._from_handlers:
            self.may_be_due = True
        if STOP in topics:
            self._stop()
        topics &= self._actions.keys()
        if topics and self._step_goes_on():
            self._due |= topics
            self.may_be_due = True
            return
        for topic in sorted(topics):
            self._actions[topic]()
