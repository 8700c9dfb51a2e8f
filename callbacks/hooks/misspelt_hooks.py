"""Methods of a user's callback that look like hooks, and that nothing will call."""

from collections.abc import Iterator

from ..values.spelling import nearest
from .callback import HOOKS
from .training_loop import TrainingLoop

_PACKAGE = __name__.partition(".")[0]
# What other libraries call our hooks, where the spelling alone would mislead.
_THEIR_NAMES = {
    "on_step_end": "on_update",
    "on_batch_end": "on_train_batch_end",
    "on_validation_end": "on_eval_end",
    "on_test_end": "on_eval_end",
    "on_train_start": "on_train_begin",
    "on_epoch_start": "on_epoch_begin",
    "on_train_epoch_end": "on_epoch_end",
    "on_exception": "on_failure",
}


def misspelt_hooks(callback: object, host: TrainingLoop) -> Iterator[str]:
    kind = type(callback)
    # The package's own classes have a host's hooks too.
    users = (base for base in kind.__mro__ if base.__module__.partition(".")[0] != _PACKAGE)
    for name in sorted({name for base in users for name in vars(base)} - {*HOOKS}):
        if name.startswith("_") or not callable(getattr(kind, name, None)) or host.calls(name):
            continue
        if name.startswith("on") and (meant := _meant(name)):
            yield f"{kind.__name__}.{name} is never called in {host.label}. Did you mean {meant}?"


def _meant(name: str) -> str | None:
    return _THEIR_NAMES.get(name) or nearest(name, HOOKS, only_close=True)
