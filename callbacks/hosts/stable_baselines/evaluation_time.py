"""An `EvalCallback` plays its episodes inside a rollout, which otherwise counts as data."""

import functools
from collections.abc import Callable, Iterator

from stable_baselines3.common.callbacks import CallbackList, EvalCallback

from ..._utils.wrapping import WrappedMethod, wrap_method
from ...hooks.timeline import EVAL, Timeline


def time_evaluations(callback: object, timeline: Timeline) -> Iterator[WrappedMethod]:
    """Those of `callback`, or of any in its lists."""
    if isinstance(callback, EvalCallback):
        yield wrap_method(callback, "on_step", functools.partial(_step, callback, timeline))
    elif isinstance(callback, CallbackList):
        for one in callback.callbacks:
            yield from time_evaluations(one, timeline)


def _step(callback: EvalCallback, timeline: Timeline, on_step: Callable[[], bool]) -> bool:
    if callback.eval_freq <= 0 or (callback.n_calls + 1) % callback.eval_freq:
        return on_step()
    with timeline.doing(EVAL):
        return on_step()
