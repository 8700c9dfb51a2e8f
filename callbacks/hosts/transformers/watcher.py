"""Tells the hosts of what no hook announces: an evaluation's start, its batches, and exceptions.

An evaluation may come at any time, so these wrappers stay on the `Trainer`. They do nothing but
count calls while it has none of our callbacks.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from transformers import Trainer

from ..._utils.tensors.scalars import is_tensor
from ..._utils.wrapping import WrappedMethod, wrap_method
from ...hooks.binding import RESERVED
from ..batches import batch_size_of
from .calls import EVALUATE, LOOPS, TRAIN, TrainerCall, WrappedCall, missed_call


class CallListener(Protocol):
    def enter_loop(self, watcher: "TrainerWatcher", loop: TrainerCall) -> None: ...

    def leave_call(self, call: WrappedCall, error: BaseException | None) -> None: ...

    def is_open(self) -> bool: ...


# Gives the host of the callbacks in a Trainer's list, and makes one if none is running.
HostFinder = Callable[[Trainer], CallListener | None]


class TrainerWatcher:
    """There is one for each `Trainer`, and a copy of the `Trainer` gets its own.

    Attributes:
        is_predicting: Whether `prediction_step` is running.
        batch_size, batch_loss: Those of the evaluation's last batch, where they are known.
    """

    def __init__(self, trainer: Trainer, find_host: HostFinder) -> None:
        self.trainer, self._find_host = trainer, find_host
        self.is_predicting = self._in_hook = False
        self.batch_size: Any = None
        self.batch_loss: Any = None
        self._hosts: list[CallListener] = []
        self._calls: list[WrappedCall] = []
        vars(trainer)[RESERVED] = self
        for name in (*TRAIN, *EVALUATE, *LOOPS):
            if hasattr(trainer, name):
                wrap_method(trainer, name, functools.partial(self._run, name))
        wrap_method(trainer, "prediction_step", self._predict)
        wrap_method(trainer, "__reduce_ex__", self._reduce)

    @classmethod
    def of(cls, trainer: Trainer, find_host: HostFinder) -> "TrainerWatcher":
        return vars(trainer).get(RESERVED) or cls(trainer, find_host)

    def add(self, host: CallListener) -> None:
        """Until it has closed."""
        self._hosts = [*(one for one in self._hosts if one is not host and one.is_open()), host]

    def running_train(self) -> TrainerCall | None:
        seen = (call for call in reversed(self._calls) if call.name in TRAIN)
        return next(seen, None) or missed_call(self.trainer, TRAIN)

    def running_evaluate(self) -> TrainerCall | None:
        """The call of `evaluate` or `predict` that runs the innermost loop."""
        last = next((call for call in reversed(self._calls) if call.name not in LOOPS), None)
        return last if last and last.name in EVALUATE else missed_call(self.trainer, EVALUATE)

    def running_loop(self) -> TrainerCall | None:
        if any(call.name in LOOPS for call in self._calls):
            return last if (last := self._calls[-1]).name in LOOPS else None
        return missed_call(self.trainer, LOOPS)

    def _run(self, name: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = WrappedCall(name, args, kwargs)
        if name == "evaluate":
            self._count_sets(call)
        interrupted = self.is_predicting, self.batch_size, self.batch_loss
        self.is_predicting, self.batch_size, self.batch_loss = False, None, None
        self._calls.append(call)
        try:
            if name in LOOPS:
                self._announce(call)
            with contextlib.nullcontext() if name in TRAIN else self._noting_hooks():
                result = method(*args, **kwargs)
        except BaseException as error:
            self._leave(call, error)
            raise
        else:
            self._leave(call, None)
            return result
        finally:
            self.is_predicting, self.batch_size, self.batch_loss = interrupted

    @contextlib.contextmanager
    def _noting_hooks(self) -> Iterator[None]:
        """For one evaluation, which may itself run inside a hook."""
        wrapped = wrap_method(self.trainer.callback_handler, "call_event", self._call_hooks)
        outer, self._in_hook = self._in_hook, False
        try:
            yield
        finally:
            self._in_hook = outer
            wrapped.remove()

    def _call_hooks(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        outer, self._in_hook = self._in_hook, True
        try:
            return method(*args, **kwargs)
        finally:
            self._in_hook = outer

    def _count_sets(self, call: WrappedCall) -> None:
        if self._calls and (outer := self._calls[-1]).sets_left:
            outer.sets_left -= 1
            call.more_follows = outer.sets_left > 0 or outer.more_follows
        if (sets := call.argument("eval_dataset")) is None:
            sets = getattr(self.trainer, "eval_dataset", None)
        call.sets_left = len(sets) if isinstance(sets, dict) else 0

    def _announce(self, loop: TrainerCall) -> None:
        hosts = [host for host in self._hosts if host.is_open()]
        if (listed := self._find_host(self.trainer)) is not None and listed not in hosts:
            hosts.append(listed)
        self._hosts = hosts
        for host in hosts:
            host.enter_loop(self, loop)

    def _leave(self, call: WrappedCall, error: BaseException | None) -> None:
        self._calls.remove(call)
        call.has_returned, call.has_raised = error is None, error is not None
        for host in self._hosts:
            if host.is_open():
                host.leave_call(call, error)
        self._hosts = [host for host in self._hosts if host.is_open()]

    def _predict(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._in_hook:  # A callback's own batch is none of the evaluation's.
            return method(*args, **kwargs)
        if (loop := self.running_loop()) is not None and not isinstance(loop, WrappedCall):
            self._announce(loop)
        size = batch_size_of(batch_in(args, kwargs))
        self.is_predicting = True
        try:
            result = method(*args, **kwargs)
        finally:
            self.is_predicting = False
        loss: Any = result[0] if isinstance(result, tuple | list) and result else None
        self.batch_size, self.batch_loss = size, loss.detach() if is_tensor(loss) else None
        return result

    def _reduce(self, method: Callable[[int], tuple[Any, ...]], protocol: int) -> tuple[Any, ...]:
        """Without this, a shallow copy would run the methods of the original."""
        make, arguments, *rest = method(protocol)
        if rest and isinstance(rest[0], dict):
            rest[0] = _without_wrappers(rest[0])
        return _watched_copy, (make, arguments, self._find_host), *rest


def batch_in(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Among the arguments of `training_step` or `prediction_step`."""
    return args[1] if len(args) > 1 else kwargs.get("inputs")


def _without_wrappers(attributes: Mapping[str, Any]) -> dict[str, Any]:
    plain = {}
    for name, attribute in attributes.items():
        value = attribute
        while isinstance(value, WrappedMethod):
            value = value.below
        if name != RESERVED and (value is attribute or value is not None):
            plain[name] = value
    return plain


def _watched_copy(
    make: Callable[..., Trainer], arguments: tuple[Any, ...], find_host: HostFinder
) -> Trainer:
    return TrainerWatcher.of(make(*arguments), find_host).trainer
