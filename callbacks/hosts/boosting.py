"""What XGBoost and LightGBM have in common: a round is a step, and scores each evaluation set."""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any, TypeVar

from .._utils.problems import warn
from ..hooks.turns import wait_for_turn
from .frames import is_running
from .host import Host

# The set, the metric, its value, and in cross-validation its deviation over the folds.
Score = tuple[str, str, float, float | None]
_Host = TypeVar("_Host", bound="BoostingHost")
_TRAINING_SETS = ("train", "training")
_BUSY = (
    "A fit of {} is not logged, because its callbacks are in a fit on another thread. Give each "
    "fit callbacks of its own, or run the fits in processes."
)

_claims: "weakref.WeakSet[BoostingHost]" = weakref.WeakSet()
_claims_lock = threading.Lock()


class BoostingHost(Host):
    """Its model is the booster, or in cross-validation the list of the folds' boosters."""

    call: FrameType | None
    thread: threading.Thread
    has_epochs = shows_data_waits = False
    lacks: Mapping[str, str] = {
        **dict.fromkeys(("on_epoch_begin", "on_epoch_end"), "it has rounds, so use on_update"),
        "on_gradients": "it shows no gradients",
    }

    @classmethod
    def claiming(
        cls, callbacks: Sequence[object], call: FrameType | None, make: Callable[[], _Host | None]
    ) -> _Host | None:
        """Makes the host for a call of `train` or `cv`, unless its callbacks are busy.

        Both libraries release the GIL, so searches run their fits on threads. The first goes on.
        """
        wait_for_turn(callbacks)  # Not under the lock, which the trial before it needs to go on.
        thread, wanted = threading.current_thread(), set(map(id, callbacks))
        with _claims_lock:
            for other in list(_claims):
                is_shared = not wanted.isdisjoint(map(id, other.hooks.callbacks))
                if is_shared and other.thread is not thread and other.is_alive():
                    warn(_BUSY.format(cls.label))
                    return None
            if (host := make()) is not None:
                host.call, host.thread = call, thread
                _claims.add(host)
            return host

    def begin(self, first_step: int, rounds: int | None) -> None:
        self.first_step, self.rounds_done = first_step, 0
        self._scores: Sequence[Score] = ()
        self.total_steps = None if rounds is None else first_step + rounds
        self.hooks.start_at(first_step)
        self.guarded(self.hooks.on_train_begin)
        if (fit := self.hooks.fit) is not None:
            fit.call_at_close(self.release)
            self.deliver_before(self.boosters[0], "save_model")

    def release(self) -> None:
        """The call holds the data, which must not wait for the garbage collector."""
        with _claims_lock:
            _claims.discard(self)
        self.call = self.model = None

    @property
    def boosters(self) -> list[Any]:
        return self.model if isinstance(self.model, list) else [self.model]

    def is_alive(self) -> bool:
        return is_running(self.call, self.thread)

    def begin_round(self) -> None:
        if self.hooks.fit is not None:  # Or another fit has taken the callbacks, with a warning.
            self.hooks.on_train_batch_begin(self.rounds_done)

    def end_round(self, scores: Sequence[Score]) -> None:
        """All scores are the batch's logs, since an evaluation's own cost is that of many steps."""
        self.rounds_done += 1
        if (hooks := self.hooks).fit is None:
            return
        self._scores, logs = scores, _logs_of(scores)
        hooks.on_train_batch_end(self.rounds_done - 1, logs)
        if hooks.wants("on_eval_begin") or hooks.wants("on_eval_end"):
            self._announce([score[0] for score in scores], logs)

    def add_to_round(self, scores: Sequence[Score]) -> None:
        """For those that other callbacks have added to the library's record since its end."""
        if scores:
            written, logs = _logs_of(self._scores), _logs_of([*self._scores, *scores])
            added = {key: value for key, value in logs.items() if key not in written}
            self.hooks.report(added, self.label, to="last batch")

    def end(self, best_step: int | None) -> None:
        if (fit := self.hooks.fit) is None:
            return
        if best_step is not None:
            self.hooks.report({"early_stopping/best_step": best_step}, self.label, to="last batch")
            fit.add_to_summary(f"Early stopping: the best round is step {best_step}.")
        self.hooks.on_train_end()

    def _announce(self, datasets: Iterable[str], logs: Mapping[str, float]) -> None:
        sets = [name for name in dict.fromkeys(datasets) if name not in _TRAINING_SETS]
        for dataset in sets:
            prefix, others = _key(dataset, ""), tuple(f"eval/{name}/" for name in sets)
            shown = {
                key.removeprefix(prefix): value
                for key, value in logs.items()
                if key.startswith(prefix) and not (dataset == "eval" and key.startswith(others))
            }
            self.hooks.on_eval_begin({"name": None if dataset == "eval" else dataset})
            self.hooks.on_eval_end(shown=shown, more_follows=dataset != sets[-1])


def _logs_of(scores: Iterable[Score]) -> dict[str, float]:
    logs: dict[str, float] = {}
    for dataset, metric, value, deviation in scores:
        if (key := _key(dataset, metric)) in logs:
            key = _numbered(key, logs)
        logs[key] = value
        if deviation is not None:
            logs[f"{key}_std"] = deviation
    return logs


@functools.lru_cache(maxsize=1024)
def _key(dataset: str, metric: str) -> str:
    if dataset in _TRAINING_SETS:
        return f"train/{metric}"
    return f"eval/{metric}" if dataset == "eval" else f"eval/{dataset}/{metric}"


def _numbered(key: str, taken: Container[str]) -> str:
    """Both libraries let a custom metric have the name of a built-in one."""
    return next(f"{key}_{n}" for n in itertools.count(2) if f"{key}_{n}" not in taken)
