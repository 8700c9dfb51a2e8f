"""Whether a fit or an evaluation continues a run, or starts a new one."""

from collections.abc import Sequence
from typing import Any

from .._utils.problems import warn
from ..pipeline.export.handle import Outlet
from ..pipeline.progress import Progress
from .run import Run


def choose_runs(outlets: Sequence[Outlet], progress: Progress, model: Any) -> list[Run]:
    """Decides for all destinations at once, so that they never disagree."""
    is_named = any(isinstance(outlet.options.continue_run, str) for outlet in outlets)
    earlier = [o.run_to_continue(progress.training, progress.step, model) for o in outlets]
    if is_named and not progress.training:
        earlier = _of_the_named_run(outlets, earlier)
    continued = [run for run in earlier if run is not None]
    if not progress.training:
        follows_its_fit = any(o.run is run for o in outlets for run in continued if run.trained)
        if follows_its_fit or not progress.step:
            for run in continued:
                if run.step >= progress.step:
                    progress.step, progress.epoch = run.step, run.epoch
        elif not is_named and any(progress.step < run.step for run in continued):
            # TensorBoard would hide the run's later points behind those of an earlier checkpoint.
            earlier = [_evaluations_so_far(outlet, progress.step) for outlet in outlets]
    elif passed := [run for run in continued if run.finished and progress.step < run.step]:
        # A branch must not hide the end of the run that it comes from.
        if is_named:
            warn(
                f"Run {passed[0].name!r} finished at step {passed[0].step}, and this fit starts at "
                f"step {progress.step}, so it is a new run. To continue, start from that step."
            )
        earlier = [None] * len(outlets)

    runs = [run or _opened_ahead(outlet) for outlet, run in zip(outlets, earlier, strict=True)]
    like = next(filter(None, runs), None)
    starts_anew = any(outlet.options.continue_run is False for outlet in outlets)
    if like is None or (starts_anew and like.trained):
        like = Run.new()
    return [run or outlet.new_run(like) for outlet, run in zip(outlets, runs, strict=True)]


def _of_the_named_run(outlets: Sequence[Outlet], earlier: list[Run | None]) -> list[Run | None]:
    """A destination that last served another folder's `MetricWriter` starts anew."""
    pairs = list(zip(outlets, earlier, strict=True))
    named = {run.id for o, run in pairs if run and isinstance(o.options.continue_run, str)}
    return [
        run if run and (run.id in named or run.trained or outlet.channel) else None
        for outlet, run in pairs
    ]


def _evaluations_so_far(outlet: Outlet, step: int) -> Run | None:
    run = outlet.run
    return run if run is not None and not run.trained and run.step <= step else None


def _opened_ahead(outlet: Outlet) -> Run | None:
    """A run that is open and has seen no fit yet is waiting for this one."""
    run = outlet.run
    return run if outlet.channel is not None and run is not None and not run.trained else None
