"""The base class of all callbacks."""

from typing import TYPE_CHECKING, Any

from ..hosts.standalone import LoneDriver
from ..pipeline.aggregation.observer import Watcher
from ..pipeline.export.handle import Outlet
from ..pipeline.progress import Progress
from . import gate
from .hooks import HOOKS, Driver
from .loop import Loop

Logs = dict[str, Any]


class Callback:
    """Override the hooks that you need. The subclass then works in every host.

    Logs hold bare keys, with numbers or detached tensors that are still on their device.
    A hook that nobody overrides costs nothing.

    Example:
        class StopAtStep(Callback):
            def on_update(self):
                if self.loop.step >= 1000:
                    self.loop.request_stop()
    """

    # Class attributes, so that a subclass need not call `super().__init__()`.
    _driver: Driver | None = None
    _outlet: Outlet | None = None
    _only_logs = False  # It then does no work while every destination is disabled.
    _works_alone = False  # It is of use in a list with no destination, too.
    _last_position = (0, 0)
    _restored_position: tuple[int, int] | None = None

    @property
    def loop(self) -> Loop:
        """The running loop. Outside one it has the last step and epoch, and no model."""
        return Loop(Progress(*self._last_position)) if self._driver is None else self._driver.loop

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """Before the fit."""

    def on_train_end(self, logs: Logs | None = None) -> None:
        """After a fit that raised no exception."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Before each epoch. `epoch` counts from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """After each epoch. `logs` holds the host's values for the whole epoch."""

    def on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """Before each micro-batch. `step` is its index in the epoch, from 0."""

    def on_gradients(self) -> None:
        """Before an update. The gradients are accumulated, unscaled and not yet clipped."""

    def on_update(self) -> None:
        """After each optimizer update, which `self.loop.step` already counts."""

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """After each micro-batch. `logs` holds `loss`, the metrics and `batch_size`."""

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        """Before an evaluation. `logs` may hold `steps`, `metrics`, `phase` and `name`."""

    def on_eval_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """After each evaluation batch."""

    def on_eval_end(self, logs: Logs | None = None) -> None:
        """After an evaluation. `logs` holds its results and the means of its batches' logs."""

    def on_failure(self, error: BaseException) -> None:
        """In place of `on_train_end`, when the fit ended in an exception."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint should carry: plain values and tensors."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Gets what `state_dict` returned, before a resumed fit begins."""

    @property
    def state_key(self) -> str:
        """Tells callbacks apart within one process, as Lightning asks. It is never saved."""
        return f"{type(self).__name__}@{id(self)}"

    _legacy_state_key = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _install_gates(cls)

    def __getstate__(self) -> dict[str, Any]:
        state = gate.without_shortcuts(vars(self))
        state.pop("_driver", None)
        if self._outlet is not None:
            state["_outlet"] = self._outlet.idle_copy()
        return state

    def _watcher(self, training: bool) -> Watcher | None:
        """Asked once for each fit or lone evaluation, before its first hook."""
        return None

    def _drive_alone(self) -> Driver:
        return LoneDriver(self)

    if not TYPE_CHECKING:  # Type checkers should still catch a misspelt attribute.

        def __getattr__(self, name):
            return gate.host_attribute(self, name)

        def __setattr__(self, name, value):
            if not gate.is_planted(name, value):
                super().__setattr__(name, value)


def _install_gates(cls: type[Callback]) -> None:
    for name in HOOKS:
        hook = getattr(cls, name)  # Not `vars(cls)`: a mixin's hooks need a gate too.
        if not gate.is_gate(hook):
            setattr(cls, name, gate.gated(hook, name, does_nothing=cls is Callback))


_install_gates(Callback)
