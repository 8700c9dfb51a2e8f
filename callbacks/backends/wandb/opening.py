"""Gets a `wandb.Run`: the user's own, a new online one, or an offline one when that fails."""

import contextlib
import importlib
import netrc
import os
import socket
import sys
import threading
import time
import urllib.request
import weakref
from typing import Any
from urllib.parse import urlsplit

import wandb

from ..._utils import shutdown
from ..._utils.problems import describe, warn
from ...metrics.export.context import RunContext
from .arguments import SETTING_OF, settings_of
from .private import is_finished

_CONNECT_SECONDS = 4.0
_LONGEST_INIT = 30.0
_TRIES_TO_FREE_AN_ID = 20

_our_runs: weakref.WeakSet[Any] = weakref.WeakSet()
# `wandb.init` looks at the active run, so two callbacks must not call it at once.
_init_lock = threading.Lock()


def prompt_for_login(arguments: dict[str, Any]) -> None:
    """Asks on the caller's thread, so that `wandb.init` never asks on ours."""
    if wandb.run is None and _can_ask() and not _has_login(arguments):
        with contextlib.suppress(Exception):  # The run then goes offline, and says why.
            wandb.login(host=settings_of(arguments).get("base_url"), verify=False)


def users_run(context: RunContext, arguments: dict[str, Any]) -> Any:
    """The run that the user has opened, if this destination may write to it."""
    with _init_lock:  # Or the run that another fit is starting or ending would pass for the user's.
        run = wandb.run
        if run is None or run in _our_runs or is_finished(run):
            return None
    if arguments.get("reinit") not in (None, "default", "return_previous"):
        return None
    if context.mode == "offline" and not (run.offline or run.disabled):
        warn(
            "An online W&B run is open, but this WandbCallback is offline, so it writes an offline "
            "run of its own. Give both the same mode to share one run."
        )
        return None
    if overruled := _overruled(run, arguments):
        warn(
            "WandbCallback writes to the run that wandb.init() has opened, so it ignores "
            f"{', '.join(overruled)}. Pass these to wandb.init(), or finish that run first."
        )
    return run


def start_run(context: RunContext, arguments: dict[str, Any]) -> tuple[Any, str | None]:
    """Returns the run, and why it is offline if it was meant to be online."""
    with _init_lock:
        wandb.setup()
        shutdown.go_first()  # W&B has just registered its teardown, and ours must run before it.
        if context.mode != "online" or not _may_go_online(arguments):
            return _init(context, arguments, offline=True), None
        if (obstacle := _obstacle(arguments)) is not None:
            return _init(context, arguments, offline=True), obstacle
        try:
            return _init(context, arguments, offline=False), None
        except wandb.Error as error:
            obstacle = f"W&B did not start the run ({describe(error)})"
        return _init_after_failure(context, arguments), obstacle


def forget(run: Any) -> None:
    """Call it once `run` is finished, so that its id is free again."""
    _our_runs.discard(run)


def is_service_error(error: BaseException) -> bool:
    return type(error).__name__ in (
        "HandleAbandonedError",
        "MailboxClosedError",
        "AlreadyJoinedError",
    )


def abandon(run: Any) -> None:
    """Lets go of a run whose folder or service process has failed, so that it can be reopened."""
    forget(run)
    try:
        run.status()
    except Exception:  # The service is dead, and only a teardown starts a new one.
        with _init_lock:
            for step in (lambda: run.finish(exit_code=1), wandb.teardown):
                with contextlib.suppress(Exception, SystemExit):
                    step()
            if wandb.run is run:  # Or it would pass for a run of the user's.
                importlib.import_module("wandb.sdk.lib.module").unset_globals()
    else:
        with contextlib.suppress(Exception):
            run.finish(exit_code=1)
    time.sleep(1)  # A run's folder is named by the second in which it starts.


