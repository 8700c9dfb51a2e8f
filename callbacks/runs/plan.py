"""The second part of a resume: whether each earlier run is continued, or a new one starts."""

from collections.abc import Sequence
from typing import NamedTuple

from .load import History, Start, is_called
from .run import Run

Earlier = Sequence[tuple[History, Run | None]]

_STARTS_OVER = (
    "Run {0.name!r} finished at step {0.step}, but training now starts at step 0, so it is logged "
    "as a new run, which that name means from now on. To continue the old run, start from its "
    "checkpoint's step."
)
_BRANCH = (
    "Training goes on from step {step} of run {name!r} as a branch: a new run, which has none of "
    "the earlier steps. To continue that run instead, pass continue_run={name!r}."
)
_REPLACES = (
    "Run {!r} starts over at step 0, which replaces its earlier steps. If the job has resumed from "
    "a checkpoint, restore the loop's count of steps too."
)


class Plan(NamedTuple):
    """Each destination's run, where the values begin, and what the user must be told.

    Attributes:
        remark: What may surprise the user, though nothing need be wrong.
    """

    runs: list[Run]
    start: Start
    warnings: list[str]
    remark: str | None


def plan_run(start: Start, earlier: Earlier, fresh: Run) -> Plan:
    """Decides for all destinations at once, so that they never disagree. It changes nothing.

    Args:
        earlier: Each destination's history, with the run that `load_runs` has found for it.
        fresh: The identity of a new run, if one is needed.
    """
    histories, warnings = [history for history, _ in earlier], []
    kept: list[Run | None] = [None] * len(earlier)
    if any(_is_another_trials(start, *pair) for pair in earlier):
        pass
    elif not start.training:
        kept, start = _for_an_evaluation(start, earlier)
    elif not start.step and (done := _finished_after(0, earlier)):
        warnings = [_STARTS_OVER.format(done[0])] if any(h.named for h in histories) else []
    else:
        kept = _for_a_fit(start, earlier)
        gaps = (_gap(start.step, *pair) for pair in zip(histories, kept, strict=True))
        warnings = list(filter(None, gaps))

    kept = [run or _waiting(start, history) for history, run in zip(histories, kept, strict=True)]
    like = next(filter(None, kept), fresh)
    if like.trained and not start.is_retry and any(h.continue_run is False for h in histories):
        like = fresh
    origin = None if any(run and run.trained for run in kept) else _origin(start, histories, like)
    runs = [
        run
        or Run(
            like.id,
            history.named or history.name or like.name,
            branch_of=origin,
            stands_for=history.named,
        )
        for history, run in zip(histories, kept, strict=True)
    ]
    remark = origin and _BRANCH.format(step=start.step, name=origin)
    if start.training and not (start.step or start.is_retry):
        again = (run for h, run in zip(histories, kept, strict=True) if h.named and not h.is_shared)
        remark = next((_REPLACES.format(run.name) for run in again if run and run.trained), None)
    return Plan(runs, start, warnings, remark)


def _is_another_trials(start: Start, history: History, run: Run | None) -> bool:
    """Trials may share callbacks, a name or a checkpoint, but never a run.

    A sweep that is started again may resume the runs that were cut off.
    """
    if start.trial is None or run is None or run.trial == start.trial:
        return False
    is_siblings = run.trial is not None and run.trial.sweep == start.trial.sweep
    return is_siblings or ((run.finished or run.pruned) and not history.named)


def _finished_after(step: int, earlier: Earlier) -> list[Run]:
    return [run for _, run in earlier if run and run.finished and step < run.step]


def _named_ids(earlier: Earlier) -> set[str]:
    return {run.id for history, run in earlier if run and history.named}


def _for_a_fit(start: Start, earlier: Earlier) -> list[Run | None]:
    """A branch must not hide the end of a finished run, unless `continue_run` asks for that run."""
    named = _named_ids(earlier)
    # Folds from one finished run's checkpoint have names of their own, and the first is no other.
    renamed = [run for h, run in earlier if run and run.finished and _has_another_name(h, run)]
    is_a_branch = any(run.id not in named for run in _finished_after(start.step, earlier) + renamed)
    return [run if run and (run.id in named or not is_a_branch) else None for _, run in earlier]


def _has_another_name(history: History, run: Run) -> bool:
    return history.name is not None and not (history.is_open or is_called(run, history.name))


def _for_an_evaluation(start: Start, earlier: Earlier) -> tuple[list[Run | None], Start]:
    named, is_named = _named_ids(earlier), any(history.named for history, _ in earlier)
    # A destination that last served another folder's `MetricWriter` starts anew.
    kept = [
        run if run and (not is_named or run.id in named or run.trained or h.is_open) else None
        for h, run in earlier
    ]
    latest = max(filter(None, kept), key=lambda run: run.step, default=None)
    if latest is not None and not start.step:
        return kept, start._replace(step=latest.step, epoch=latest.epoch)
    if latest is None or latest.step <= start.step:
        return kept, start
    lasts = [history.last for history, _ in earlier]
    if is_named or any(run and run.trained and any(map(run.is_same, lasts)) for run in kept):
        return kept, start
    # Other callbacks than the fit's: the run may be another job's, which is not ours to add to.
    return [r if r and not r.trained and r.step <= start.step else None for r in lasts], start


def _waiting(start: Start, history: History) -> Run | None:
    """A run that has seen no fit, and is open or holds this model's baseline, waits for one."""
    run = history.last
    if run is None or run.trained or _is_another_trials(start, history, run):
        return None
    is_a_baseline = history.has_same_model and not run.step and history.continue_run is not False
    return run if history.is_open or is_a_baseline else None


def _origin(start: Start, histories: Sequence[History], like: Run) -> str | None:
    """The name of the run from whose checkpoint a new one begins."""
    if not (start.training and start.step):
        return None
    known = [h.saved for h in histories] + [h.last for h in histories if h.has_same_model]
    origin = next((run for run in known if run and run.attempt), None)
    return None if origin is None or origin.id == like.id else origin.name


def _gap(step: int, history: History, run: Run | None) -> str | None:
    """What a resumed run lacks of the steps before its checkpoint, in a folder of its own."""
    if run is None or history.store is None or history.has_global_names:
        return None
    if run is history.saved and not history.has_undelivered:
        return (
            f"Run {run.name!r} was not found in the folder of {history.label}, so the resumed run "
            f"lacks the steps up to {step} there. To have them, copy the run's folder there "
            "before you resume."
        )
    if (saved := history.saved) and saved.is_same(run):
        first = min((first for number, first in run.starts if number > saved.attempt), default=step)
    else:  # Only a run that has ended says how far it came.
        has_gone_back = run.attempt > 1 and (run.finished or run.failed)
        first = run.step if has_gone_back else step
    if first < step:
        return (
            f"In {history.label}, steps {first + 1} to {step} do not show the training that led "
            "to this checkpoint: a job that resumed from an earlier checkpoint has replaced them. "
            "The replaced values are still on disk, in the run's folder."
        )
    return None
