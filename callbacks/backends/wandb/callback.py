"""The callback that writes a run to Weights & Biases, and its arguments."""

import os
import time
from typing import Any

from ..._utils.arguments import checked_folder, checked_text
from ..._utils.ranks import may_be_rank_zero
from ...hooks.binding import fit_of
from ...metrics.export.planning import open_on_demand
from ..destination import Destination, Patterns, handle_of
from ..shared.paths import lasting_path
from .backend import NoRun, WandbBackend


class WandbCallback(Destination):
    """Writes a run to Weights & Biases.

    With no login or no server the run is kept offline, and a warning says how to sync it.
    By default the first 1,000 steps are written one by one, and later ones in windows just wide
    enough for W&B's rate guidance. `every=1` forces every step.

    Args:
        project: The W&B project.
        entity: The user or team that owns it.
        name: The run's name. By default it is made from the start time and a short id.
        dir: The folder in which W&B makes its `wandb` folder.
        mode: `"online"`, `"offline"` or `"disabled"`. The most restrictive of this,
            `CALLBACKS_MODE` and `WANDB_MODE` wins.
        job_type: The kind of job, for grouping.
        x_axis: The key that the charts go by, such as `"throughput/total_tokens"`.
        **init_arguments: Further arguments of `wandb.init`, such as `tags`, `group` or `id`.

    The other keywords are those of every destination: see docs/destinations.md.

    Example:
        WandbCallback(project="digits", mode="offline", tags=["baseline"])
    """

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        dir: str | os.PathLike[str] | None = None,
        mode: str | None = None,
        job_type: str | None = None,
        *,
        x_axis: str = "step",
        every: int | str | None = None,
        include: Patterns = None,
        exclude: Patterns = None,
        config: object = None,
        continue_run: str | bool | None = None,
        strict: bool = False,
        close_timeout: float = 60,
        **init_arguments: Any,
    ) -> None:
        named = {"project": project, "entity": entity, "name": name, "job_type": job_type}
        arguments = {key: checked_text(key, value) for key, value in named.items()}
        arguments["dir"] = None if dir is None else checked_folder("dir", lasting_path(dir))
        backend = WandbBackend(
            {**arguments, **init_arguments, "mode": mode}, checked_text("x_axis", x_axis) or "step"
        )
        super().__init__(
            backend,
            every=every,
            include=include,
            exclude=exclude,
            config=config,
            mode=mode,
            continue_run=continue_run,
            strict=strict,
            close_timeout=close_timeout,
        )
        backend.check_arguments(may_import=handle_of(self).mode != "disabled")

    @property
    def run(self) -> Any:
        """The `wandb.Run`, opened on demand. When disabled or off rank 0, a no-op object.

        Before any fit it is the run that the next fit writes. After one it is that fit's run.
        """
        handle, fit = handle_of(self), fit_of(self)
        if not (may_be_rank_zero() if fit is None else fit.rank == 0) or handle.mode == "disabled":
            return NoRun()
        worker = open_on_demand(handle)
        worker.wait_until_tried(time.monotonic() + handle.options.close_timeout)
        worker.context.reporter.raise_pending()
        return getattr(worker.writer, "wandb_run", None) or NoRun()
