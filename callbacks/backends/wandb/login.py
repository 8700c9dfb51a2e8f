"""Tells whether a run can go online: there is a login, and the server can be reached."""

import contextlib
import http.client
import socket
import sys
import time
import urllib.request
from typing import Any
from urllib.parse import SplitResult, urlsplit

import wandb

from ..._utils.problems import describe
from .arguments import settings_of
from .private import WANDB, log_in

_CONNECT_SECONDS = 4.0
_ANSWER_SECONDS = 15.0
_NO_LOGIN = "there is no W&B login (run `wandb login`, or set WANDB_API_KEY)"

# Why a prompt has just led to no login. The opening that follows must not ask again.
_failed_prompts: list[str] = []


def may_go_online(arguments: dict[str, Any]) -> bool:
    return mode_of(arguments) not in ("offline", "dryrun", "disabled")


def mode_of(arguments: dict[str, Any]) -> str:
    """`wandb offline`, and the same answer at the login prompt, hold unless `mode` is given."""
    given = arguments.get("mode") or settings_of(arguments).get("mode")
    return str(given or wandb.setup().settings.mode)


def prompt_for_login(arguments: dict[str, Any]) -> None:
    """Lets the client ask on the caller's thread, so that it never asks on ours."""
    _failed_prompts.clear()
    if wandb.run is None and _has_a_user() and may_go_online(arguments):
        mode = wandb.setup().settings.mode
        if (problem := _login_problem(arguments)) or wandb.setup().settings.mode != mode:
            _failed_prompts.append(problem or _NO_LOGIN)


def obstacle(arguments: dict[str, Any]) -> str | None:
    """Finds in seconds what `wandb.init` would wait long for, or ask the user about."""
    if problem := _failed_prompts.pop() if _failed_prompts else _login_problem(arguments):
        return problem
    settings = settings_of(arguments)
    if urllib.request.getproxies().keys() - {"no"} or any("prox" in name for name in settings):
        return None  # Only the client knows its way through a proxy.
    url = urlsplit(_base_url(arguments))
    address = (url.hostname, url.port or (443 if url.scheme == "https" else 80))
    deadline = time.monotonic() + _CONNECT_SECONDS
    while True:
        try:
            socket.create_connection(address, _CONNECT_SECONDS).close()
        except OSError as error:
            if time.monotonic() + 1 > deadline:
                return f"{url.hostname} cannot be reached ({describe(error)})"
            time.sleep(1)
        else:
            # Earlier clients wait for minutes on such a server, whatever their `init_timeout`.
            is_silent = WANDB.is_older_than("0.30") and _is_silent(url)
            return f"{url.hostname} does not answer" if is_silent else None


def _is_silent(url: SplitResult) -> bool:
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    with contextlib.closing(kind(url.hostname or "", url.port, timeout=_ANSWER_SECONDS)) as server:
        try:
            server.request("HEAD", "/")
            server.getresponse()
        except (OSError, http.client.HTTPException) as error:  # The client may know better.
            return isinstance(error, TimeoutError)
    return False


def _login_problem(arguments: dict[str, Any]) -> str | None:
    """The client decides, and needs no network for that."""
    given = settings_of(arguments)
    if given.get("api_key") or given.get("identity_token_file"):  # Only `wandb.init` gets these.
        return None
    try:
        log_in(given.get("base_url"))
    except wandb.errors.UsageError:
        return _NO_LOGIN
    except Exception as error:  # Such as a key of the wrong form, or the end of the user's input.
        return f"the W&B login failed ({describe(error)})"
    return None


def _base_url(arguments: dict[str, Any]) -> str:
    return str(settings_of(arguments).get("base_url") or wandb.setup().settings.base_url)


def _has_a_user() -> bool:
    if "ipykernel" in sys.modules:
        return True
    try:
        return sys.stdin.isatty()
    except (AttributeError, ValueError):
        return False
