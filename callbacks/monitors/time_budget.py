"""Logs the share of the training thread's time that each activity takes."""

from .._utils.arguments import checked_steps
from ..hooks.callback import Logs
from ..hooks.timeline import ACTIVITIES, CALLBACKS, COMPUTE, DATA, EVAL, SAVING
from .copies import leads
from .monitor import Monitor

_WORDS = {
    DATA: "waiting for data",
    COMPUTE: "computing",
    EVAL: "evaluating",
    SAVING: "saving",
    CALLBACKS: "in callbacks",
}


class TimeBudget(Monitor):
    """Logs where the training thread's wall time goes. The closing summary names the bottleneck.

    | Key | Share of the time since the last point |
    |---|---|
    | `time/data` | From a batch's end to the next one's start |
    | `time/compute` | From a batch's start to its end |
    | `time/eval` | In evaluations |
    | `time/saving` | In checkpoints that take the callbacks' state |
    | `time/callbacks` | In these callbacks, yours included |

    The five sum to one. Without `on_train_batch_begin`, and in Keras, the wait for data counts as
    computing. On a GPU, the device's time counts where the thread waits for it.

    Args:
        every: It logs at each step that is a multiple of this, and at the end.
    """

    works_when = "written"

    def __init__(self, every: int = 100) -> None:
        self._every = checked_steps("every", every)
        self._logged = dict.fromkeys(ACTIVITIES, 0.0)
        self._logged_step, self._leads = 0, True

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._logged_step, self._leads = self.loop.step, leads(self, TimeBudget)
        self.running_fit.timeline.start()
        self._logged = dict(self.running_fit.timeline.seconds)

    def on_update(self) -> None:
        if self._leads and self.running_fit.has_reached_multiple(self._every):
            self._log()

    def on_train_end(self, logs: Logs | None = None) -> None:
        if not self._leads:
            return
        fit = self.running_fit
        if self.loop.step != self._logged_step:
            self._log()
        shares = _shares(fit.timeline.seconds)
        if ranked := sorted(filter(shares.get, shares), key=lambda name: -shares[name]):
            parts = ", ".join(f"{shares[name]:.0%} {_WORDS[name]}" for name in ranked)
            fit.add_to_summary(f"Time: {parts}. Bottleneck: {_WORDS[ranked[0]]}.")

    def _log(self) -> None:
        self.running_fit.timeline.switch(CALLBACKS)  # Counts the time up to now.
        self._logged_step = self.loop.step
        earlier, self._logged = self._logged, dict(self.running_fit.timeline.seconds)
        shares = _shares({name: self._logged[name] - earlier[name] for name in ACTIVITIES})
        self.loop.log({f"time/{name}": share for name, share in shares.items()}, weight=1)


def _shares(seconds: dict[str, float]) -> dict[str, float]:
    total = sum(seconds.values())
    return {name: part / total for name, part in seconds.items()} if total > 0 else {}
