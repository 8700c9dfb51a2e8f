"""`log` and `log_config`, which reach the running fit from anywhere."""

import itertools
import os
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Protocol

from .._internals.uncompiled import uncompiled
from .._utils.config import Config, flatten_config
from .._utils.problems import Reporter
from .loop import check_log_arguments


class RunningFit(Protocol):
    thread: threading.Thread

    def record(self, values: Mapping[str, Any], reduce: str, weight: Any) -> None: ...

    def log_config(self, config: Config) -> None: ...


# The numbers of this context's fits, the innermost last. None where no fit has ever been set up.
# Numbers, so that a context does not keep a fit that another thread has ended.
_context: ContextVar[tuple[int, ...] | None] = ContextVar("callbacks_fits", default=None)
_next_number = itertools.count().__next__
# Each running fit, after the others that its values go to.
_running: dict[int, tuple[Any, ...]] = {}
# What each thread has given to `log_config` outside a fit, and the fit that it may have meant.
_waiting: dict[threading.Thread, tuple[Config, RunningFit | None]] = {}
_reporter = Reporter()
# For a host that has no hook at the start of an evaluation.
before_log: list[Callable[[], None]] = []


@uncompiled
def log(values: Mapping[str, Any], *, reduce: str = "mean", weight: Any = None) -> None:
    """Logs values to the running loop. With no loop running it does nothing.

    Args:
        values: Names, with numbers or tensors of one value. No tensor is read here.
        reduce: How several values of one key become one point, across micro-batches and windows:
            `"mean"`, `"sum"`, `"min"`, `"max"` or `"last"`.
        weight: The values' weight in a mean, as a number or a tensor. By default it is the
            batch's `batch_size`, where that is known.

    Example:
        callbacks.log({"tokens": mask.sum()}, reduce="sum")
    """
    check_log_arguments(values, reduce)
    for notice in before_log:
        notice()
    for fit in own_fits() or _another_threads_fits(values):
        fit.record(values, reduce, weight)


def log_config(config: object, /) -> None:
    """Adds hyperparameters to the running loop's run, or with no loop running to the next one.

    Args:
        config: A mapping, a dataclass or an `argparse.Namespace`. Nested ones flatten with `/`.
    """
    flat, thread = flatten_config(config), threading.current_thread()
    for fit in (fits := own_fits()):
        fit.log_config(flat)
    if not fits:  # This thread may yet begin a fit of its own, so another's gets it at its end.
        other = next(reversed(_another_threads_fits(None)), None)
        _waiting[thread] = ({**_waiting.get(thread, ({},))[0], **flat}, other)


def own_fits() -> tuple[Any, ...]:
    """The innermost of this context, or else of this thread: a notebook's cells share only that."""
    for number in reversed(_context.get() or ()):
        if fits := _running.get(number):
            return fits
    return next(reversed(fits_of_this_thread()), ()) if _running else ()


def fits_of_this_thread() -> list[tuple[Any, ...]]:
    thread = threading.current_thread()
    return [fits for fits in list(_running.values()) if fits[-1].thread is thread]


def expect_a_fit() -> None:
    """From now on, what this thread logs is not meant for another thread's fit."""
    _context.set(tuple(number for number in _context.get() or () if number in _running))


def add(*fits: RunningFit) -> None:
    """The last of `fits` begins."""
    expect_a_fit()
    _running[number := _next_number()] = fits
    _context.set((*(_context.get() or ()), number))
    fits[-1].log_config(take_waiting_config())


def remove(fit: RunningFit) -> None:
    main = threading.main_thread()
    for thread, (config, meant) in list(_waiting.items()):
        if meant is fit:
            _waiting[thread] = (config, None)
            # Otherwise both may be trials of a sweep, and that one has not begun its fit yet.
            if main in (thread, fit.thread) or not thread.is_alive():
                fit.log_config(_waiting.pop(thread)[0])
    for number in [number for number, fits in list(_running.items()) if fits[-1] is fit]:
        del _running[number]


def take_waiting_config() -> Config:
    """This thread's own, and what the main thread or one that has ended left for any run."""
    own, config = threading.current_thread(), {}
    for thread, (_, meant) in sorted(_waiting.items(), key=lambda entry: entry[0] is own):
        is_left = meant is None and (thread is threading.main_thread() or not thread.is_alive())
        if thread is own or is_left:
            config.update(_waiting.pop(thread, ({},))[0])
    return config


def _another_threads_fits(values: Mapping[str, Any] | None) -> tuple[Any, ...]:
    """A thread that the user starts reaches the only running fit, if there is just one."""
    running = list(_running.values())
    is_helper = _context.get() is None or threading.current_thread() is threading.main_thread()
    if not (running and is_helper):
        return ()
    if len({fits[-1].thread for fits in running}) == 1:
        return running[-1]
    for name in values or ():
        _reporter.report(
            name,
            f"{name!r} was not logged: several fits are running, and its thread belongs to none. "
            "Log through a callback's self.loop, or start the thread with "
            "contextvars.copy_context().run.",
        )
    return ()


if hasattr(os, "register_at_fork"):  # A data worker has no background threads to log through.
    os.register_at_fork(after_in_child=_running.clear)
    os.register_at_fork(after_in_child=before_log.clear)
