"""Clears what the client uploads by itself: the command, git's remote and the console's output."""

import contextlib
import functools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import wandb

from ..._utils.secrets import (
    arguments_without_secrets,
    hidden_in,
    look_at_the_process,
    remember,
    without_secrets,
)
from .private import ARGUMENTS, CONSOLE

if TYPE_CHECKING:
    from wandb.sdk.wandb_run import Run

_LONGEST_HEAD = 200


def init_without_secrets(**options: Any) -> "Run":
    """`wandb.init`. No setting reaches these, so two members are replaced while it runs.

    `sys.argv` itself must stay, since another thread may be starting a process with it.
    """
    settings = options["settings"] = dict(options.get("settings", {}))
    remember(settings.get("api_key") or wandb.setup().settings.api_key or "")
    if "notes" in options:
        options["notes"] = without_secrets(options["notes"])
    remote = _git_remote(settings, options.get("dir"))
    if (shown := without_secrets(remote)) != remote:
        settings["git_remote_url"] = shown
    with contextlib.ExitStack() as replacements:
        if arguments_without_secrets(sys.argv) != sys.argv:
            if (arguments := ARGUMENTS.read(wandb.Settings)) is None:
                settings["x_disable_meta"] = True
            else:
                cleared = property(lambda own: arguments_without_secrets(arguments.fget(own)))
                replacements.enter_context(_replaced(wandb.Settings, ARGUMENTS.names[0], cleared))
        run_class = wandb.sdk.wandb_run.Run
        if (send := CONSOLE.read(run_class)) is None:
            settings["console"] = "off"
            return wandb.init(**options)
        (name,), console = CONSOLE.names, _cleared_console(send)
        replacements.enter_context(_replaced(run_class, name, console))
        run = wandb.init(**options)
        vars(run)[name] = functools.partial(console, run)
        return run


def _cleared_console(send: Callable[["Run", str, str], None]) -> Callable[["Run", str, str], None]:
    heads: dict[str, str] = {}  # `print("password:", x)` writes one line in several calls.
    variables = len(os.environ)

    def send_cleared(run: "Run", stream: str, text: str) -> None:
        nonlocal variables
        if variables != len(os.environ):  # A look at each write would slow a step that prints.
            variables = len(os.environ)
            look_at_the_process()
        head = heads.get(stream, "")
        line = hidden_in(head + text)
        heads[stream] = line[-_LONGEST_HEAD:].rpartition("\n")[2].rpartition("\r")[2]
        send(run, stream, line[len(head) :] if line.startswith(head) else hidden_in(text))

    return send_cleared


def _git_remote(settings: dict[str, Any], folder: str | None) -> str:
    """The client drops its password, but not a token in the place of the user's name."""
    own = wandb.setup().settings
    if given := settings.get("git_remote_url") or own.git_remote_url:
        return str(given)
    command = ["git", "config", "--get", f"remote.{settings.get('git_remote', own.git_remote)}.url"]
    for root in (settings.get("git_root") or own.git_root or folder, None):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(command, cwd=root, capture_output=True, timeout=5, check=True)
            return done.stdout.decode(errors="replace").strip()
    return ""


@contextlib.contextmanager
def _replaced(owner: type, name: str, member: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, member)
    try:
        yield
    finally:
        setattr(owner, name, original)
