"""Translates the hooks of Stable-Baselines3's `learn` into ours."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList

from ..._utils.problems import warn
from ..._utils.wrapping import WrappedMethod, wrap_method
from ...hooks.callback import Callback
from ...hooks.timeline import COMPUTE, DATA
from ...values.keys import BATCH_SIZE
from ..call import Call
from ..frames import callers, is_running, receiver_of
from ..list_host import ListHost
from . import description
from .episodes import Episodes
from .evaluation_time import time_evaluations
from .private import STABLE_BASELINES, TOTAL_TIMESTEPS
from .records import Records

_FREQUENT = ("update_locals", "on_step", "on_rollout_start", "on_rollout_end")


class StableBaselinesHost(ListHost):
    """A batch is one step of all the environments. Its model is the policy."""

    label = "Stable-Baselines3"
    has_epochs, updates_between_steps = False, True
    shows_data_waits = False  # Its rollouts are its steps.
    lacks: Mapping[str, str] = {
        **dict.fromkeys(("on_epoch_begin", "on_epoch_end"), "it has no epochs, so use on_update"),
        "on_gradients": "it has no hook before an update",
    }
    begins = ("init_callback",)
    needs = ("on_training_start", *_FREQUENT)
    ignores = ("on_training_end",)
    attributes: ClassVar[Mapping[str, Any]] = {"parent": None}

    def __init__(self, dispatcher: CallbackList, callbacks: Sequence[Callback]) -> None:
        super().__init__(dispatcher, callbacks)
        self._call: FrameType | None = None
        self._stopped = False

    @classmethod
    def receive(cls, call: Call) -> bool:
        """A false answer to `on_step` stops training."""
        callback, name, args, kwargs, _ = call
        kind, dispatcher = type(callback).__name__, call.dispatcher
        if name == "__call__":
            raise TypeError(f"Stable-Baselines3 takes {kind} only in a list: callback=[...].")
        if not isinstance(dispatcher, CallbackList):
            if name in cls.begins:
                warn(
                    f"{kind} does nothing inside {type(dispatcher).__name__}, which does not pass "
                    "every step on. Put it into the list of learn(callback=[...]) itself."
                )
        elif (host := cls.serving(callback, name, dispatcher)) is not None:
            if name == "on_step":
                return host.on_step()
            host.handle(name, *args, **kwargs)
        return True

    def is_alive(self) -> bool:
        return is_running(self._call, self.thread)

    def request_stop(self) -> None:
        self._stopped = True

    def catch_up(self) -> None:
        """Not for an evaluation, after which the step's values may still be replaced."""
        if not self.is_alive():
            self._records.end_step()

    def before_failure(self) -> None:
        self._records.end_step()

    def save_checkpoint(self, path: Path) -> bool:
        self._algorithm.save(f"{path}.zip")
        self.save_state_beside(path)
        return True

    def init_callback(self, algorithm: BaseAlgorithm) -> None:
        """Around the outermost list, we begin before any callback, and end after all."""
        STABLE_BASELINES.check_version()
        self._call = _call_of_learn(algorithm)
        self._algorithm, self.model = algorithm, algorithm.policy
        self._step, self._batches = algorithm.num_timesteps, 0
        self._episodes, self._records = Episodes(algorithm), Records(self)
        self.hooks.start_at(self._step)
        inside = itertools.takewhile(lambda frame: frame is not self._call, callers())
        lists = [one for one in map(receiver_of, inside) if issubclass(type(one), BaseCallback)]
        self._outermost: BaseCallback = lists[-1]
        self._start: WrappedMethod | None = wrap_method(
            self._outermost, "on_training_start", self._begin_before
        )

    def on_training_start(self, variables: Mapping[str, Any], _: object = None) -> None:
        if self._start is None:
            return
        self._start.remove()
        self._start = None
        algorithm, outermost = self._algorithm, self._outermost
        total = TOTAL_TIMESTEPS.read(variables)
        self.config = description.hyperparameters(algorithm, total)
        self.total_steps = None if total is None else description.last_step(algorithm, int(total))
        self.run_name = description.run_name(algorithm, variables)
        self.hooks.on_train_begin()
        if (fit := self.hooks.fit) is None:
            return
        fit.call_at_close(self._records.stop_listening)
        self._records.listen_to(algorithm.logger)
        self.deliver_before(algorithm, "save")
        self.add_shortcuts({name: getattr(self, name) for name in _FREQUENT}, _go_on)
        fit.call_at_close(wrap_method(outermost, "on_step", self.guarded).remove)
        fit.call_at_close(wrap_method(outermost, "on_training_end", self._end_after).remove)
        for wrapped in time_evaluations(outermost, fit.timeline) if fit.timeline.is_on else ():
            fit.call_at_close(wrapped.remove)

    def update_locals(self, variables: Mapping[str, Any]) -> None:
        """It comes before any callback's `on_step`, so the order of the list does not matter."""
        if self._algorithm.num_timesteps > self._step:
            self.guarded(self._count_step, variables)

    def on_step(self) -> bool:
        self.update_locals({})  # For an algorithm that shows no variables.
        return not self._stopped

    def on_rollout_start(self) -> None:
        self._turn_to(DATA)

    def on_rollout_end(self) -> None:
        self.update_locals({})
        self._turn_to(COMPUTE)

    def _begin_before(
        self, start: Callable[..., None], locals_: dict[str, Any], globals_: dict[str, Any]
    ) -> None:
        if self.is_alive():  # Or its `learn` has died while setting up, and this is a later one.
            self.guarded(self.on_training_start, locals_)
        start(locals_, globals_)

    def _count_step(self, variables: Mapping[str, Any]) -> None:
        self._records.end_step()
        hooks, step = self.hooks, self._algorithm.num_timesteps
        count, self._step = step - self._step, step
        hooks.on_train_batch_begin(self._batches)
        for number, values in self._episodes.ended_in(variables):
            hooks.end_episode(number, {**values, "step": step})
        hooks.on_train_batch_end(self._batches, {}, updated=count, shown={BATCH_SIZE: count})
        self._batches += 1

    def _end_after(self, end_training: Callable[[], None]) -> None:
        self.guarded(end_training)
        if self.hooks.fit is not None:
            self.update_locals({})
            self.guarded(self._records.end_fit)
            self.hooks.on_train_end()

    def _turn_to(self, activity: str) -> None:
        """At either end of a rollout."""
        if (fit := self.hooks.fit) is not None:
            fit.timeline.switch(activity)
            self._records.listen_to(self._algorithm.logger)


def _call_of_learn(algorithm: BaseAlgorithm) -> FrameType | None:
    """The nearest call of that public method, in whichever of the algorithm's classes."""
    methods = [vars(kind)["learn"] for kind in type(algorithm).__mro__ if "learn" in vars(kind)]
    codes = [getattr(inspect.unwrap(method), "__code__", None) for method in methods]
    return next((frame for frame in callers() if frame.f_code in codes), None)


def _go_on(*_: Any) -> bool:
    return True
