"""Logs what a user's function returns, every so many steps or episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..compat.tensorflow.own_writer import Folder
from ..compat.tensorflow.summary_ops import SummaryFunction, SummaryOps
from ..compat.tensorflow.timer import fire_if_due, timer_of
from ..hooks.callback import Logs
from ..writers.summary.protos import is_summary, values_in
from .writing_monitor import WritingMonitor

_STEPS_BY_DEFAULT = 100


class _Saver(WritingMonitor):
    works_when = "written"

    def __init__(
        self,
        summary_fn: SummaryFunction | None = None,
        save_steps: int | None = None,
        save_secs: float | None = None,
        *,
        output_dir: Folder = None,
        summary_writer: Any = None,
        scaffold: Any = None,
        summary_op: SummaryFunction | Sequence[SummaryFunction] | None = None,
    ) -> None:
        self._ops = SummaryOps(summary_fn, summary_op, scaffold)
        if save_steps is None and save_secs is None:
            save_steps = _STEPS_BY_DEFAULT
        self._timer = timer_of(save_secs=save_secs, save_steps=save_steps)
        self._goes_by_time = save_secs is not None
        self.write_also_to("output_dir", output_dir, summary_writer)

    def _summary(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        if not (functions := self._ops.functions()) and self._ops.scaffold is not None:
            self.warn_once("saves nothing, since its scaffold's summary_op is empty.")
        for function in functions:
            result = function()
            for part in result if isinstance(result, list) else [result]:
                values.update(self._values_of(part))
        return values

    def _values_of(self, result: Any) -> Mapping[str, Any]:
        if is_summary(result):
            try:
                return values_in(result)
            except (ValueError, OSError) as error:
                self.warn_once(f"got a summary that it cannot read. {error}")
        elif isinstance(result, Mapping):
            return result
        elif result is not None:
            self.warn_once(
                f"got a {type(result).__name__} from its function. Return a dict of values, or "
                "a Summary."
            )
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {"version": 1, "last": self._timer.last_triggered_step()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._timer.reset()
        if state_dict["last"] is not None:
            self._timer.update_last_triggered_step(state_dict["last"])


class SummarySaver(_Saver):
    """Logs what `summary_fn()` returns, under the keys of `callbacks.log`.

    It is called after the first update, and then every `save_steps` or `save_secs`, by default
    every 100 steps. With `save_secs`, only rank 0 calls it.

    Args:
        summary_fn: Returns a dict of values, a TensorBoard `Summary`, or the bytes of one.
        summary_op, scaffold: In its place: a function or a list of them, or an object that has
            these as its `summary_op`.
        output_dir, summary_writer: It also writes there, with names as tags. The writer wins.

    Example:
        SummarySaver(lambda: {"samples": Image(generator(noise))}, save_steps=500)
    """

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self.loop.step == 0:
            self._timer.reset()

    def on_update(self) -> None:
        loop = self.loop
        if not (self._goes_by_time and loop.rank) and fire_if_due(self._timer, loop.step):
            loop.log(values := self._summary())
            self.write_own(loop.step, values)


class EpisodeSummarySaver(_Saver):
    """Logs what `summary_fn()` returns as `episode/<name>`, with the episode as the x axis.

    Call `end_episode()` after each episode, unless the loop counts them, as Stable-Baselines3 does.
    `save_steps` counts episodes. Only rank 0's are logged. The arguments are `SummarySaver`'s.

    Attributes:
        episode: The number of episodes that have ended.
    """

    episode = 0
    _was_restored = _loop_counts = False

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self.loop.step == 0 and not self._was_restored:
            self.episode = 0
            self._timer.reset()
        self._was_restored = self._loop_counts = False
        self.running_fit.on_episode.append(self._at_the_loops_episode)

    def end_episode(self) -> None:
        if self._loop_counts:
            return
        self.episode += 1
        if not hasattr(self, "running_fit"):
            self.warn_once(
                "logged nothing for this episode, because training is not running. Call "
                "end_episode() after on_train_begin()."
            )
        elif values := self._summary_if_due():
            self.running_fit.log_episode(self.episode, values)

    def _at_the_loops_episode(self, episode: int) -> Mapping[str, Any]:
        self.episode, self._loop_counts = episode, True
        return self._summary_if_due()

    def _summary_if_due(self) -> Mapping[str, Any]:
        is_written = (self.running_fit.writes or self.own_run is not None) and not self.loop.rank
        if not (is_written and fire_if_due(self._timer, self.episode)):
            return {}
        self.write_own(self.episode, values := self._summary())
        return values

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "episode": self.episode}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.episode, self._was_restored = state_dict["episode"], True
