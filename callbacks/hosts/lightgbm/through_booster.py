"""Follows LightGBM's rounds through the booster's public methods, where its lists are not found."""

from collections.abc import Callable
from typing import Any

import numpy as np
from lightgbm import CVBooster
from lightgbm.callback import CallbackEnv

from ..._utils.wrapping import wrap_method
from ..boosting import BoostingHost, Score


class ThroughBooster:
    """A round is `update`, and then `eval_train` and `eval_valid` if there is any set to score."""

    def __init__(self, host: BoostingHost, env: CallbackEnv) -> None:
        self._host, self._env = host, env
        self._scores: list[Score] | None = None  # Of a round that is made, and has not ended.

    def follow(self) -> None:
        if (fit := self._host.hooks.fit) is None:
            return
        for name in ("update", "eval_train", "eval_valid", "model_from_string"):
            wrapped = wrap_method(self._env.model, name, self._while_training(f"_{name}"))
            fit.call_at_close(wrapped.remove)

    def end_if_over(self) -> None:
        """The fit is over once all rounds are made, or early stopping has named the best."""
        host, env = self._host, self._env
        self._end_round()
        if (best := env.model.best_iteration) > 0:
            host.end(host.first_step + best - env.begin_iteration)
        elif host.rounds_done == env.end_iteration - env.begin_iteration:
            host.end(None)

    def _while_training(self, name: str) -> Callable[..., Any]:
        """The user may have the booster back before its run is closed."""

        def call(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if not self._host.is_alive():
                return original(*args, **kwargs)
            return self._host.guarded(getattr(self, name), lambda: original(*args, **kwargs))

        return call

    def _update(self, update: Callable[[], Any]) -> Any:
        self._end_round()
        if self._host.rounds_done:  # The first has begun with the fit.
            self._host.begin_round()
        result = update()
        self._scores = []
        return result

    def _eval_train(self, evaluate: Callable[[], list[Any]]) -> list[Any]:
        results = evaluate()
        if self._scores is None:  # It is another callback that asks.
            return results
        if isinstance(self._env.model, CVBooster):
            self._scores += map(_over_folds, zip(*results, strict=True))
        else:
            self._scores += map(_score, results)
        return results

    def _eval_valid(self, evaluate: Callable[[], list[Any]]) -> list[Any]:
        results = self._eval_train(evaluate)
        self.end_if_over()
        return results

    def _model_from_string(self, replace: Callable[[], Any]) -> Any:
        """With it, `train` cuts the model back to the best round before it returns."""
        self.end_if_over()
        return replace()

    def _end_round(self) -> None:
        if self._scores is not None:
            scores, self._scores = self._scores, None
            self._host.end_round(scores)


def _score(result: tuple[Any, ...]) -> Score:
    return result[0], result[1], result[2], None


def _over_folds(results: tuple[Any, ...]) -> Score:
    values = [result[2] for result in results]
    return results[0][0], results[0][1], float(np.mean(values)), float(np.std(values))
