"""`SummarySaver` and `EpisodeSummarySaver`."""

from collections.abc import Callable, Mapping
from typing import Any

from .._utils.arguments import checked_function
from ..hooks.callback import Logs
from .monitor import Monitor
from .timer import fire_if_due, timer_of

SummaryFunction = Callable[[], Mapping[str, Any] | None]


class _Saver(Monitor):
    works_when = "written"

    def __init__(
        self,
        summary_fn: SummaryFunction,
        save_steps: int | None = None,
        save_secs: float | None = None,
    ) -> None:
        self._summary_fn = checked_function("summary_fn", summary_fn)
        self._timer = timer_of(save_secs=save_secs, save_steps=save_steps)
        self._goes_by_time = save_secs is not None

    def _summary(self) -> Mapping[str, Any]:
        values = self._summary_fn()
        if values is not None and not isinstance(values, Mapping):
            self.warn_once(
                f"got a {type(values).__name__} from summary_fn. Return a dict of values."
            )
        return values if isinstance(values, Mapping) else {}

    def state_dict(self) -> dict[str, Any]:
        return {"version": 1, "last": self._timer.last_triggered_step()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._timer.reset()
        if state_dict["last"] is not None:
            self._timer.update_last_triggered_step(state_dict["last"])


class SummarySaver(_Saver):
    """Logs what `summary_fn()` returns, under the keys of `callbacks.log`.

    It is called after the first update, and then every `save_steps` or `save_secs`. With
    `save_secs`, only rank 0 calls it.

    Example:
        SummarySaver(lambda: {"samples": Image(generator(noise))}, save_steps=500)
    """

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self.loop.step == 0:
            self._timer.reset()

    def on_update(self) -> None:
        loop = self.loop
        if not (self._goes_by_time and loop.rank) and fire_if_due(self._timer, loop.step):
            loop.log(self._summary())


class EpisodeSummarySaver(_Saver):
    """Logs what `summary_fn()` returns as `episode/<name>`, with the episode as the x axis.

    Call `end_episode()` after each episode. `save_steps` counts episodes. Only rank 0's are logged.

    Attributes:
        episode: The number of episodes that have ended.
    """

    episode = 0
    _was_restored = False

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self.loop.step == 0 and not self._was_restored:
            self.episode = 0
            self._timer.reset()
        self._was_restored = False

    def end_episode(self) -> None:
        self.episode += 1
        if not hasattr(self, "running_fit"):
            self.warn_once("is in no running fit. Call end_episode() after on_train_begin().")
        elif (
            self.running_fit.writes
            and not self.loop.rank
            and fire_if_due(self._timer, self.episode)
        ):
            values = {f"episode/{name}": value for name, value in self._summary().items()}
            self.log_at(self.episode, values, is_episode=True)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "episode": self.episode}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.episode, self._was_restored = state_dict["episode"], True
