"""The keywords and the life cycle that all destinations share."""

import inspect
import math
import numbers
from collections.abc import Iterable
from types import TracebackType
from typing import Any, NoReturn, TypedDict, TypeVar

from .._utils.arguments import checked_flag
from .._utils.config import flatten_config
from .._utils.modes import effective_mode
from .._utils.shutdown import failure_in
from ..hooks.binding import bind_backend, binding_of, fit_of
from ..hooks.callback import Callback
from ..hooks.current_fit import take_waiting_config
from ..metrics.export.backend import Backend
from ..metrics.export.handle import BackendHandle, Settings
from ..metrics.triggers import Trigger
from ..values.keys import KeyFilter, with_their_keys

Patterns = str | Iterable[str] | None
_Self = TypeVar("_Self", bound="Destination")


class Options(TypedDict, total=False):
    """The keywords of every destination, for type checkers."""

    every: int | str | None
    include: Patterns
    exclude: Patterns
    config: object
    mode: str | None
    continue_run: str | bool | None
    strict: bool
    close_timeout: float


class Destination(Callback):
    """A callback that writes a run somewhere.

    `with destination:` holds one run open across a fit, a test and your own uploads.

    Args:
        backend: What writes the run. The built-in destinations make their own.
        every: The window: a number of steps, or a duration such as `"30s"`. Its point reduces all
            its steps, and a mean has `min/<key>` and `max/<key>` beside it.
        include: Glob patterns. Only keys that match one are written.
        exclude: Glob patterns. Keys that match one are not written.
        config: Hyperparameters: a mapping, a dataclass or an `argparse.Namespace`.
        mode: `"online"`, `"offline"` or `"disabled"`. The most restrictive of this and
            `CALLBACKS_MODE` wins.
        continue_run: False always starts a new run. A name continues that run from any
            checkpoint, and wins over `name`.
        strict: Raise `LoggingError` in the training thread, in place of each warning.
        close_timeout: The most seconds that the end of a fit waits for delivery.
    """

    def __init__(
        self,
        backend: Backend,
        *,
        every: int | str | None = None,
        include: Patterns = None,
        exclude: Patterns = None,
        config: object = None,
        mode: str | None = None,
        continue_run: str | bool | None = None,
        strict: bool = False,
        close_timeout: float = 60,
        **unknown: NoReturn,
    ) -> None:
        super().__init__()
        if unknown:
            raise TypeError(_no_such_argument(type(self), next(iter(unknown))))
        if every is not None:
            Trigger.parse(every)
        effective_mode(mode, backend.mode())
        _check_continue_run(continue_run)
        _check_close_timeout(close_timeout)
        checked_flag("strict", strict)
        flat_config = {} if config is None else flatten_config(config)
        keys = KeyFilter(
            None if include is None else with_their_keys("include", include),
            None if exclude is None else with_their_keys("exclude", exclude),
        )
        settings = Settings(
            every, keys, flat_config, mode, continue_run, strict, float(close_timeout)
        )
        bind_backend(self, BackendHandle(backend, settings))

    def state_dict(self) -> dict[str, Any]:
        return handle_of(self).state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        handle_of(self).load_state_dict(state_dict)

    def __enter__(self: _Self) -> _Self:
        handle_of(self).keep_open()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        handle, fit, failure = handle_of(self), fit_of(self), failure_in(error)
        if not handle.stop_keeping_open():
            return
        if fit is None:
            if handle.worker is not None:
                handle.worker.put_config(take_waiting_config())
            handle.close(failure)
        elif failure is not None and not (fit.host.always_ends and fit.host.is_alive()):
            fit.abandon(failure)
        # Otherwise a fit is still running, and its end finishes the run.


def handle_of(destination: Destination) -> BackendHandle:
    handle = binding_of(destination).backend
    if handle is None:
        name = type(destination).__name__
        raise TypeError(f"{name} has no backend. Call super().__init__() in its __init__.")
    return handle


def _no_such_argument(kind: type[Destination], name: str) -> str:
    _, *own = inspect.signature(kind.__init__).parameters.values()
    names = [p.name for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    known = ", ".join(dict.fromkeys([*names, *Options.__annotations__]))
    return f"{kind.__name__} takes no argument {name!r}. It takes {known}."


def _check_continue_run(value: object) -> None:
    if not (value is None or value is False or (isinstance(value, str) and value.strip())):
        raise ValueError(
            f"continue_run={value!r} is not a run's name. Pass a name, False to always start a "
            "new run, or None to continue the run whenever training resumes."
        )


def _check_close_timeout(seconds: Any) -> None:
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real):
        raise TypeError(f"close_timeout={seconds!r} is not a number of seconds, such as 60.")
    if not 0 < float(seconds) < math.inf:
        raise ValueError(f"close_timeout={seconds!r} must be above zero and finite, such as 60.")
