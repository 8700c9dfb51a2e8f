"""Records the command, the versions, the hardware and the model's shapes."""

import contextlib
import importlib.metadata
import json
import math
import os
import platform
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._utils.modules import loaded
from .._utils.problems import describe
from .._utils.secrets import arguments_without_secrets
from .._utils.tensors.private import uncompiled_module
from .._utils.threads import start_thread
from ..hooks.callback import Logs
from ..values.notices import RunFile
from ..values.table import Table
from ..writers.structure import leaves
from .copies import leads
from .monitor import Monitor

if TYPE_CHECKING:
    from torch.utils.hooks import RemovableHandle

_PACKAGES = (
    *("fit-callbacks", "torch", "numpy", "lightning", "pytorch-lightning", "keras", "jax"),
    *("paddlepaddle", "transformers", "accelerate", "wandb", "tensorboard"),
)
_COLUMNS = ["name", "shape", "dtype", "count"]


class RunInfo(Monitor):
    """Records what ran, and on what. It keeps no environment variable, and hides secrets.

    | Key | Meaning |
    |---|---|
    | `run_info/facts` | A table: the command, git's commit and state, versions and hardware |
    | `run_info/parameters` | A table of names, shapes, dtypes and counts |
    | `run_info/batch` | The same for the first batch, or else for the model's first inputs |

    The facts are also the run's file `run_info.json`.
    """

    works_when = "written"
    not_copied = ("_thread", "_handle")
    optional_hooks = ("on_train_batch_begin", "on_train_batch_end")

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._handle: RemovableHandle | None = None
        self._lacks_batch = self._lacks_parameters = False

    def on_train_begin(self, logs: Logs | None = None) -> None:
        loop = self.loop
        writes = loop.rank == 0 and leads(self, RunInfo)
        self._lacks_batch = self._lacks_parameters = writes
        if not writes:
            return
        self._thread = start_thread("run-info", self._post_facts, loop.step)
        is_compiled = uncompiled_module(loop.model) is not loop.model  # It would compile a hook.
        is_users_loop = not self.running_fit.host.always_ends
        if is_users_loop and not is_compiled and hasattr(loop.model, "register_forward_pre_hook"):
            self._handle = loop.model.register_forward_pre_hook(_InputsHook(self._look_at_batch))

    def on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        self._look_at_batch()

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        if self._lacks_parameters:  # Only now, since a layer may be built by its first batch.
            self._look_at_batch()
            self._lacks_parameters = self._lacks_batch = False
            self._remove_hook()
            model = self.loop.model
            if hasattr(model, "weights") and hasattr(model, "trainable_weights"):
                model = {weight.path: weight.value for weight in model.weights}
            if model is not None:
                self._post_table("run_info/parameters", model, with_total=True)
        if type(self) is RunInfo:  # A subclass may have more to do.
            self.running_fit.remove_listener(self, "on_train_batch_begin", "on_train_batch_end")

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._remove_hook()
        if self._thread is not None:
            self._thread.join(10)
            self._thread = None

    def on_failure(self, error: BaseException) -> None:
        self.on_train_end()

    def _look_at_batch(self, inputs: Any = None) -> None:
        if self._lacks_batch:
            batch = self.running_fit.host.current_batch() if inputs is None else inputs
            if batch is not None:
                self._lacks_batch = False
                self._post_table("run_info/batch", batch, with_total=False)

    def _remove_hook(self) -> None:
        if self._handle is not None:
            self._handle.remove()
            self._handle = None

    def _post_table(self, key: str, tree: Any, with_total: bool) -> None:
        rows: list[list[Any]] = [[*leaf, leaf.size] for leaf in leaves(tree)]
        if with_total:
            rows.append(["total", None, None, sum(row[3] or 0 for row in rows)])
        self.log_at(self.loop.step, {key: Table(rows, _COLUMNS)})

    def _post_facts(self, step: int) -> None:
        try:
            facts = {
                "command": shlex.join(arguments_without_secrets(sys.argv)),
                **_git(),
                **_machine(),
            }
        except Exception as error:
            self.warn_once(
                "could not read the command line, git state and machine details "
                f"({describe(error)}), so they are not logged."
            )
            return
        table = Table([[name, str(fact)] for name, fact in facts.items()], ["name", "value"])
        file = RunFile(json.dumps(facts, indent=1) + "\n")
        self.log_at(step, {"run_info/facts": table, "run_info.json": file})


class _InputsHook:
    """A class, so that a model that holds it can still be copied."""

    def __init__(self, look: Callable[[Any], None] | None = None) -> None:
        self._look = look

    def __call__(self, module: object, inputs: tuple[object, ...]) -> None:
        if self._look is not None and inputs:
            self._look(inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _InputsHook, ()


def _git() -> dict[str, Any]:
    """Of the script's own checkout, or else of the working directory's."""
    script = getattr(sys.modules["__main__"], "__file__", None) or ""
    is_installed = "site-packages" in script
    folder = None if is_installed or not script else os.path.dirname(os.path.abspath(script))

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=5, check=True)
        return done.stdout.decode(errors="replace").strip()

    try:
        commit = git("rev-parse", "HEAD")
        return {"git/commit": commit, "git/clean": not git("status", "--porcelain", "-uno")}
    except (OSError, subprocess.SubprocessError):
        return {"git/commit": None}


def _machine() -> dict[str, Any]:
    import psutil

    facts: dict[str, Any] = {"versions/python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            facts[f"versions/{package}"] = importlib.metadata.version(package)
    facts["hardware/system"] = f"{platform.system()} {platform.release()} {platform.machine()}"
    facts["hardware/cores"] = os.cpu_count()
    facts["hardware/memory_gib"] = math.ceil(psutil.virtual_memory().total / 2**30)
    torch = loaded("torch")
    if torch is not None and torch.cuda.is_initialized():
        facts["versions/cuda"] = torch.version.cuda
        for device in range(torch.cuda.device_count()):
            facts[f"hardware/gpu{device}"] = torch.cuda.get_device_name(device)
    return facts
