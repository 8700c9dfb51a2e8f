"""Starts runs alike on each supported version of the `wandb` client."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import wandb

from ..._utils import shutdown
from ..._utils.retrying import RefusedError
from ..._utils.threads import reset_after_fork
from .own_uploads import init_without_secrets
from .private import WANDB, exit_handler_remover, free_id

if TYPE_CHECKING:
    from wandb.sdk.wandb_run import Run

_SPARES_A_FORKED_CHILD = "0.28.1"  # From this version on, its exit handler does.

_remove_exit_handler: Callable[[], None] | None = None


def accepts(**settings: Any) -> bool:
    try:
        wandb.Settings(**settings)
    except ValueError:
        return False
    return True


def takes_several_runs() -> bool:
    return accepts(reinit="create_new")


def tables_need_a_server() -> bool:
    """Whether an offline run waits for one at each table, with `allow_offline_artifacts`."""
    return WANDB.is_older_than("0.19.5")


def prepare_for_media() -> None:
    """W&B imports pandas at its first table or image, which would stop a step for a while."""
    wandb.Table(data=[])


def check_tables(run: "Run", row: dict[str, Any]) -> None:
    """Only a run that the user has opened can have that setting."""
    would_wait = tables_need_a_server() and run.offline and run.settings.allow_offline_artifacts
    # A chart holds its table.
    if would_wait and any(isinstance(getattr(v, "table", v), wandb.Table) for v in row.values()):
        raise RefusedError(
            f"wandb {WANDB.version} would wait for a server to log a table offline. Pass "
            "settings={'allow_offline_artifacts': False} to wandb.init(), or upgrade wandb"
        )


def start_service() -> None:
    global _remove_exit_handler

    wandb.setup()
    shutdown.go_first()  # W&B has just registered its teardown, and ours must run before it.
    if WANDB.is_older_than(_SPARES_A_FORKED_CHILD):
        _remove_exit_handler = exit_handler_remover()


def init(**options: Any) -> "Run":
    """Starts a run beside the active one, if there is one and `reinit` does not say otherwise."""
    if wandb.run is None or "reinit" in options:
        return init_without_secrets(**options)
    if not takes_several_runs():
        raise RefusedError(
            f"wandb {WANDB.version} holds one run at a time, and another is open. Finish that "
            "run first, or run: pip install 'wandb>=0.19.10'"
        )
    return init_without_secrets(**options, reinit="create_new")


def release(run_id: str, may_restart: bool) -> None:
    """After a failed `wandb.init`, which leaves its id in use. A restart ends all other runs."""
    # Several earlier services never answer again for an id that was freed.
    must_restart = WANDB.is_older_than("0.31.2")
    is_free = not (must_restart and may_restart) and free_id(run_id)
    if may_restart and not is_free:
        wandb.teardown()
        start_service()


def _leave_the_service_to_the_parent() -> None:
    if _remove_exit_handler is not None:
        _remove_exit_handler()


reset_after_fork(_leave_the_service_to_the_parent)
