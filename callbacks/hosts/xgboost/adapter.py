"""`XGBoostCallback`, and the host that it makes for each call of `train` or `cv`."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import xgboost
from xgboost.callback import CallbackContainer

from ..._utils.wrapping import wrap_method
from ...hooks.callback import Callback
from ...hooks.runner import as_callbacks
from ..boosting import BoostingHost, Score
from .description import find_loop, hyperparameters
from .private import XGBOOST

# By set and metric: the score of each round, in `cv` with its deviation.
_History = Mapping[str, Mapping[str, Sequence[float | tuple[float, float]]]]


class XGBoostHost(BoostingHost):
    label = "XGBoost"

    def before_training(self, model: Any, container: CallbackContainer | None) -> None:
        folds = getattr(model, "cvfolds", None)
        self.model = model if folds is None else [fold.bst for fold in folds]
        self._history: _History = {}
        self._read: dict[tuple[str, str], int] = {}
        self._in_round = False
        self.config = config = hyperparameters(self.model, container, self.call)
        self.begin(self.boosters[0].num_boosted_rounds(), config.get("num_boost_round"))
        if container is not None and (fit := self.hooks.fit) is not None:
            # So we hear at once when another callback raises, as a sweep's pruning does.
            fit.call_at_close(wrap_method(container, "after_iteration", self._after_all).remove)
            for name in ("before_iteration", "after_iteration", "after_training"):
                fit.call_at_close(wrap_method(container, name, self.guarded).remove)

    def before_iteration(self, history: _History) -> bool:
        """The stop is here, since `cv` takes one after a round for its own early stopping."""
        if self.hooks.loop.stop_requested:
            return True
        self._history, self._in_round = history, True
        self.begin_round()
        return False

    def after_iteration(self) -> None:
        if self._in_round:
            self._in_round = False
            self.end_round(list(self._new_scores()))

    def after_training(self) -> None:
        self.catch_up()
        if self.hooks.fit is None:
            return
        best = self.boosters[0].attr("best_iteration")
        is_own = best is not None and int(best) >= self.first_step  # A loaded model keeps its old.
        self.end(int(best) + 1 if is_own else None)

    def catch_up(self) -> None:
        """A callback before ours that stops the fit keeps its last round from us."""
        if self._in_round and self.hooks.fit is not None:
            made = self.boosters[-1].num_boosted_rounds() - self.first_step
            if made > self.rounds_done:
                self.after_iteration()

    def before_failure(self) -> None:
        self.catch_up()

    def ranks(self) -> tuple[int, int]:
        return xgboost.collective.get_rank(), xgboost.collective.get_world_size()

    def feature_importance(self) -> tuple[Sequence[str], Any, Any] | None:
        first = self.boosters[0]
        names = first.feature_names or [f"f{index}" for index in range(first.num_features())]
        try:
            counts, gains = (
                [booster.get_score(importance_type=kind) for booster in self.boosters]
                for kind in ("weight", "total_gain")
            )
        except xgboost.core.XGBoostError:  # A linear model has no splits.
            return None
        return names, _summed(counts, names), _summed(gains, names)

    def save_checkpoint(self, path: Path) -> bool:
        if self.hooks.loop.rank == 0:
            for index, booster in enumerate(self.boosters):
                fold = "" if booster is self.model else f".fold{index}"
                # Not `save_model`, whose error for a full disk is no `OSError`.
                Path(f"{path}{fold}.ubj").write_bytes(booster.save_raw("ubj"))
            self.save_state_beside(path)
        return True

    def _after_all(self, call_the_list: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
        try:
            return call_the_list(*args, **kwargs)
        finally:
            if not self._in_round:
                self.add_to_round(list(self._new_scores()))

    def _new_scores(self) -> Iterator[Score]:
        for dataset, metrics in self._history.items():
            for metric, values in metrics.items():
                for score in values[self._read.get((dataset, metric), 0) :]:
                    value, deviation = score if isinstance(score, tuple) else (score, None)
                    yield dataset, metric, value, deviation
                self._read[dataset, metric] = len(values)


def _summed(folds: list[dict[str, float]], names: Sequence[str]) -> list[float]:
    return [sum(fold.get(name, 0.0) for fold in folds) for name in names]


class XGBoostCallback(xgboost.callback.TrainingCallback):  # type: ignore[misc]
    """Our callbacks as one of XGBoost's, for `train`, `cv` and the scikit-learn classes.

    Args:
        callbacks: One of our callbacks, or a list.

    Example:
        XGBClassifier(callbacks=[XGBoostCallback([TensorBoardCallback(), FeatureImportance()])])
    """

    def __init__(self, callbacks: Sequence[Callback] | Callback) -> None:
        self.callbacks = as_callbacks(callbacks)
        self._hosts: dict[int, XGBoostHost | None] = {}  # By thread, so that two fits never mix.

    def before_training(self, model: Any) -> Any:
        XGBOOST.check_version()
        container, call = find_loop()
        host = XGBoostHost.claiming(self.callbacks, call, lambda: XGBoostHost(self.callbacks))
        self._hosts[threading.get_ident()] = host
        if host is not None:
            host.before_training(model, container)
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: _History) -> bool:
        host = self._hosts.get(threading.get_ident())
        return host is not None and host.before_iteration(evals_log)

    def after_iteration(self, model: Any, epoch: int, evals_log: _History) -> bool:
        if (host := self._hosts.get(threading.get_ident())) is not None:
            host.after_iteration()
        return False

    def after_training(self, model: Any) -> Any:
        if (host := self._hosts.pop(threading.get_ident(), None)) is not None:
            host.after_training()
        return model

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as scikit-learn's `clone` makes, is in no fit."""
        return {**vars(self), "_hosts": {}}
