"""Says where a run is, and which of its folders have yet to be uploaded."""

from typing import TYPE_CHECKING, Any

import wandb

from ...metrics.progress import Location
from ..shared.paths import short_path
from . import client, run_folder
from .private import WANDB
from .sync import sync_command, sync_overwrites

if TYPE_CHECKING:
    from wandb.sdk.wandb_run import Run

_STILL_TRYING = (
    "{}. wandb {} holds the rest in memory and cannot stop trying, so this process waits for the "
    "server before it exits. From wandb 0.27 on, that wait has a limit"
)
_OTHER_COMMAND = (
    "This folder continues a run. With wandb {}, a plain sync would overwrite the run's earlier "
    "rows. Upload it with: {}"
)


def locate(run: "Run", notes: dict[str, Any], synced: bool) -> Location | None:
    """A run that was reopened offline has several folders. `notes` keeps those to upload."""
    if run.disabled:
        return None
    folder = run.settings.sync_dir
    files = run_folder.earlier_files(run.settings.sync_file)  # A killed one left no notes.
    offline = [str(path.parent) for path in files if run_folder.is_offline(path)]
    known = sorted({*notes.get("unsynced", ()), *offline} - {folder}, key=run_folder.start_of)
    earlier = list(filter(run_folder.awaits_its_sync, known))
    unsynced = notes["unsynced"] = earlier if synced else [*earlier, folder]
    command = sync_command(unsynced, notes.get("first_folder"))
    return Location("W&B", (synced and run.url) or short_path(folder), command)


def locate_while_finishing(run: "Run", notes: dict[str, Any]) -> Location | None:
    """Where the run is if `finish` never returns."""
    on_disk = locate(run, notes, synced=False)
    if run.offline or client.accepts(finish_timeout=1):
        return on_disk
    return Location("W&B", _STILL_TRYING.format(run.url, WANDB.version), None)


def correct_the_sync_advice(run: "Run", notes: dict[str, Any], command: str | None) -> None:
    """The command that W&B has just printed may put this folder's rows over earlier ones."""
    if run.offline and sync_overwrites() and run.settings.sync_dir != notes.get("first_folder"):
        wandb.termwarn(_OTHER_COMMAND.format(WANDB.version, command))
