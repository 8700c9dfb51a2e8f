"""A running call of one of the `Trainer`'s public methods, and where the `Trainer` is found."""

import threading
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from transformers import Trainer
from transformers.trainer_callback import CallbackHandler

from ..._utils.libraries import Private
from ..frames import callers, is_running, module_of, nearest_receiver, receiver_of, variables_of

TRAIN = ("train",)
EVALUATE = ("evaluate", "predict")
LOOPS = ("evaluation_loop", "prediction_loop")  # The second is gone in version 5.

_POSITIONS = {"resume_from_checkpoint": 0, "eval_dataset": 0, "metric_key_prefix": 2}
_POSITIONS_IN_A_LOOP = {"dataloader": 0, "metric_key_prefix": 4}


@dataclass(eq=False)
class WrappedCall:
    """One that goes through our wrapper, which sees how it ends.

    Attributes:
        sets_left: For `evaluate` of a dict, which calls itself for each set: those not yet begun.
        more_follows: Whether it is such a call for one set, and not for the last.
    """

    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    has_returned: bool = False
    has_raised: bool = False
    sets_left: int = 0
    more_follows: bool = False
    tells_its_end = True

    @property
    def is_running(self) -> bool:
        return not (self.has_returned or self.has_raised)

    def argument(self, name: str) -> Any:
        at = (_POSITIONS_IN_A_LOOP if self.name in LOOPS else _POSITIONS)[name]
        return self.args[at] if at < len(self.args) else self.kwargs.get(name)

    def read(self, declared: Private) -> Any:
        return self.argument(*declared.names)


@dataclass(frozen=True)
class MissedCall:
    """One that began before the methods were wrapped, or that passes them by through `super()`."""

    name: str
    frame: FrameType
    thread: threading.Thread = field(default_factory=threading.current_thread)
    has_returned = has_raised = more_follows = False  # As far as anybody knows.

    @property
    def is_running(self) -> bool:
        return is_running(self.frame, self.thread)

    @property
    def tells_its_end(self) -> bool:
        """The library's own methods end with a hook. A subclass's may not."""
        return self._is_the_librarys

    @property
    def _is_the_librarys(self) -> bool:
        return module_of(self.frame).startswith("transformers.")

    def read(self, declared: Private) -> Any:
        variables = variables_of(self.frame)
        return declared.read(variables) if self._is_the_librarys else variables.get(*declared.names)


TrainerCall = WrappedCall | MissedCall


def missed_call(trainer: Trainer, names: Container[str]) -> MissedCall | None:
    """The innermost running call of one of these methods."""
    named = (frame for frame in callers() if frame.f_code.co_name in names)
    frame = next((one for one in named if receiver_of(one) is trainer), None)
    return None if frame is None else MissedCall(frame.f_code.co_name, frame)


def calling_handler() -> CallbackHandler | None:
    return nearest_receiver(CallbackHandler)


def calling_trainer() -> Trainer | None:
    """None where a library has a loop of its own that uses only the `CallbackHandler`."""
    handler, trainer = calling_handler(), nearest_receiver(Trainer)
    return trainer if getattr(trainer, "callback_handler", ()) is handler else None
