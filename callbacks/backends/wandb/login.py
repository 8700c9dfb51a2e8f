"""Tells whether a run can go online: there is a login, and the server can be reached."""

import contextlib
import http.client
import netrc
import os
import socket
import sys
import time
import urllib.request
from typing import Any
from urllib.parse import SplitResult, urlsplit

import wandb

from ..._utils.problems import describe
from .arguments import settings_of
from .private import WANDB

_CONNECT_SECONDS = 4.0
_ANSWER_SECONDS = 15.0


def prompt_for_login(arguments: dict[str, Any]) -> None:
    """Asks on the caller's thread, so that `wandb.init` never asks on ours."""
    if wandb.run is None and _can_ask() and not _has_login(arguments):
        with contextlib.suppress(Exception):  # The run then goes offline, and says why.
            wandb.login(host=settings_of(arguments).get("base_url"), verify=False)


def obstacle(arguments: dict[str, Any]) -> str | None:
    """Finds in seconds what `wandb.init` would wait long for, or ask the user about."""
    if not _has_login(arguments):
        return "there is no W&B login (run `wandb login`, or set WANDB_API_KEY)"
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


def _has_login(arguments: dict[str, Any]) -> bool:
    """Looks where W&B does. Its own check would wait for the network."""
    given, settings = settings_of(arguments), wandb.setup().settings
    if any(
        given.get(name) or getattr(settings, name) for name in ("api_key", "identity_token_file")
    ):
        return True
    if os.environ.get("WANDB_API_KEY"):
        return True
    url = urlsplit(_base_url(arguments))
    for path in (os.environ.get("NETRC"), "~/.netrc", "~/_netrc"):
        try:
            logins = netrc.netrc(os.path.expanduser(path or ""))
        except (OSError, ValueError, netrc.NetrcParseError):
            continue
        if logins.authenticators(url.netloc) or logins.authenticators(url.hostname or ""):
            return True
    return False


def _base_url(arguments: dict[str, Any]) -> str:
    return str(settings_of(arguments).get("base_url") or wandb.setup().settings.base_url)


def _can_ask() -> bool:
    if "ipykernel" in sys.modules:
        return True
    try:
        return sys.stdin.isatty() and sys.stderr.isatty()
    except (AttributeError, ValueError):
        return False
