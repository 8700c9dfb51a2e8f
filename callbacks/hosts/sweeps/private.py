"""The tested versions of the libraries that run sweeps, and the private names that we use."""

import os
import threading
from types import ModuleType, SimpleNamespace

from ..._utils.libraries import Library, Private
from ...backends.wandb.private import WANDB

OPTUNA = Library("optuna", ("optuna",), oldest="3.6.1", newest="5.1.0")
RAY = Library("ray", ("ray",), oldest="2.31.0", newest="2.61.0")

RAY_STARTING_DIRECTORY = Private(
    RAY,
    ("TUNE_ORIG_WORKING_DIR",),
    why="Only this variable of the environment says where a trial's process began.",
    fallback="A relative folder is made in the trial's temporary directory, so give absolute ones.",
)
AGENT_STOP, AGENT_STOP_MARK = (
    Private(
        WANDB,
        (name,),
        why="The agent stops a function with a bare Exception, which the function may also raise.",
        fallback="A trial that ends in a bare Exception() counts as pruned, whoever raised it.",
    )
    for name in ("_terminate_thread", "_terminated")
)


def ray_starting_directory() -> str | None:
    directory: str | None = RAY_STARTING_DIRECTORY.read(SimpleNamespace(**os.environ))
    return directory


def is_in_a_ray_trial() -> bool:
    """Whether this process is a trial's, on whichever thread."""
    return RAY_STARTING_DIRECTORY.names[0] in os.environ


def agent_marks_threads(pyagent: ModuleType) -> bool:
    """No thread has the mark before it is stopped, so the agent is asked to stop a stand-in."""
    if (stop := AGENT_STOP.read(pyagent)) is None:
        return False
    try:
        stop(stand_in := SimpleNamespace(is_alive=lambda: True))
    except Exception as error:
        AGENT_STOP.fail(error)
        return False
    return AGENT_STOP_MARK.verify(stand_in)


def is_marked_as_stopped(thread: threading.Thread) -> bool:
    return hasattr(thread, "_terminated")
