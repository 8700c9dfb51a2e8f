"""The base class of all callbacks."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import gate
from .binding import RESERVED, binding_of
from .loop import Loop, idle_loop

HOOKS = (
    *("on_train_begin", "on_train_end", "on_epoch_begin", "on_epoch_end"),
    *("on_train_batch_begin", "on_train_batch_end", "on_gradients", "on_update"),
    *("on_eval_begin", "on_eval_batch_end", "on_eval_end", "on_failure"),
)

Logs = dict[str, Any]
_Value = TypeVar("_Value")


class _Default(Generic[_Value]):
    """A property that gives way to an attribute of the user's, since any name is theirs."""

    def __init__(self, get: Callable[[Any], _Value]) -> None:
        self._get, self.__doc__ = get, get.__doc__

    def __get__(self, callback: Any, owner: type | None = None) -> _Value:
        return self if callback is None else self._get(callback)  # type: ignore[return-value]


class _Shortcut:
    """A hook of the base class, in whose place a host may have set a shortcut for its fit."""

    def __init__(self, name: str, hook: Any = None) -> None:
        self._name, self._hook = name, hook

    def __get__(self, callback: Any, owner: type) -> Any:
        try:
            return callback.__dict__[RESERVED].shortcuts[self._name]
        except (KeyError, AttributeError):
            pass
        if self._hook is not None:
            return self._hook.__get__(callback, owner)
        # A host's own hook: a later base class may have it, or else `__getattr__` answers.
        if callback is None:
            return getattr(super(Callback, owner), self._name, None)
        return getattr(super(Callback, callback), self._name)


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

    @_Default
    def loop(self) -> Loop:
        """The running loop. Outside one it has the last step and epoch, and no model."""
        binding = binding_of(self)
        return binding.attached[0].loop if binding.attached else idle_loop(*binding.last_position)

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

    @_Default
    def state_key(self) -> str:
        """Tells callbacks apart within one process, for a host that asks. It is never saved."""
        return f"{type(self).__name__}@{id(self)}"

    _legacy_state_key = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """For a loop whose callbacks are functions."""
        raise TypeError(
            f"{type(self).__name__} was called as a function, but not by a training loop that it "
            "supports. Put it into the loop's own list of callbacks, or call its hooks through a "
            "CallbackList."
        )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in HOOKS:
            hook = getattr(cls, name)  # Not `vars(cls)`: a mixin's hooks need a gate too.
            if not gate.is_gate(hook):
                setattr(cls, name, gate.gated(hook, name, does_nothing=False))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), RESERVED: copy.copy(binding_of(self))}

    if not TYPE_CHECKING:  # Type checkers should still catch a misspelt attribute.

        def __getattr__(self, name):
            return gate.door.attribute(self, name)

        def __setattr__(self, name, value):
            if gate.door.may_assign(name):
                super().__setattr__(name, value)

        @property
        def __class__(self):
            """`isinstance` asks for it when the real type does not match."""
            return gate.door.apparent_class(self)

        @__class__.setter
        def __class__(self, kind):
            vars(object)["__class__"].__set__(self, kind)


def allow_shortcut(name: str) -> None:
    """`__getattr__` would take several times as long, for each callback at each batch."""
    if name not in vars(Callback):
        setattr(Callback, name, _Shortcut(name))


for _name in HOOKS:
    setattr(Callback, _name, _Shortcut(_name, gate.gated(getattr(Callback, _name), _name, True)))
Callback.__call__ = gate.gated(Callback.__call__, "__call__", True)  # type: ignore[method-assign]
