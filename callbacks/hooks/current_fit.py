"""`log` and `log_config`, which reach the running fit from anywhere."""

import itertools
import threading
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from .._utils.config import Config, flatten_config
from .._utils.problems import Reporter
from .._utils.tensors.uncompiled import uncompiled
from .._utils.threads import current_task_or_thread, has_ended, reset_after_fork
from .loop import check_log_arguments


class RunningFit(Protocol):
    def record(self, values: Mapping[str, Any], reduce: str, weight: Any) -> None: ...

    def log_config(self, config: Config) -> None: ...


class _Entry(NamedTuple):
    fits: tuple[Any, ...]  # A running fit, after the others that its values go to.
    owner: Any  # The task or the thread that began it.
    earlier_threads: set[threading.Thread]  # It cannot have started these.
    reporter: Reporter


# The numbers of this context's fits, the innermost last. None where no fit has ever been set up.
# Numbers, so that a context does not keep a fit that another thread has ended.
_context: ContextVar[tuple[int, ...] | None] = ContextVar("callbacks_fits", default=None)
_is_setting_up = ContextVar("callbacks_is_setting_up", default=False)
_next_number = itertools.count().__next__
_running: dict[int, _Entry] = {}
# What each task or thread has given to `log_config` outside a fit, and the fit that it may mean.
_waiting: dict[Any, tuple[Config, _Entry | None]] = {}


@uncompiled
def log(values: Mapping[str, Any], *, reduce: str = "mean", weight: Any = None) -> None:
    """Logs values to the running loop. With no loop running it does nothing.

    Args:
        values: Names, with numbers or tensors of one value. It waits for no device.
        reduce: How several values of one key become one point, across micro-batches and windows:
            `"mean"`, `"sum"`, `"min"`, `"max"` or `"last"`.
        weight: The values' weight in a mean, as a number or a tensor. By default it is the
            batch's `batch_size`, where that is known.

    Example:
        callbacks.log({"tokens": mask.sum()}, reduce="sum")
    """
    check_log_arguments(values, reduce)
    for fit in own_fits() or _anothers_fits(values):
        fit.record(values, reduce, weight)


def log_config(config: object, /) -> None:
    """Adds hyperparameters to the running loop's run, or with no loop running to the next one.

    Args:
        config: A mapping, a dataclass or an `argparse.Namespace`. Nested ones flatten with `/`.
    """
    flat, owner = flatten_config(config), current_task_or_thread()
    for fit in (fits := own_fits()):
        fit.log_config(flat)
    if not fits:  # This caller may yet begin a fit of its own, so another's gets it at its end.
        _waiting[owner] = ({**_waiting.get(owner, ({},))[0], **flat}, _only_running())


def own_fits() -> tuple[Any, ...]:
    """The innermost of this context, or else of this caller, as in a notebook's cells."""
    for number in reversed(_context.get() or ()):
        if entry := _running.get(number):
            return entry.fits
    return next(reversed(fits_of_this_caller()), ()) if _running else ()


def fits_of_this_caller() -> list[tuple[Any, ...]]:
    """Those that this thread began, but for any that another of its tasks is running."""
    owner, thread = current_task_or_thread(), threading.current_thread()
    return [
        entry.fits
        for entry in list(_running.values())
        if entry.fits[-1].thread is thread
        and (entry.owner in (owner, thread) or has_ended(entry.owner))
    ]


def set_up_a_fit(is_setting_up: bool) -> None:
    """Meanwhile, what this context logs is not meant for another's fit."""
    _is_setting_up.set(is_setting_up)


def add(*fits: RunningFit) -> None:
    """The last of `fits` begins."""
    entry = _Entry(fits, current_task_or_thread(), set(threading.enumerate()), Reporter())
    _running[number := _next_number()] = entry
    _context.set((*filter(_running.__contains__, _context.get() or ()), number))
    fits[-1].log_config(take_waiting_config())


def remove(fit: RunningFit) -> None:
    for owner, (config, meant) in list(_waiting.items()):
        if meant is not None and meant.fits[-1] is fit:
            _waiting[owner] = (config, None)
            is_new_thread = (
                isinstance(owner, threading.Thread) and owner not in meant.earlier_threads
            )
            # Otherwise both may be trials of a sweep, and that one has not begun its fit yet.
            if is_new_thread or has_ended(owner) or threading.main_thread() in (owner, meant.owner):
                fit.log_config(_waiting.pop(owner)[0])
    for number in [n for n, entry in list(_running.items()) if entry.fits[-1] is fit]:
        del _running[number]


def take_waiting_config() -> Config:
    """This caller's own, and what the main thread or a caller that has ended left for any run."""
    own, config = current_task_or_thread(), {}
    for owner, (_, meant) in sorted(_waiting.items(), key=lambda entry: entry[0] is own):
        is_left = meant is None and (owner is threading.main_thread() or has_ended(owner))
        if owner is own or is_left:
            config.update(_waiting.pop(owner, ({},))[0])
    return config


def _only_running() -> _Entry | None:
    """A thread that the user starts reaches the only running fit, if there is just one."""
    running = list(_running.values())
    if _is_setting_up.get() or len({entry.owner for entry in running}) != 1:
        return None
    # A worker that has run a fit, beside another that runs one, is between two trials of a sweep.
    has_main = threading.main_thread() in (current_task_or_thread(), running[-1].owner)
    return running[-1] if has_main or _context.get() is None else None


def _anothers_fits(values: Mapping[str, Any]) -> tuple[Any, ...]:
    if not (running := list(_running.values())):
        return ()
    if (entry := _only_running()) is not None:
        return entry.fits
    for name in values if _context.get() is None and not _is_setting_up.get() else ():
        running[0].reporter.report(
            name,
            f"{name!r} was not logged: several training loops are running, and the thread that "
            "logged it belongs to none of them. Log with self.loop.log() in a callback, or start "
            "the thread with contextvars.copy_context().run.",
        )
    return ()


reset_after_fork(_running.clear)  # A data worker has no background threads to log through.
