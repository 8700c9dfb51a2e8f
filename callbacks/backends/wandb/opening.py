"""Gets a `wandb.Run`: the user's own, a new online one, or an offline one when that fails."""

import contextlib
import functools
import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import wandb

from ..._utils.problems import Reporter, describe, is_permanent, warn
from ...metrics.export.context import RunContext
from . import client, login
from .arguments import SETTING_OF, settings_of
from .given_ids import HAS_OWN_ID, given_id, take_given_id, without_given_id
from .private import is_finished
from .sync import resumes_offline

if TYPE_CHECKING:
    from wandb.sdk.wandb_run import Run

_LONGEST_INIT = 30.0
_TRIES_TO_FREE_AN_ID = 20

_our_runs: weakref.WeakSet["Run"] = weakref.WeakSet()
# `wandb.init` looks at the active run, so two callbacks must not call it at once.
_init_lock = threading.Lock()
_modes = Reporter()  # Once a run, since an opening that fails is tried again.


def users_run(context: RunContext, arguments: dict[str, Any]) -> "Run | None":
    """The run that the user has opened, if this destination may write to it."""
    with _init_lock:  # Or the run that another fit is starting or ending would pass for the user's.
        run = wandb.run
        if run is None or run in _our_runs or is_finished(run):
            return None
    if arguments.get("reinit") not in (None, "default", "return_previous"):
        return None
    if context.mode == "offline" and not (run.offline or run.disabled):
        _modes.report(
            context.run.id,
            "An online W&B run is open, but this WandbCallback is offline, so it writes an offline "
            "run of its own. Give both the same mode to share one run.",
        )
        return None
    if run.sweep_id and not take_given_id(context, arguments):
        return None
    if overruled := _overruled(run, arguments):
        warn(
            "WandbCallback writes to the run that wandb.init() has opened, so it ignores "
            f"{', '.join(overruled)}. Pass these to wandb.init(), or finish that run first."
        )
    return run


def start_run(context: RunContext, arguments: dict[str, Any]) -> tuple["Run", str | None]:
    """Returns the run, and why it is offline if it was meant to be online."""
    with _init_lock, contextlib.ExitStack() as stack:
        client.start_service()
        if not take_given_id(context, arguments):
            arguments = stack.enter_context(without_given_id(arguments))
        if context.mode != "online" or not login.may_go_online(arguments):
            return _init(context, arguments, offline=True), None
        if (obstacle := login.obstacle(arguments)) is not None:
            return _init(context, arguments, offline=True), obstacle
        try:
            return _init(context, arguments, offline=False), None
        except wandb.Error as error:
            obstacle = f"W&B did not start the run ({describe(error)})"
        run_id = _identity(context, arguments, offline=False).get("id") or given_id(arguments)
        return _after_failure(run_id, lambda: _init(context, arguments, offline=True)), obstacle


def start_scripts_run(arguments: dict[str, Any], timeout: float) -> tuple["Run", str | None]:
    """A script's own `wandb.init(**arguments)`. Only an outage or a missing login is handled."""
    options = {"reinit": None, **arguments}
    client.start_service()
    if not login.may_go_online(arguments):
        return _start(options, timeout, offline=True), None
    if (obstacle := login.obstacle(arguments)) is not None:
        return _start(options, timeout, offline=True), obstacle
    if not (given_id(arguments) or arguments.keys() & {"resume", "resume_from"}):
        options["id"] = secrets.token_hex(4)  # So that it can be freed after a failure.
    try:
        return _start(options, timeout, offline=False), None
    except wandb.errors.CommError as error:
        obstacle = f"W&B did not start the run ({describe(error)})"
    retry = functools.partial(_start, options, timeout, offline=True)
    return _after_failure(given_id(options), retry), obstacle


def is_new(context: RunContext, arguments: dict[str, Any]) -> bool:
    """Whether the server is sure to have no rows of the run that is about to start."""
    may_go_on = arguments.keys() & {"resume", "resume_from", "fork_from"}
    is_given = given_id(arguments) and not context.run.notes.get(HAS_OWN_ID)
    return context.run.backend_id is None and not (may_go_on or is_given)


