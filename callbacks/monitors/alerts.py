"""Checks every step against the alert rules, and tells the user when one fires."""

from collections.abc import Callable, Iterable
from typing import Any

from .._utils import clock
from .._utils.arguments import checked_amount, checked_flag, checked_steps
from .._utils.modes import effective_mode
from .._utils.problems import describe, warn
from .._utils.threads import stacks_of_other_threads
from ..backends.destination import Patterns
from ..hooks.callback import Logs
from ..hooks.fit import Fit, RetriedFitError
from ..metrics.triggers import seconds_of
from ..runs.preemption import Preempted
from ..runs.trial import is_pruning
from ..values.keys import LOSS, KeyFilter, with_their_keys
from ..values.notices import FAILURE_ALERT, Alert
from ..values.scalars.rows import Rows
from ..values.spelling import misspelt_patterns
from . import alert_rules
from .alert_rules import Finding
from .copies import copies_in, is_news, is_standard
from .divergence.finding import Divergence
from .divergence.monitor import note_stop_at_non_finite, settled_findings
from .monitor import Monitor
from .notifier import Notifier, Webhook

RULES = ("non_finite", "spike", "plateau", "stall")


class Alerts(Monitor):
    """Watches every step in the background, so an alert comes about a second after its cause.

    An alert is a warning, the text `alerts/<rule>` in every destination, and a real alert in W&B.

    | Rule | When |
    |---|---|
    | `non_finite` | Any value is NaN or inf |
    | `spike` | A value is far above the mean of the 100 before it |
    | `plateau` | A value has not improved for `plateau_steps` |
    | `stall` | No batch has ended for `stall`. The alert holds every thread's stack |

    Args:
        non_finite: Whether that rule is on.
        spike: The keys to watch for spikes, as glob patterns, or None.
        spike_deviations: How many standard deviations make a spike.
        plateau: The keys to watch for a plateau, or None.
        plateau_steps, plateau_best, plateau_min_delta: The patience, whether `"min"` or `"max"` is
            best, and the change that counts as better.
        stall: A duration, or None.
        stop_on: The rules whose alert also stops training.
        cooldown: The least time between two alerts of one rule.
        notify: A function that takes a message, or the URL of a Slack or Discord webhook. It hears
            of every alert, a failure and a pre-emption, on rank 0 and in the background.
        notify_at_end: Whether it also hears of a fit that ends well.
        mode: A URL gets nothing while `CALLBACKS_MODE` or a destination is offline, or all are
            disabled. With `"online"` here, only `CALLBACKS_MODE` counts.

    Example:
        Alerts(stop_on="non_finite", notify=os.environ["SLACK_WEBHOOK_URL"])
    """

    not_copied = ("_rules", "_notifier")
    optional_hooks = ("on_eval_batch_end",)

    def __init__(
        self,
        *,
        non_finite: bool = True,
        spike: Patterns = "train/loss",
        spike_deviations: float = 10.0,
        plateau: Patterns = None,
        plateau_steps: int = 1000,
        plateau_best: str = "min",
        plateau_min_delta: float = 0.0,
        stall: str | None = "30m",
        stop_on: str | Iterable[str] = (),
        cooldown: str = "10m",
        notify: str | Callable[[str], object] | None = None,
        notify_at_end: bool = False,
        mode: str | None = None,
    ) -> None:
        is_list = isinstance(stop_on, Iterable) and not isinstance(stop_on, str)
        rules: Any = stop_on if is_list else filter(None, [stop_on])
        self._stop_on = frozenset(rules)
        is_on = dict(zip(RULES, (non_finite, spike, plateau, stall), strict=True))
        self._rules_on = frozenset(rule for rule in RULES if is_on[rule])
        for rule in self._stop_on:
            if not is_on.get(rule):
                active = ", ".join(name for name in RULES if is_on[name])
                raise ValueError(f"stop_on={rule!r} is not among the rules that are on: {active}.")
        if plateau_best not in ("min", "max"):
            raise ValueError(f'plateau_best={plateau_best!r} is not "min" or "max".')
        if not (notify is None or isinstance(notify, str) or callable(notify)):
            kind = type(notify).__name__
            raise TypeError(f"notify= is a {kind}. Pass a function, or a webhook's URL as a str.")
        if notify is None and (checked_flag("notify_at_end", notify_at_end) or mode is not None):
            raise ValueError("notify_at_end= and mode= are about notify=. Pass that too.")
        effective_mode(mode)
        self._notify = Webhook(notify) if isinstance(notify, str) else notify
        self._notifies_at_end, self._mode = notify_at_end, mode
        self._notifier: Notifier | None = None
        self.works_when = "always" if self._stop_on or callable(notify) else "enabled"
        self._non_finite, self._plateau_keys = checked_flag("non_finite", non_finite), plateau
        self._spike = (
            _keys("spike", spike),
            checked_amount("spike_deviations", spike_deviations),
        )
        self._plateau = (
            _keys("plateau", plateau),
            checked_steps("plateau_steps", plateau_steps),
            1 if plateau_best == "min" else -1,
            plateau_min_delta and checked_amount("plateau_min_delta", plateau_min_delta),
        )
        self._stall = None if stall is None else seconds_of("stall", stall)
        self._cooldown = seconds_of("cooldown", cooldown)
        self._best: dict[str, list[float]] = {}
        self._rules: tuple[alert_rules.Spikes, alert_rules.Plateaus] | None = None

    def begin_observing(self) -> None:
        if self.running_fit.progress.training and self.loop.step == 0:
            self._best = {}
        if "non_finite" in self._stop_on:
            note_stop_at_non_finite(self.running_fit)
        spikes = alert_rules.Spikes(*self._spike)
        self._rules = (spikes, alert_rules.Plateaus(*self._plateau, self._best))
        self._evaluated_batches, self._has_an_end_to_tell = 0, self.running_fit.progress.training
        self._seen_keys: set[str] = set()
        self._raised: dict[str, float] = {}
        self._moved: tuple[object, float | None] = (None, None)
        if self._notify is not None and self.loop.rank == 0 and self._may_notify():
            fit = self.running_fit
            self._notifier = Notifier(self._notify)
            fit.call_at_close(lambda: self._tell_of_the_end(fit))
            fit.preemption.last_words.append(lambda: self._tell_of_a_preemption(fit))

    def observe_alert(self, key: str, text: str) -> None:
        if key != FAILURE_ALERT:  # The end tells of it.
            self._tell(self.running_fit, f": {text}")

    def on_eval_batch_end(self, step: int, logs: Logs | None = None) -> None:
        self._evaluated_batches += 1

    def on_failure(self, error: BaseException) -> None:
        self._has_an_end_to_tell &= not isinstance(error, RetriedFitError)

    def state_dict(self) -> dict[str, Any]:
        return {"version": 1, "best": {key: list(best) for key, best in self._best.items()}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best = {key: list(best) for key, best in state_dict["best"].items()}

    def observe_own_rows(self, rows: Rows) -> None:
        """Here, since the merged value would not tell which rank it came from."""
        where = f" on rank {self.loop.rank}" if self.loop.world_size > 1 else ""
        if self._non_finite:
            self._raise(alert_rules.non_finite(rows), where)
        if "on_train_batch_end" not in self.running_fit.host.lacks:  # Or no batch is ever seen.
            self._raise(self._stalls(where))

    def observe_rows(self, rows: Rows) -> None:
        self._seen_keys.update(rows.keys)
        for rule in self._rules or ():
            self._raise(rule.find(rows))

    def end_observing(self) -> None:
        if not self.running_fit.progress.training:
            return
        spikes = self._spike[0].included
        for problem in misspelt_patterns("spike", spikes, self._seen_keys):
            if spikes != (LOSS,):  # Nobody has misspelt the default.
                warn(f"Alerts' {problem}")
        if (wanted := self._plateau_keys) and not self._best:
            misspelt = misspelt_patterns("plateau", self._plateau[0].included, self._seen_keys)
            advice = next(misspelt, "Check the key.")
            warn(f"Alerts saw no finite value for plateau={wanted!r}. {advice}")

    def _watches(self, rule: str, key: str) -> bool:
        keys = {"spike": self._spike[0], "plateau": self._plateau[0]}.get(rule)
        return rule in self._rules_on and (keys is None or keys.passes(key))

    def _is_left_to_the_user(self, rule: str, key: str) -> bool:
        """The one in `standard()` is replaced rule by rule, so that no rule is lost."""
        own = (one for one in copies_in(self.running_fit, Alerts) if not is_standard(one))
        return is_standard(self) and any(Alerts._watches(one, rule, key) for one in own)

    def _may_notify(self) -> bool:
        runner = self.running_fit.runner
        if not isinstance(self._notify, Webhook):
            return True
        if effective_mode(self._mode) != "online":
            return False
        is_offline = any(handle.mode == "offline" for handle in runner.backends)
        if self._mode is None and is_offline:
            self.warn_once(
                "sends nothing to its URL, because a logger is offline. To send all the same, use "
                'Alerts(notify=..., mode="online"). With mode="offline" there, this warning ends.'
            )
        is_disabled = runner.has_destination and not runner.backends
        return self._mode is not None or not (is_offline or is_disabled)

    def _tell(self, fit: Fit, news: str) -> None:
        if self._notifier is not None:
            self._notifier.tell(f"Run {fit.run_name}{news}" if fit.run_name else f"The fit{news}")

    def _tell_of_a_preemption(self, fit: Fit) -> None:
        if is_news(fit, (id(self), "pre-empted")):
            self._tell(fit, f" was pre-empted at step {fit.progress.step}.")

    def _tell_of_the_end(self, fit: Fit) -> None:
        error, step = fit.outcome, fit.progress.step
        if isinstance(error, Preempted):
            self._tell_of_a_preemption(fit)
        elif error is not None and not (isinstance(error, KeyboardInterrupt) or is_pruning(error)):
            self._tell(fit, f" failed after step {step}: {describe(error)}")
        elif self._notifies_at_end and self._has_an_end_to_tell:
            cut_short = "was pruned" if is_pruning(error) else "was interrupted"
            self._tell(fit, f" {'finished' if error is None else cut_short} at step {step}.")
        notifier, self._notifier = self._notifier, None
        if notifier is not None:
            notifier.close()

    def _stalls(self, where: str) -> list[Finding]:
        progress, now, limit = self.running_fit.progress, clock.now(), self._stall
        position = (step := progress.step, self._evaluated_batches, progress.batches_without_update)
        last_position, since = self._moved
        if position != last_position:
            self._moved = (position, now)
        elif limit is not None and since is not None and now - since >= limit:
            self._moved = (position, None)
            text = f"No batch has ended for {now - since:.0f} s after step {step}{where}"
            return [Finding("stall", "", step, f"{text}\n\n{stacks_of_other_threads()}")]
        return []

    def _raise(self, findings: Iterable[Finding], where: str = "") -> None:
        now = clock.now()
        for rule, key, step, text in findings:
            if self._is_left_to_the_user(rule, key):
                continue
            stops = rule in self._stop_on and self.running_fit.progress.training
            if stops:
                self.loop.request_stop()
            if rule not in self._raised or abs(now - self._raised[rule]) >= self._cooldown:
                self._raised[rule] = now
                headline, gap, rest = text.partition("\n")
                headline = f"{headline}{where}.{' Training stops.' * stops}"
                place = self._moved[0] if rule == "stall" else None  # One step may stall twice.
                if not is_news(self.running_fit, (headline, place)):  # Another has raised it.
                    continue
                text = f"{headline}{gap}{rest}"
                if rule in ("non_finite", "spike"):
                    traced = (one for one in settled_findings(self.running_fit) if one.step <= step)
                    causes = [one for one in traced if one.step >= step - 1]
                    if any(_tells_of(one, rule, key, step, stops) for one in causes):
                        continue
                    text += "".join(f"\n{one.cause}" for one in causes)
                warn(f"Alert: {text}")
                self.log_at(step, {f"alerts/{rule}": Alert(text)})


def _tells_of(finding: Divergence, rule: str, key: str, step: int, stops: bool) -> bool:
    """Whether a `DivergenceMonitor`'s own alert has said all that this one would."""
    if rule == "non_finite":
        return finding.kind != "spike"
    return (finding.kind, finding.step, key) == ("spike", step, LOSS) and not stops


def _keys(argument: str, given: Patterns) -> KeyFilter:
    return KeyFilter(with_their_keys(argument, given or ()), None)
