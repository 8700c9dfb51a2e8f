"""The way from a `LightningLogger` to the callbacks of the Fabric that it is in."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing.context
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..._utils import shutdown
from ..._utils.config import Config
from ..._utils.ranks import current_rank
from ..._utils.wrapping import wrap_method
from ...hooks.binding import fit_of
from ...hooks.callback import Callback
from ...hooks.fit import Fit
from ...hooks.hooks import Hooks
from ...hooks.runner import as_callbacks
from ...writers.script_run import ScriptRun, given_step
from ..afterwards import reopened
from ..lightning.relay import Relay

if TYPE_CHECKING:
    from lightning.fabric import Fabric

_LABEL = "Fabric's logger"


class FabricRelay(Relay):
    """Keys and steps are the script's. If it calls the hooks too, its values join their run.

    Attributes:
        script: The run of a script that calls no hooks. It begins with the first values, since
            Fabric may yet start other processes, and the script may yet call a hook.
    """

    def __init__(self, earlier: Relay, fabric: Fabric, callbacks: Sequence[Callback]) -> None:
        super().__init__()
        self.root, self.on_connect = earlier.root, earlier.on_connect
        self._host = self.script = ScriptRun(callbacks, _LABEL)
        # One of those that the script's run keeps comes first.
        self._fabric, self._callbacks = (
            fabric,
            as_callbacks([self.script.hooks.callbacks, callbacks]),
        )
        self._has_had_hooks = False
        self._promised, self._early = earlier.hand_over()
        self.log_config(earlier.known_values()[0])
        shutdown.close_at_exit(self._end_at_exit)
        if not isinstance(vars(fabric).get("log_dict"), functools.partial):
            wrap_method(fabric, "log_dict", functools.partial(_log_dict, fabric))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as in a spawned process, finds its own Fabric, and takes over the config."""
        if multiprocessing.context.get_spawning_popen() is not None:
            shutdown.forget(self._end_at_exit)
        state = {"root": self.root, "on_connect": self.on_connect, "_config": self._config}
        return Relay, (), state

    @property
    def is_in_a_fit(self) -> bool:
        return fit_of(self._callbacks[0]) is not None

    def log_metrics(self, metrics: Mapping[str, Any], step: Any) -> None:
        self.log(metrics, step)

    def log(self, values: Mapping[str, Any], step: Any) -> None:
        if self._has_a_fit_of_hooks():
            with self._fit_of_hooks() as fit:
                fit.log_row(self.script.typed(values), given_step(step, self._reporter))
        else:
            self._prepare_the_run()
            self.script.log(values, step)
            self._deliver_early(self.script.hooks)

    def log_config(self, config: Config) -> None:
        self._config |= config
        if config and self._has_a_fit_of_hooks():
            with self._fit_of_hooks() as fit:
                fit.log_config(config)
        else:
            self.script.log_config(config)

    def known_values(self) -> tuple[Config, Mapping[str, Any]]:
        return self._config, {}

    def note_end(self, has_failed: bool) -> None:
        self._end(RuntimeError("the logger was finalized as failed") if has_failed else None)

    def join(self, hooks: Hooks) -> None:
        """The script's own hook calls have begun a fit."""
        self._has_had_hooks = True
        if hooks.fit is not None:
            hooks.fit.log_config(self._config)
            self._deliver_early(hooks)

    def _has_a_fit_of_hooks(self) -> bool:
        fit = fit_of(self._callbacks[0])
        is_running = fit is not None and fit.host is not self.script.loop
        self._has_had_hooks |= is_running and fit.progress.training
        return is_running or self._has_had_hooks

    @contextlib.contextmanager
    def _fit_of_hooks(self) -> Iterator[Fit]:
        """After its end, its run is reopened."""
        first = self._callbacks[0]
        with contextlib.nullcontext() if fit_of(first) else reopened(self._callbacks, None):
            yield fit_of(first)

    def _prepare_the_run(self) -> None:
        if not self.script.has_begun:
            self.script.loop.run_name = self.take_run_name()
            self.on_connect()

    def _deliver_early(self, hooks: Hooks) -> None:
        """What the logger got before its Fabric was found."""
        while self._early:
            self._early.pop(0)(hooks)

    def _end(self, error: BaseException | None) -> None:
        if not self._has_a_fit_of_hooks() and (
            self.script.has_begun or self._config or self._early
        ):
            self._prepare_the_run()
            if self._early:
                self.script.fit_from(0)
                self._deliver_early(self.script.hooks)
            self.script.finish(error)

    def _end_at_exit(self, error: BaseException | None) -> None:
        """For a script that has logged no value, unless forked processes have run it."""
        if not self.script.has_begun and current_rank() == (0, self._fabric.world_size):
            self._end(error)


def relays_of(fabric: Fabric) -> list[FabricRelay]:
    relays = (vars(logger).get("relay") for logger in fabric.loggers)
    return [relay for relay in relays if isinstance(relay, FabricRelay)]


def connect_loggers(fabric: Fabric, callbacks: Sequence[Callback]) -> None:
    for logger in fabric.loggers:
        if type(relay := vars(logger).get("relay")) is Relay:
            logger.set_relay(FabricRelay(relay, fabric, callbacks))  # type: ignore[attr-defined]


def _log_dict(
    fabric: Fabric, original: Callable[..., None], metrics: Mapping[str, Any], step: Any = None
) -> None:
    """Fabric's own reads each tensor, which only another logger needs."""
    if len(relays_of(fabric)) < len(fabric.loggers):
        return original(metrics, step)
    for logger in fabric.loggers:
        logger.log_metrics(dict(metrics), step)
