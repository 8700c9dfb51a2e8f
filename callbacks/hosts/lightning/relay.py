"""The way from a `LightningLogger` to the callbacks of the trainer that it is in."""

from __future__ import annotations

import contextlib
import copy
import functools
import multiprocessing.context
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ..._utils import shutdown
from ..._utils.config import Config
from ..._utils.problems import Reporter
from ..._utils.tensors.scalars import flattened, is_tensor
from ...backends.tensorboard.callback import TensorBoardCallback
from ...backends.wandb.backend import NoRun
from ...backends.wandb.callback import WandbCallback
from ...backends.wandb.objects import from_wandb
from ...hooks.binding import binding_of
from ...hooks.hooks import Hooks
from ...runs.run import Run
from ...values.keys import Scope, curve_key
from ...values.kinds import as_typed
from ...values.native import Native, TensorBoardEvents, WandbObject
from ..afterwards import reopened
from ..batches import batch_size_of
from .first_values import FIRST_UPDATE, FirstValues
from .given_steps import GivenSteps
from .logger_calls import LoggerCalls
from .private import RUNNING_HOOK

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

MAX_HELD = 10_000
_SOURCE = "the logger"
_DESTINATION_OF = {TensorBoardEvents.kind: TensorBoardCallback, WandbObject.kind: WandbCallback}
_NO_CALLBACKS = (
    "Values logged through LightningLogger are not written: it only passes them to callbacks such "
    "as TensorBoardCallback, and the Trainer has none. Pass both, as in "
    "Trainer(callbacks=callbacks.standard(), logger=LightningLogger())."
)
_SPAWNED = (
    "Values logged through LightningLogger after a fit in spawned processes are not written, "
    'because the run belongs to those processes. Use strategy="ddp", or log from a hook such as '
    "on_fit_end."
)

_Work = Callable[[Hooks], None]