def forget(run: "Run") -> None:
    """Call it once `run` is finished, so that its id is free again."""
    _our_runs.discard(run)


def is_service_error(error: BaseException) -> bool:
    """The client means its users to see only a `wandb.Error`. Others come from its connection."""
    is_wandbs = type(error).__module__.startswith("wandb.")
    return is_wandbs and not (isinstance(error, wandb.Error) or is_permanent(error))


def is_service_fault(error: BaseException) -> bool:
    """For a script's own call, whose other errors, such as a missing file, are the script's."""
    return isinstance(error, ConnectionError) or is_service_error(error)


def abandon(run: "Run") -> None:
    """Lets go of a run whose folder or service process has failed, so that it can be reopened."""
    forget(run)
    try:
        run.status()
    except Exception:  # The service is dead, and only a teardown starts a new one.
        with _init_lock:
            with contextlib.suppress(Exception, SystemExit):
                run.finish(exit_code=1)
            with contextlib.suppress(Exception, SystemExit):
                wandb.teardown()
            if wandb.run is run:  # Or it would pass for a run of the user's.
                wandb.run = None
    else:
        with contextlib.suppress(Exception):
            run.finish(exit_code=1)
    time.sleep(1)  # A run's folder is named by the second in which it starts.


def _after_failure(run_id: str, start_offline: Callable[[], "Run"]) -> "Run":
    with contextlib.suppress(Exception, SystemExit):
        client.release(run_id, may_restart=wandb.run is None and not _our_runs)
    for _ in range(_TRIES_TO_FREE_AN_ID):
        with contextlib.suppress(Exception):
            return start_offline()
        time.sleep(0.1)
    return start_offline()


def _init(context: RunContext, arguments: dict[str, Any], offline: bool) -> "Run":
    options = _identity(context, arguments, offline)
    run = _start(options, context.close_timeout, offline, quiet=True)
    _our_runs.add(run)
    return run


def _start(options: dict[str, Any], timeout: float, offline: bool, **defaults: Any) -> "Run":
    """Each run that the package starts, for a callback or for a script, starts here."""
    defaults |= {
        # Both default to long or endless waits. Half the time is left for going offline instead.
        "init_timeout": min(max(timeout / 2, 5.0), _LONGEST_INIT),
        "finish_timeout": timeout * 0.8,
        "finish_timeout_raises": True,
    }
    if offline and client.tables_need_a_server():
        defaults["allow_offline_artifacts"] = False
    settings = {
        key: value
        for key, value in defaults.items()
        if f"WANDB_{key.upper()}" not in os.environ and client.accepts(**{key: value})
    }
    options = {**options, "settings": settings | settings_of(options)}
    if offline:
        options["mode"] = "offline"
    return client.init(**options)


def _identity(context: RunContext, arguments: dict[str, Any], offline: bool) -> dict[str, Any]:
    """The arguments, with our id and name wherever neither the user nor a sweep gave one."""
    run, options = context.run, dict(arguments)
    given, environment = settings_of(arguments), wandb.setup().settings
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
    if not (given_id(arguments) or finds_own_id):
        # Two callbacks in one fit have one identity, and W&B takes each id once.
        twins = sum(other.id.partition("-")[0] == run.id for other in _our_runs)
        options["id"] = run.backend_id or (f"{run.id}-{twins + 1}" if twins else run.id)
    # The server keeps rows by their offset, so each folder's sync must go on from the others'.
    if (resumes_offline() if offline else _reopens(context)) and "fork_from" not in options:
        options["resume"] = "allow" if run.backend_id else options.get("resume", "allow")
    return options


def _reopens(context: RunContext) -> bool:
    return context.run.backend_id is not None or context.first_step != 0


def _overruled(run: "Run", arguments: dict[str, Any]) -> list[str]:
    actual = {name: getattr(run.settings, setting) for name, setting in SETTING_OF.items()}
    actual |= {"dir": os.path.abspath(run.settings.root_dir), "mode": run.settings.mode}
    wanted = {**arguments, **({"tags": tuple(arguments["tags"])} if "tags" in arguments else {})}
    return [
        name if name == "settings" else f"{name}={value!r}"
        for name, value in wanted.items()
        if name != "reinit" and actual.get(name) != value
    ]
