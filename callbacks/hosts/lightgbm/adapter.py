"""Translates the calls that LightGBM's `train` and `cv` make on a callback into our hooks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import lightgbm

from ..._utils.problems import warn
from ...hooks.callback import Callback
from ..boosting import BoostingHost, Score
from ..call import Call
from ..list_host import ListHost, first_listener
from .private import RoundCallbacks, lightgbm_callbacks


class LightGBMHost(BoostingHost, ListHost):
    """LightGBM has no hook for a fit's end, and its early stopping is an exception of another
    callback's. So from the first round on, this host calls the other callbacks in its place."""

    label = "LightGBM"
    attributes: ClassVar[Mapping[str, Any]] = {"before_iteration": True}
    _trained: Any

    @classmethod
    def callbacks_of(cls, dispatcher: Any) -> Sequence[Any]:
        return list(dispatcher.before)

    @classmethod
    def receive(cls, call: Call) -> None:
        callback, name, args, _, caller = call
        (env,) = args
        if env.iteration != env.begin_iteration:
            return
        if (lists := lightgbm_callbacks(caller)) is None:
            warn(
                f"{type(callback).__name__} gets nothing from LightGBM {lightgbm.__version__}, "
                "whose loop it does not know. Upgrade fit-callbacks, or install LightGBM 4."
            )
        elif first_listener(ours := cls.ours_in(lists), name) is callback and (
            host := cls.claiming(ours, caller, lambda: cls(lists, ours))
        ):
            host.begin_fit(env, lists)

    def feature_importance(self) -> tuple[Sequence[str], Any, Any]:
        counts, gains = (
            sum(booster.feature_importance(kind, iteration=-1) for booster in self.boosters)
            for kind in ("split", "gain")
        )
        return self.boosters[0].feature_name(), counts, gains

    def save_checkpoint(self, path: Path) -> bool:
        ending = "txt" if self._trained is self.model else "json"
        # Not `save_model`, whose error for a full disk is no `OSError`.
        text = self._trained.model_to_string(num_iteration=-1)
        Path(f"{path}.{ending}").write_bytes(text.encode())
        self.save_state_beside(path)
        return True

    def release(self) -> None:
        super().release()
        self._trained = None

    def begin_fit(self, env: Any, lists: RoundCallbacks) -> None:
        self._trained, self.config = env.model, dict(env.params)
        is_cv = isinstance(env.model, lightgbm.CVBooster)
        self.model = list(env.model.boosters) if is_cv else env.model
        self._before = [one for one in lists.before if type(one).__call__ is not Callback.__call__]
        self._after = list(lists.after)
        lists.after[:] = [lambda env: self._end_round(env, lists)]
        rounds = env.end_iteration - env.begin_iteration
        self.begin(self.boosters[0].current_iteration(), rounds)
        self.guarded(self.begin_round)

    def _begin_round(self, env: Any) -> None:
        self.begin_round()
        for callback in self._before:
            callback(env)

    def _end_round(self, env: Any, lists: RoundCallbacks) -> None:
        if not self.rounds_done:  # Only now, since LightGBM was going through that list.
            lists.before[:] = [lambda env: self.guarded(self._begin_round, env)]
        if (stop := self.guarded(self._call_after_round, env)) is not None:
            raise stop

    def _call_after_round(self, env: Any) -> BaseException | None:
        """Returns what ends the fit early, if anything does."""
        results = env.evaluation_result_list
        self.end_round(list(map(_score, results)))
        try:
            self._call_others(env)
        except lightgbm.callback.EarlyStopException as stop:
            self.end(self.first_step + stop.best_iteration - env.begin_iteration + 1)
            return stop  # type: ignore[no-any-return]
        if env.iteration == env.end_iteration - 1:
            self.end(None)
        elif self.hooks.loop.stop_requested:
            self.end(None)
            return lightgbm.callback.EarlyStopException(env.iteration, results)  # type: ignore[no-any-return]
        return None

    def _call_others(self, env: Any) -> None:
        known = len(results := env.evaluation_result_list)
        try:
            for callback in self._after:
                callback(env)
        finally:
            self.add_to_round(list(map(_score, results[known:])))


def _score(result: Any) -> Score:
    return result[0], result[1], result[2], result[4] if len(result) > 4 else None