def _init_after_failure(context: RunContext, arguments: dict[str, Any]) -> Any:
    """A failed `wandb.init` leaves its id in use, and only a private call frees it."""
    run_id = _identity(context, arguments, offline=False).get("id") or _given_id(arguments)
    with contextlib.suppress(Exception):
        wandb.setup().assert_service().inform_finish(run_id=run_id)
    for _ in range(_TRIES_TO_FREE_AN_ID):
        with contextlib.suppress(Exception):
            return _init(context, arguments, offline=True)
        time.sleep(0.1)
    return _init(context, arguments, offline=True)


def _init(context: RunContext, arguments: dict[str, Any], offline: bool) -> Any:
    timeout = context.close_timeout
    defaults = {
        "quiet": True,
        # Both default to long or endless waits. Half the time is left for going offline instead.
        "init_timeout": min(max(timeout / 2, 5.0), _LONGEST_INIT),
        "finish_timeout": timeout * 0.8,
        "finish_timeout_raises": True,
    }
    settings = {key: v for key, v in defaults.items() if f"WANDB_{key.upper()}" not in os.environ}
    options = {
        **_identity(context, arguments, offline),
        "settings": settings | settings_of(arguments),
    }
    if offline:
        options["mode"] = "offline"
    if wandb.run is not None:
        options.setdefault("reinit", "create_new")
    run = wandb.init(**options)
    _our_runs.add(run)
    return run


def _identity(context: RunContext, arguments: dict[str, Any], offline: bool) -> dict[str, Any]:
    """The arguments, with our id and name wherever neither the user nor a sweep gave one."""
    run, options = context.run, dict(arguments)
    given, environment = settings_of(arguments), wandb.setup().settings
    reopens = run.backend_id is not None or context.first_step != 0
    if "name" in options or not (given.get("run_name") or environment.run_name):
        options["name"] = run.name
    if run.trial is not None and not (given.get("run_group") or environment.run_group):
        options.setdefault("group", run.trial.sweep)
    if run.backend_id is not None:  # These say how the run began, and would begin it again.
        options.pop("fork_from", None)
        options.pop("resume_from", None)
    if "resume_from" in options:
        return options
    finds_own_id = options.get("resume") in (True, "auto") and run.backend_id is None
    if not (_given_id(arguments) or finds_own_id):
        # Two callbacks in one fit have one identity, and W&B takes each id once.
        twins = sum(other.id.partition("-")[0] == run.id for other in _our_runs)
        options["id"] = run.backend_id or (f"{run.id}-{twins + 1}" if twins else run.id)
    # The server keeps rows by their offset, so each folder's sync must go on from the others'.
    if (reopens or offline) and "fork_from" not in options:
        options["resume"] = "allow" if run.backend_id else options.get("resume", "allow")
    return options


def _given_id(arguments: dict[str, Any]) -> Any:
    given = arguments.get("id") or settings_of(arguments).get("run_id")
    return given or wandb.setup().settings.run_id


def _may_go_online(arguments: dict[str, Any]) -> bool:
    """`wandb offline`, and the same answer at the login prompt, hold unless `mode` is given."""
    mode = (
        arguments.get("mode") or settings_of(arguments).get("mode") or wandb.setup().settings.mode
    )
    return mode not in ("offline", "dryrun", "disabled")


def _obstacle(arguments: dict[str, Any]) -> str | None:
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
            return None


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


def _overruled(run: Any, arguments: dict[str, Any]) -> list[str]:
    actual = {name: getattr(run.settings, setting) for name, setting in SETTING_OF.items()}
    actual |= {"dir": os.path.abspath(run.settings.root_dir), "mode": run.settings.mode}
    wanted = {**arguments, **({"tags": tuple(arguments["tags"])} if "tags" in arguments else {})}
    return [
        name if name == "settings" else f"{name}={value!r}"
        for name, value in wanted.items()
        if name != "reinit" and actual.get(name) != value
    ]
