"""Whether a fit or an evaluation starts a new run, continues one or reopens one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .run import Run
from .trial import TrialId


class Start(NamedTuple):
    """What begins: a fit, or else an evaluation.

    Attributes:
        is_retry: Whether the loop starts its last fit over, as after running out of memory.
        trial: The trial of a sweep in which it begins, if any.
    """

    training: bool
    step: int = 0
    epoch: int = 0
    is_retry: bool = False
    trial: TrialId | None = None


class Unavailable(NamedTuple):
    """In place of a record that could not be read, or of a run that another fit is writing."""

    message: str
    is_busy: bool = False


@dataclass(frozen=True)
class History:
    """What one destination knows.

    Attributes:
        name, continue_run: Its options.
        last: The run that it wrote last.
        saved: The run that its loaded state names.
        stored: The record of `run_in_question`, or None if there is none.
        is_open, is_shared: Whether `last` is still open, and whether something is writing to it.
        has_same_model: Whether `last` may be a run of the model that now begins.
        is_local: Whether its runs are folders, in which alone a name means anything.
        has_undelivered: Whether its loaded state holds rows that the run never got.
    """

    label: str = "the destination"
    name: str | None = None
    continue_run: str | bool | None = None
    last: Run | None = None
    saved: Run | None = None
    stored: Run | Unavailable | None = None
    is_open: bool = False
    is_shared: bool = False
    has_same_model: bool = True
    has_global_names: bool = True
    is_local: bool = False
    has_undelivered: bool = False

    @property
    def named(self) -> str | None:
        return self.continue_run if isinstance(self.continue_run, str) else None


class Plan(NamedTuple):
    """Each destination's run, where the values begin, and what the user must be told."""

    runs: list[Run]
    is_new: list[bool]
    start: Start
    warnings: list[str]


def run_in_question(start: Start, history: History) -> Run | None:
    """The earlier run that `start` may belong to, as far as can be said without its record."""
    if start.is_retry or (history.is_open and (history.is_shared or not start.training)):
        return history.last
    goes_on = start.step > 0 or not start.training
    if history.continue_run is not False and history.saved is not None and goes_on:
        return history.saved
    if history.continue_run is False and start.training:
        return None
    if history.last is not None and goes_on and (start.training or history.has_same_model):
        return history.last
    if _holds_a_baseline(history):
        return history.last
    return None if history.named is None else Run.named(history.named)


def plan_run(start: Start, histories: Sequence[History], fresh: Run) -> Plan:
    """Decides for all destinations at once, so that they never disagree. It changes nothing.

    Args:
        fresh: The identity of a new run, if one is needed.
    """
    found = [_earlier_run(start, history) for history in histories]
    earlier = [run if isinstance(run, Run) else None for run in found]
    warnings = [run.message for run in found if isinstance(run, Unavailable)][:1]
    is_taken = any(_is_not_this_trials(start, *p) for p in zip(histories, earlier, strict=True))
    if warnings or is_taken:  # What is not known must not be written over.
        earlier = [None] * len(histories)
    elif start.training:
        earlier, warnings = _for_a_fit(start, histories, earlier)
    else:
        earlier, start = _for_an_evaluation(start, histories, earlier)

    runs = [run or _opened_ahead(start, h) for h, run in zip(histories, earlier, strict=True)]
    like = next(filter(None, runs), fresh)
    if like.trained and not start.is_retry and any(h.continue_run is False for h in histories):
        like = fresh
    planned = [
        run or Run(like.id, history.name or history.named or like.name)
        for history, run in zip(histories, runs, strict=True)
    ]
    return Plan(planned, [run is None for run in runs], start, warnings)


def _earlier_run(start: Start, history: History) -> Run | Unavailable | None:
    """The run in question, with the latest that is known of it."""
    asked, stored = run_in_question(start, history), history.stored
    if asked is None:
        return None
    if asked is not history.last and asked is not history.saved:
        return stored or (asked if history.has_global_names else None)
    remembered = history.last if asked.is_same(history.last) else None
    if remembered is not None and history.is_open:
        return remembered
    if isinstance(stored, Unavailable):
        return stored if stored.is_busy or remembered is None else remembered
    if stored is None or stored.id != asked.id:
        return remembered or asked
    if remembered and (remembered.attempt, remembered.step) > (stored.attempt, stored.step):
        return remembered  # Its record could not be saved.
    backend_id, attempt = stored.backend_id or asked.backend_id, stored.attempt or asked.attempt
    return replace(stored, backend_id=backend_id, attempt=attempt)