class Relay:
    """Holds what comes before the run is open, and reopens the run for what comes after the fit.

    Attributes:
        root: The `default_root_dir` of its trainer, once that is known.
        on_connect: Is called at the start of each of that trainer's calls.
    """

    def __init__(self) -> None:
        self.root: str | None = None
        self.on_connect: Callable[[], None] = lambda: None
        self._host: Any = None
        self._is_connected = False
        self._held: list[_Work] = []
        self._steps, self._first = GivenSteps(), FirstValues(self._write_row)
        self._calls: LoggerCalls | None = None
        self._config: Config = {}
        self._promised: Run | None = None  # The next run, whose id someone has asked for.
        self._awaits_next_fit = self._is_spawned_away = self._has_failed = False
        self._lacks_callbacks = self._has_started = False
        self._reporter = Reporter()

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes over what is held."""
        shutdown.forget(self._deliver_at_exit)
        state: dict[str, Any] = {
            "root": self.root,
            "_held": self._held,
            "on_connect": self.on_connect,
        }
        if multiprocessing.context.get_spawning_popen() is not None:
            state["_promised"], self._promised = self._promised, None
            self._held, self._is_spawned_away = [], True
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        Relay.__init__(self)
        vars(self).update(state)

    @contextlib.contextmanager
    def connected(self, host: Any) -> Iterator[None]:
        outer = self._host if self._is_connected else None  # It may evaluate inside its fit.
        self._host, self._is_connected, self._awaits_next_fit = host, True, False
        self._has_started = False
        self.root = self.root or host.trainer.default_root_dir
        self.on_connect()
        trainer, outer_calls = host.trainer, self._calls
        if not (outer and outer.trainer is trainer):
            self._calls = LoggerCalls(
                trainer, self.log, lambda: not all(map(_has_relay, trainer.loggers))
            )
        try:
            yield
        finally:
            if self._calls is not None and self._calls is not outer_calls:
                self._calls.close()
            self._calls = outer_calls
            self._host, self._is_connected = outer or host, outer is not None
            self.deliver()

    @property
    def is_in_a_fit(self) -> bool:
        return self._is_connected and self._host.hooks.fit is not None

    @property
    def trainer(self) -> Trainer | None:
        """The one that is running."""
        return self._host.trainer if self._is_connected else None

    @property
    def awaits_start(self) -> bool:
        return not (self._is_connected and self._has_started)

    def _check_connected(self) -> None:
        if self._host is None and not self._has_failed:
            self._reporter.report("no callbacks", _NO_CALLBACKS)

    def note_start(self) -> None:
        """A trainer has called its callbacks' `setup`, and so ours if it has any."""
        self._has_started, self._lacks_callbacks = True, not self._is_connected
        if self._lacks_callbacks:
            self._reporter.report("no callbacks", _NO_CALLBACKS)

    def note_no_callbacks(self, warning: str) -> None:
        self._has_started = self._lacks_callbacks = True
        self._reporter.report("no callbacks", warning)

    def note_end(self, has_failed: bool) -> None:
        """A trainer may fail before it has called any callback, as in `prepare_data`."""
        self._has_failed, self._lacks_callbacks = has_failed, False
        self._check_connected()

    def log_metrics(self, metrics: Mapping[str, Any], step: Any) -> None:
        if not (self._lacks_callbacks or (self._calls and self._calls.are_lightnings(metrics))):
            self.log(metrics, step)

    def log(self, values: Mapping[str, Any], step: Any) -> None:
        given = {name: from_wandb(value) for name, value in flattened(values)}
        scope, step = self._scope(), self._steps.checked(step, given)
        trainer, in_batch = self._host and self._host.trainer, self._is_in_batch()
        is_training = in_batch and trainer.training
        for name, value in given.items():
            key = curve_key(name, scope)
            at = None if step is None else self._steps.own_step(key, step, trainer, is_training)
            if is_training and step == 0 and at is None:
                size = batch_size_of(self._host.current_batch())
                self._first.add(key, _copy_of(value), 1 if size is None else size)
                continue
            if key in self._first.waiting:
                self._first.place(key, in_the_update=at is None)
            is_in_batch = in_batch and at is None and as_typed(value) is None
            value = value if self._is_ready() else _copy_of(value)
            if is_in_batch:
                self._send(functools.partial(_add_to_batch, name, value))
            else:
                self._write_row(key, value, at)

    def place_first_values(self, is_over: bool = False) -> None:
        """Those whose keys did not come again in the second update, if there was one."""
        if self._first.waiting:
            has_had_second = self._host.hooks.progress.step > FIRST_UPDATE
            for key in list(self._first.waiting) if has_had_second or is_over else ():
                self._first.place(key, in_the_update=not has_had_second)

    def log_config(self, config: Config) -> None:
        # A setting that changes after a fit is the next fit's, as in a loop over folds.
        has_changed = any(self._config.get(name, value) != value for name, value in config.items())
        self._awaits_next_fit |= has_changed and not self._is_connected
        self._config |= config
        self._send(functools.partial(_add_config, config))

    def run(self) -> Run:
        """With the id that W&B knows it by. Before any, it is the next one."""
        callbacks = () if self._host is None else self._host.hooks.callbacks
        ordered = sorted(callbacks, key=lambda one: not isinstance(one, WandbCallback))
        handles = filter(None, (binding_of(callback).backend for callback in ordered))
        is_known = self.is_in_a_fit or not self._is_connected
        if run := next((h.last_run for h in handles if is_known and h.last_run), None):
            return run
        self._promised = self._promised or Run.new()
        return self._promised

    @property
    def has_a_loop(self) -> bool:
        return self._host is not None or self._has_started

    def hand_over(self) -> tuple[Run | None, list[_Work]]:
        """The run that it has promised and what it holds, for a relay that takes its place."""
        shutdown.forget(self._deliver_at_exit)
        held, self._held = self._held, []
        return self._promised, held

    def take_run_name(self) -> str | None:
        promised, self._promised = self._promised, None
        return None if promised is None else promised.name

    def known_values(self) -> tuple[Config, Mapping[str, Any]]:
        """The hyperparameters so far, and the trainer's latest metrics."""
        if self._host is None:
            return self._config, {}
        run = {} if self._promised else self.run().config
        return {**run, **self._config}, self._host.trainer.callback_metrics

    def call_wandb(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """A call from before the run is open is made later, and so has no result."""
        if self._host is not None and (self._is_ready() or not self._is_connected):
            return _call_wandb(method, args, kwargs, self._host.hooks)
        self._send(functools.partial(_call_wandb, method, args, kwargs))
        return NoRun()

    def wandb_run(self) -> Any:
        return None if self._host is None else _wandb_run(self._host.hooks)

    def deliver(self) -> None:
        if not self._held or self._host is None or self._awaits_next_fit:
            return
        if self._is_connected and not self._is_ready():
            return
        held, self._held, host = self._held, [], self._host
        shutdown.forget(self._deliver_at_exit)
        running = contextlib.nullcontext(host.hooks)
        with running if self._is_connected else reopened(host.hooks.callbacks, host.model) as hooks:
            for work in held:
                work(hooks)

    def _write_row(self, key: str, value: Any, step: int | None) -> None:
        self._send(functools.partial(_add_row, key, value, step))

    def _send(self, work: _Work) -> None:
        if self._is_ready():
            return work(self._host.hooks)
        if self._is_spawned_away:
            return self._reporter.report("spawned", _SPAWNED)
        if len(self._held) >= MAX_HELD:
            return self._reporter.report(
                "held",
                f"LightningLogger holds only {MAX_HELD:,} values until its run is open, and drops "
                "the rest. Log them after the fit has begun.",
            )
        self._held.append(work)
        shutdown.close_at_exit(self._deliver_at_exit)
        self.deliver()

    def _is_ready(self) -> bool:
        """A callback before ours in the list may log at the start of a batch."""
        return self.is_in_a_fit and (self._host.in_batch or self._hook() != "on_train_batch_start")

    def _hook(self) -> str:
        return RUNNING_HOOK.read(self._host.trainer.lightning_module) or ""

    def _is_in_batch(self) -> bool:
        if not self.is_in_a_fit:
            return False
        hook = self._hook()
        return self._host.in_batch or hook.endswith(("_step", "_batch_start", "_batch_end"))

    def _scope(self) -> Scope:
        if not self._is_connected:
            return Scope()
        trainer, fit = self._host.trainer, self._host.hooks.fit
        if fit is not None and fit.evaluations.stack:
            return fit.evaluations.stack[-1].scope  # type: ignore[no-any-return]
        if trainer.sanity_checking:
            return Scope("eval", "sanity_check")
        return Scope("test" if trainer.testing else "eval" if trainer.validating else "train")

    def _deliver_at_exit(self, error: BaseException | None) -> None:
        if self._held and error is None:
            self._check_connected()
            self._awaits_next_fit = False
            self.deliver()


def relays_of(trainer: Trainer) -> list[Relay]:
    return [vars(logger)["relay"] for logger in trainer.loggers if _has_relay(logger)]


def _has_relay(logger: object) -> bool:
    return isinstance(vars(logger).get("relay"), Relay)


def _copy_of(value: Any) -> Any:
    if isinstance(value, Native):
        return value
    return value.detach().clone() if is_tensor(value) else copy.deepcopy(value)


def _add_to_batch(name: str, value: Any, hooks: Hooks) -> None:
    hooks.report({name: value}, _SOURCE)


def _add_row(key: str, value: Any, step: int | None, hooks: Hooks) -> None:
    if (fit := hooks.fit) is None:
        return
    needed = _DESTINATION_OF.get(value.kind) if isinstance(value, Native) else None
    if needed is not None and not any(isinstance(one, needed) for one in hooks.callbacks):
        fit.warn_once(
            ("value", key),
            f"{key!r} was not logged: only {value.kind} can show it. Add a {needed.__name__}.",
        )
    fit.log_row({key: value}, step)


def _add_config(config: Config, hooks: Hooks) -> None:
    if hooks.fit is not None:
        hooks.fit.log_config(config)


def _wandb_run(hooks: Hooks) -> Any:
    return next((one.run for one in hooks.callbacks if isinstance(one, WandbCallback)), None)


def _call_wandb(method: str, args: Any, kwargs: Any, hooks: Hooks) -> Any:
    if (run := _wandb_run(hooks)) is not None:
        return getattr(run, method)(*args, **kwargs)
    reporter = hooks.fit.reporter if hooks.fit is not None else Reporter()
    reporter.report(method, f"W&B's {method}() was called, and does nothing. Add a WandbCallback.")
    return NoRun()
