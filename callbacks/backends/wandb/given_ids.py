"""An id from the user or a sweep's agent goes to one training. Later ones get their own."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import wandb

from ...metrics.export.context import RunContext
from ...runs.run import Run
from .arguments import settings_of

HAS_OWN_ID = "has_own_id"  # Among a run's notes.

# The run that has each given id in this process, by the id and its trial's file or its folder.
_holders: dict[tuple[str, str], Run] = {}


def given_id(arguments: dict[str, Any]) -> Any:
    given = arguments.get("id") or settings_of(arguments).get("run_id")
    return given or wandb.setup().settings.run_id


def take_given_id(context: RunContext, arguments: dict[str, Any]) -> bool:
    """False if another training has it. A lone evaluation adds to that one's run."""
    run, environment = context.run, wandb.setup().settings
    if run.notes.get(HAS_OWN_ID):
        return False
    if environment.sweep_id:  # Which overrules the arguments.
        key = (environment.run_id or "", os.path.abspath(environment.sweep_param_path or ""))
        begins_anew = context.first_step is not None or "name" in arguments
    else:
        key = (given_id(arguments), arguments.get("dir", ""))
        begins_anew = context.first_step == 0 and not arguments.keys() & {"resume", "resume_from"}
    holder = _holders.get(key)
    is_free = holder is None or holder.id == run.id or not holder.trained
    if is_free and environment.sweep_id and context.first_step is not None:
        is_free = _is_first_in_the_trial(key[1], run)
    if key[0] and is_free:
        _holders[key] = run
    elif key[0] and begins_anew:
        run.notes[HAS_OWN_ID] = True
        return False
    return True


def _is_first_in_the_trial(parameters: str, run: Run) -> bool:
    """Among all of its processes. The agent writes that file anew whenever it starts the trial."""
    with contextlib.suppress(OSError):  # With no file to share, only this process is known.
        if os.path.isfile(parameters):
            mark = Path(f"{parameters}.{os.stat(parameters).st_mtime_ns}.run")
            with contextlib.suppress(FileExistsError), mark.open("x") as file:
                file.write(run.id)
            return mark.read_text() == run.id
    return True


@contextlib.contextmanager
def without_given_id(arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Meanwhile `wandb.init` starts a run outside the sweep, in which it would ignore any id."""
    environment = wandb.setup().settings
    sweep_id, run_id = environment.sweep_id, environment.run_id
    dropped = ("id", "project", "entity") if sweep_id else ("id",)
    settings = {name: value for name, value in settings_of(arguments).items() if name != "run_id"}
    environment.sweep_id = environment.run_id = None
    try:
        yield {k: v for k, v in arguments.items() if k not in dropped} | {"settings": settings}
    finally:
        environment.sweep_id, environment.run_id = sweep_id, run_id
