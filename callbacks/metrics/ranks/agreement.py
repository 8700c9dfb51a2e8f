"""Lets any rank ask for something, such as a stop, that all must then do at the same point.

The points are the ends of steps and of epochs. Until somebody asks, no rank waits or talks. Then
each rank votes the last point that it has passed, and waits at its next one for the outcome: all
act at the first point beyond every vote. The votes come from the transports' threads, so a rank
that is inside a collective still answers.

An evaluation's batches are points too, for what cannot wait. But ranks may have different numbers
of them, or none. So at the first one beyond every vote they meet, and act only if all have come.
"""

import json
import threading
import time
from collections.abc import Callable, Set
from typing import Any

from .merger import LATE_SECONDS

_NOTHING: frozenset[str] = frozenset()
_MEETING_SECONDS = 5.0


class Agreement:
    def __init__(self, step: int, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._changed = threading.Condition()
        self._first_step = step  # A rank that has loaded no state counts from another.
        self._passed = self._evaluated = 0  # The last point, and the evaluation batches since.
        self._meets_after = (-1, 0)  # Those two, of the rank that was furthest at the last vote.
        self._waits_since: float | None = None
        self._is_announced = self._has_met = False
        self._wishes: set[str] = set()
        self._round = 0
        self._voted_at: float | None = None
        self._outcome: tuple[int, frozenset[str]] | None = None
        self._is_alone = False

    @property
    def is_under_way(self) -> bool:
        return self._voted_at is not None or self._waits_since is not None

    def wish(self, topic: str) -> None:
        """From any thread."""
        with self._changed:
            self._wishes.add(topic)
        self._wake()

    def arrive(self, step: int, is_epoch_end: bool) -> frozenset[str]:
        """On the training thread. Returns the topics to act on now."""
        with self._changed:
            if self._wishes or self.is_under_way:
                self._await_outcome()
            self._passed, self._evaluated = 2 * (step - self._first_step) + is_epoch_end, 0
            if self._is_alone and self._outcome is None:
                self._outcome = (-1, frozenset(self._wishes))
            if self._outcome is None or self._passed <= self._outcome[0]:
                return _NOTHING
            topics, self._outcome = self._outcome[1], None
            self._wishes -= topics
            return topics

    def arrive_in_evaluation(self, wanted: Set[str]) -> frozenset[str]:
        """Returns the agreed topics, if all ranks are here. They stay due at the next point."""
        with self._changed:
            if self._wishes or self.is_under_way:
                self._await_outcome()
            is_the_place = (self._passed, self._evaluated) == self._meets_after
            self._evaluated += 1
            if not (is_the_place and self._outcome and (topics := self._outcome[1] & wanted)):
                return _NOTHING
            self._waits_since, self._is_announced, self._has_met = time.monotonic(), False, False
            self._wake()
            self._changed.wait_for(lambda: not self._waits_since or self._is_alone, LATE_SECONDS)
            return topics if self._has_met else _NOTHING

    def give_up(self) -> None:
        with self._changed:
            self._is_alone = True
            self._changed.notify_all()

    def poll(self, store: Any) -> None:
        """On the transport's thread."""
        votes = f"votes/{self._round}"
        if (since := self._waits_since) is not None:
            self._meet(store, is_overdue=time.monotonic() - since > _MEETING_SECONDS)
        if self._outcome is not None or self._is_alone:
            return
        if self._voted_at is None:
            if not (self._wishes or store.check([votes])):
                return
            with self._changed:
                self._voted_at = time.monotonic()
                vote = json.dumps([[self._passed, self._evaluated], sorted(self._wishes)])
            store.append(votes, f"{vote}\n")
        cast = [json.loads(line) for line in store.get(votes).splitlines()]
        key, is_overdue = f"outcome/{self._round}", time.monotonic() - self._voted_at > LATE_SECONDS
        if len(cast) >= store.add("joined", 0) or is_overdue or store.check([key]):
            mine = [max(place for place, _ in cast), [t for _, topics in cast for t in topics]]
            # The first outcome holds, in case the ranks gave up on a late one at different times.
            (passed, evaluated), topics = json.loads(store.compare_set(key, "", json.dumps(mine)))
            with self._changed:
                self._outcome, self._voted_at = (passed, frozenset(topics)), None
                self._meets_after = (passed, evaluated)
                self._round += 1
                self._changed.notify_all()

    def _await_outcome(self) -> None:
        if not self._changed.wait_for(
            lambda: self._outcome is not None or self._is_alone, LATE_SECONDS * 1.5
        ):
            self._is_alone = True

    def _meet(self, store: Any, is_overdue: bool) -> None:
        key = f"met/{self._round}"
        present = store.add(f"present/{self._round}", int(not self._is_announced))
        self._is_announced, is_everyone = True, present >= store.add("joined", 0)
        if is_everyone or is_overdue or store.check([key]):
            has_met = json.loads(store.compare_set(key, "", json.dumps(is_everyone)))
            with self._changed:
                self._has_met, self._waits_since = has_met, None
                self._changed.notify_all()
