"""What XGBoost and LightGBM have in common: a round is a step, and scores each evaluation set."""

import functools
import itertools
import threading
from collections.abc import Container, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

from ..._internals.frames import is_running
from ..host import Host

# The set, the metric, its value, and in cross-validation its deviation over the folds.
Score = tuple[str, str, float, float | None]
_TRAINING_SETS = ("train", "training")


class BoostingHost(Host):
    """Its model is the booster, or in cross-validation the list of the folds' boosters."""

    has_epochs = False
    lacks: Mapping[str, str] = {
        **dict.fromkeys(("on_epoch_begin", "on_epoch_end"), "it has rounds, so use on_update"),
        "on_gradients": "it shows no gradients",
    }

    def begin(self, call: FrameType | None, first_step: int, rounds: int | None) -> None:
        """`call` is the library's `train` or `cv`."""
        self._call, self.thread = call, threading.current_thread()
        self.first_step, self.rounds_done = first_step, 0
        self.total_steps = None if rounds is None else first_step + rounds
        self.hooks.start_at(first_step)
        self.guarded(self.hooks.on_train_begin)

    @property
    def boosters(self) -> list[Any]:
        return self.model if isinstance(self.model, list) else [self.model]

    def is_alive(self) -> bool:
        return is_running(self._call, self.thread)

    def begin_round(self) -> None:
        if self.hooks.fit is not None:  # Or another fit has taken the callbacks, with a warning.
            self.hooks.on_train_batch_begin(self.rounds_done)

    def end_round(self, scores: Sequence[Score]) -> None:
        """All scores are the batch's logs, since an evaluation's own cost is that of many steps."""
        self.rounds_done += 1
        if (hooks := self.hooks).fit is None:
            return
        logs: dict[str, float] = {}
        for dataset, metric, value, deviation in scores:
            if (key := _key(dataset, metric)) in logs:
                key = _numbered(key, logs)
            logs[key] = value
            if deviation is not None:
                logs[f"{key}_std"] = deviation
        hooks.on_train_batch_end(self.rounds_done - 1, logs)
        if hooks.wants("on_eval_begin") or hooks.wants("on_eval_end"):
            self._announce([score[0] for score in scores], logs)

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


@functools.lru_cache(maxsize=1024)
def _key(dataset: str, metric: str) -> str:
    if dataset in _TRAINING_SETS:
        return f"train/{metric}"
    return f"eval/{metric}" if dataset == "eval" else f"eval/{dataset}/{metric}"


def _numbered(key: str, taken: Container[str]) -> str:
    """Both libraries let a custom metric have the name of a built-in one."""
    return next(f"{key}_{n}" for n in itertools.count(2) if f"{key}_{n}" not in taken)
