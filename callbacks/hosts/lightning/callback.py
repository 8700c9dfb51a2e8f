"""Our callbacks inside a real `lightning.Callback`, for tools that check the class."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import lightning.pytorch

from ...hooks.callback import Callback
from ...hooks.runner import as_callbacks

_Base = lightning.pytorch.Callback
if not TYPE_CHECKING and "pytorch_lightning" in sys.modules:
    # Each namespace refuses the other's callbacks.
    _Base = type("_Base", (_Base, sys.modules["pytorch_lightning"].Callback), {})


class LightningCallback(_Base):
    """Our callbacks as one real `lightning.Callback`, for LightningCLI and for type checkers.

    A `Trainer` takes ours without it, too.

    Args:
        callbacks: Our callbacks.

    Example:
        Trainer(callbacks=[LightningCallback([TensorBoardCallback(), StdoutCallback()])])
    """

    def __init__(self, callbacks: list[Callback] | Callback) -> None:
        self.fit_callbacks = as_callbacks(callbacks)


def _forwarding(name: str) -> Callable[..., None]:
    def hook(self: LightningCallback, *args: Any, **kwargs: Any) -> None:
        for member in self.fit_callbacks:
            if (theirs := getattr(member, name)) is not None:
                theirs(*args, **kwargs)

    return hook


for _name in vars(lightning.pytorch.Callback):
    if _name.startswith("on_") or _name in ("setup", "teardown"):
        setattr(LightningCallback, _name, _forwarding(_name))
