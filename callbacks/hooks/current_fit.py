"""`log` and `log_config`, which reach the running loop from anywhere."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from .._utils.config import Config, flatten_config
from .._utils.uncompiled import uncompiled
from .loop import check_log_arguments


class RunningLoop(Protocol):
    depth: int
    beside: Sequence["RunningLoop"]

    def log(self, values: Mapping[str, Any], reduce: str, weight: Any) -> None: ...

    def log_config(self, config: Config) -> None: ...


# The innermost is last.
loops: list[RunningLoop] = []
# For a host that has no hook at the start of an evaluation.
before_log: list[Callable[[], None]] = []
_waiting_config: Config = {}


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
    for loop in _reached():
        loop.log(values, reduce, weight)


def log_config(config: object, /) -> None:
    """Adds hyperparameters to the running loop's run, or with no loop running to the next one.

    Args:
        config: A mapping, a dataclass or an `argparse.Namespace`. Nested ones flatten with `/`.
    """
    flat = flatten_config(config)
    for loop in _reached():
        loop.log_config(flat)
    if not loops:
        _waiting_config.update(flat)


def take_waiting_config() -> Config:
    config = dict(_waiting_config)
    _waiting_config.clear()
    return config


def _reached() -> Sequence[RunningLoop]:
    for innermost in loops[-1:]:  # A slice, since another thread may be ending the loop.
        return (*innermost.beside, innermost)
    return ()


if hasattr(os, "register_at_fork"):  # A data worker has no background threads to log through.
    os.register_at_fork(after_in_child=loops.clear)
    os.register_at_fork(after_in_child=before_log.clear)
