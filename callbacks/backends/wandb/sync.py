"""The command that uploads the folders of one run, each going on from the rows of the others."""

import os
import shlex

from ..shared.paths import short_path
from .private import WANDB


def resumes_offline() -> bool:
    """Whether an offline run takes `resume`. If not, each folder's `_step` starts again at 0."""
    return not WANDB.is_older_than("0.31")


def sync_overwrites() -> bool:
    """Whether a plain `wandb sync` puts a folder's rows over those that the server has."""
    return WANDB.is_older_than("0.28.1")


def sync_command(folders: list[str], first_folder: str | None) -> str | None:
    """`first_folder` is the one that the run began in, if that is known."""
    later = [folder for folder in folders if folder != first_folder and sync_overwrites()]
    plain = [folder for folder in folders if folder not in later]
    commands = (plain and _command(plain), later and _command(later, "--append"))
    return " && ".join(command for command in commands if command) or None


def _command(folders: list[str], *options: str) -> str:
    if not all("offline-" in os.path.basename(folder) for folder in folders):
        options += ("--include-online",)
    return shlex.join(["wandb", "sync", *options, *map(short_path, folders)])