def _is_not_this_trials(start: Start, history: History, run: Run | None) -> bool:
    """Trials may share callbacks, a name or a checkpoint, but never a run.

    A sweep that is started again may resume the runs that were cut off.
    """
    if start.trial is None or run is None or run.trial == start.trial:
        return False
    is_siblings = run.trial is not None and run.trial.sweep == start.trial.sweep
    return is_siblings or ((run.finished or run.pruned) and not history.named)


def _for_a_fit(
    start: Start, histories: Sequence[History], earlier: list[Run | None]
) -> tuple[list[Run | None], list[str]]:
    passed = [run for run in earlier if run and run.finished and start.step < run.step]
    if not passed:
        gaps = (_gap(start.step, *pair) for pair in zip(histories, earlier, strict=True))
        return earlier, list(filter(None, gaps))
    # A branch must not hide the end of the run that it comes from.
    warning = (
        f"Run {passed[0].name!r} finished at step {passed[0].step}, but training now starts at "
        f"step {start.step}, so it is logged as a new run. To continue the old run, resume from a "
        f"checkpoint of step {passed[0].step}."
    )
    return [None] * len(histories), [warning] * any(history.named for history in histories)


def _gap(step: int, history: History, run: Run | None) -> str | None:
    """What a resumed run lacks of the steps before its checkpoint."""
    if not (history.is_local and history.saved and history.saved.is_same(run) and run):
        return None
    if run is history.saved and not history.has_undelivered:
        return (
            f"Run {run.name!r} was not found in the folder of {history.label}, so the resumed run "
            f"lacks the steps up to {step} there. To have them, copy the run's folder there "
            "before you resume."
        )
    later = (first for attempt, first in run.starts if attempt > history.saved.attempt)
    if not run.finished and (first := min(later, default=step)) < step:
        return (
            f"In {history.label}, steps {first + 1} to {step} do not show the training that led "
            "to this checkpoint: a job that resumed from an earlier checkpoint has replaced them. "
            "The replaced values are still on disk, in the run's folder."
        )
    return None


def _for_an_evaluation(
    start: Start, histories: Sequence[History], earlier: list[Run | None]
) -> tuple[list[Run | None], Start]:
    pairs = list(zip(histories, earlier, strict=True))
    is_named = any(history.named for history in histories)
    if is_named:  # A destination that last served another folder's `MetricWriter` starts anew.
        named = {run.id for history, run in pairs if run and history.named}
        earlier = [
            run if run and (run.id in named or run.trained or history.is_open) else None
            for history, run in pairs
        ]
    reopened = list(filter(None, earlier))
    follows_its_fit = any(
        run.trained and run.is_same(h.last) for h in histories for run in reopened
    )
    latest = max(reopened, key=lambda run: run.step, default=None)
    if latest is None or latest.step < start.step:
        return earlier, start
    if not start.step:
        return earlier, Start(False, latest.step, latest.epoch)
    if follows_its_fit or is_named or latest.step == start.step:
        return earlier, start
    # Other callbacks than the fit's: the run may be another job's, which is not ours to add to.
    lasts = (history.last for history in histories)
    return [r if r and not r.trained and r.step <= start.step else None for r in lasts], start


def _holds_a_baseline(history: History) -> bool:
    """Whether its last run is no more than an evaluation of this model before any training."""
    run = history.last
    return run is not None and history.has_same_model and not (run.trained or run.step)


def _opened_ahead(start: Start, history: History) -> Run | None:
    """A run that is open and has seen no fit yet is waiting for this one."""
    run = history.last
    is_waiting = history.is_open and run is not None and not run.trained
    return run if is_waiting and not _is_not_this_trials(start, history, run) else None
