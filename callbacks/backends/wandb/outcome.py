"""Tells W&B how a fit has ended: by the run's tags, its exit code, and the mark of pre-emption."""

from typing import TYPE_CHECKING

from ...metrics.export.context import RunContext
from ...runs.preemption import Preempted
from ...runs.run import NON_FINITE_LOSS
from ...runs.trial import PRUNED

if TYPE_CHECKING:
    from wandb.sdk.wandb_run import Run

_FAILED, _PREEMPTED, _KILLED = 1, 143, 255


def mark_our_run(run: "Run", context: RunContext, error: BaseException | None) -> int:
    """Returns the exit code to finish it with."""
    _set_tag(run, NON_FINITE_LOSS, context.run.non_finite_loss is not None)
    _set_tag(run, PRUNED, context.run.pruned)
    code = _KILLED if isinstance(error, KeyboardInterrupt) else _FAILED
    if isinstance(error, Preempted):
        code = _PREEMPTED
        run.mark_preempting()
    return code if context.run.failed else 0


def mark_users_run(run: "Run", context: RunContext) -> None:
    _set_tag(run, PRUNED, context.run.pruned)


def _set_tag(run: "Run", tag: str, is_wanted: bool) -> None:
    tags = tuple(run.tags or ())
    if (tag in tags) != is_wanted and not run.disabled:
        run.tags = tuple(sorted({*tags} ^ {tag}))
