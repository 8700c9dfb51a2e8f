"""Follows LightGBM's rounds by calling the other callbacks in its place, to hear them raise."""

from typing import Any

from lightgbm.callback import CallbackEnv, EarlyStopException

from ...hooks.callback import Callback
from ..boosting import BoostingHost, Score
from .private import RoundCallbacks


class ThroughLists:
    """From the first round on, it is all that LightGBM's lists hold."""

    def __init__(self, host: BoostingHost, lists: RoundCallbacks) -> None:
        self._host, self._lists = host, lists
        self._before = [one for one in lists.before if type(one).__call__ is not Callback.__call__]
        self._after = list(lists.after)

    def follow(self) -> None:
        self._lists.after[:] = [self._after_round]

    def _before_round(self, env: CallbackEnv) -> None:
        self._host.begin_round()
        for callback in self._before:
            callback(env)

    def _after_round(self, env: CallbackEnv) -> None:
        host, before_round = self._host, self._before_round
        if not host.rounds_done:  # Only now, since LightGBM was going through that list.
            self._lists.before[:] = [lambda env: host.guarded(before_round, env)]
        if (stop := host.guarded(self._end_round, env)) is not None:
            raise stop

    def _end_round(self, env: CallbackEnv) -> EarlyStopException | None:
        """Returns what ends the fit early, if anything does."""
        host, results = self._host, env.evaluation_result_list
        host.end_round(list(map(_score, results)))
        try:
            self._call_others(env)
        except EarlyStopException as stop:
            host.end(host.first_step + stop.best_iteration - env.begin_iteration + 1)
            return stop
        if env.iteration == env.end_iteration - 1:
            host.end(None)
        elif host.hooks.loop.stop_requested:
            host.end(None)
            return EarlyStopException(env.iteration, results)
        return None

    def _call_others(self, env: CallbackEnv) -> None:
        known = len(results := env.evaluation_result_list)
        try:
            for callback in self._after:
                callback(env)
        finally:
            self._host.add_to_round(list(map(_score, results[known:])))


def _score(result: tuple[Any, ...]) -> Score:
    if result[0] == "cv_agg":  # Before 4.6, `cv` has the set's name in front of the metric's.
        dataset, _, metric = result[1].partition(" ")
        return dataset, metric, result[2], result[4]
    return result[0], result[1], result[2], result[4] if len(result) > 4 else None
