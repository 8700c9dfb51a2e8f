"""Translates the calls that LightGBM's `train` and `cv` make on a callback into our hooks."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from lightgbm import Booster, CVBooster
from lightgbm.callback import CallbackEnv

from ..boosting import BoostingHost
from ..call import Call
from ..frames import variables_of
from ..list_host import ListHost, first_listener
from .private import LIGHTGBM, RoundCallbacks, round_callbacks
from .through_booster import ThroughBooster
from .through_lists import ThroughLists


class LightGBMHost(BoostingHost, ListHost):
    """LightGBM calls ours before each round. Only the first call matters: it begins the fit."""

    label = "LightGBM"
    attributes: ClassVar[Mapping[str, Any]] = {"before_iteration": True}
    _trained: Booster | CVBooster
    _rounds: ThroughLists | ThroughBooster | None = None

    @classmethod
    def callbacks_of(cls, dispatcher: Sequence[Any]) -> Sequence[Any]:
        return dispatcher

    @classmethod
    def receive(cls, call: Call) -> None:
        (env,) = call.args
        if env.iteration != env.begin_iteration:
            return
        LIGHTGBM.check_version()
        variables = variables_of(call.frame)
        lists = round_callbacks(variables, isinstance(env.model, CVBooster))
        listed = lists.before if lists else _list_with(call.callback, variables.values())
        if first_listener(ours := cls.ours_in(listed), call.name) is call.callback and (
            host := cls.claiming(ours, call.frame, lambda: cls(ours, ours))
        ):
            host.begin_fit(env, lists)

    def begin_fit(self, env: CallbackEnv, lists: RoundCallbacks | None) -> None:
        self._trained, self.config = env.model, dict(env.params)
        self.model = list(env.model.boosters) if isinstance(env.model, CVBooster) else env.model
        self._rounds = rounds = ThroughLists(self, lists) if lists else ThroughBooster(self, env)
        self.begin(self.boosters[0].current_iteration(), env.end_iteration - env.begin_iteration)
        rounds.follow()
        self.guarded(self.begin_round)

    def catch_up(self) -> None:
        if isinstance(self._rounds, ThroughBooster) and not self.is_alive():
            self._rounds.end_if_over()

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
        self._trained = self._rounds = None


def _list_with(callback: object, values: Iterable[object]) -> Sequence[object]:
    lists = (value for value in values if isinstance(value, list | tuple))
    return next((listed for listed in lists if any(one is callback for one in listed)), [callback])
