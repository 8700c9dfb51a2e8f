"""Takes the calls of `fabric.call`, which names our own hooks. The loop is the user's."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch.optim import Optimizer

from ...hooks.callback import HOOKS, Callback
from ...hooks.saved_state import CHECKPOINT_KEY
from ..call import Call
from ..frames import callers, receiver_of, variables_of
from ..lightning.private import LIGHTNING
from ..list_host import ListHost
from ..meshes import mesh_of_strategy
from .private import CALLBACKS

if TYPE_CHECKING:
    from lightning.fabric import Fabric

_CHECKPOINT_HOOKS = ("on_save_checkpoint", "on_load_checkpoint")
# The module that each Fabric has set up last, and then its optimizers.
_set_up: weakref.WeakKeyDictionary[Any, list[weakref.ref[Any]]] = weakref.WeakKeyDictionary()


class FabricHost(ListHost):
    label = "Fabric"
    always_ends = False
    # As in any hand-written loop, a missing `on_train_begin` is made up for.
    may_begin = (*(n for n in HOOKS if n not in ("on_train_end", "on_failure")), *_CHECKPOINT_HOOKS)

    def __init__(self, dispatcher: Fabric, callbacks: Sequence[Callback]) -> None:
        super().__init__(dispatcher, callbacks)
        LIGHTNING.check_version()
        self.mesh = mesh_of_strategy(dispatcher.strategy)
        module, *optimizers = [found() for found in _set_up.get(dispatcher, [lambda: None])]
        self.model = getattr(module, "module", None)
        self.optimizers = tuple(filter(None, optimizers))

    @classmethod
    def callbacks_of(cls, dispatcher: Fabric) -> Sequence[Any]:
        return list(CALLBACKS.read(dispatcher, ()))

    @classmethod
    def receive(cls, call: Call) -> None:
        (callback, name, args, kwargs, _), fabric = call, call.dispatcher
        if name == "on_after_setup":
            parts = (kwargs["module"], *_optimizers_at_hand(fabric))
            if len(parts) > 1 or len(_set_up.get(fabric, ())) < 2:  # Not a frozen teacher, say.
                _set_up[fabric] = list(map(weakref.ref, parts))
        elif (host := cls.serving(callback, name, fabric)) is not None:
            if name in HOOKS and not hasattr(host, name):
                host.handle("forward", name, *args, **kwargs)
            else:
                host.handle(name, *args, **kwargs)
            if host.hooks.fit is None:
                host.hooks.close()

    def ranks(self) -> tuple[int, int]:
        return self.dispatcher.global_rank, self.dispatcher.world_size

    def forward(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        getattr(self.hooks, name)(*args, **kwargs)

    def on_train_begin(
        self, logs: Any = None, *, step: int | None = None, **described: Any
    ) -> None:
        self.hooks.start_at(*self.hooks.resumed_position((step or 0, 0)))
        self.describe(**described)
        self.hooks.on_train_begin(logs)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.hooks.fit is None:  # Where the last fit ended.
            self.hooks.close()
            loop = self.hooks.callbacks[0].loop
            self.hooks.start_at(loop.step, loop.epoch)
        checkpoint[CHECKPOINT_KEY] = self.hooks.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if CHECKPOINT_KEY in checkpoint:
            self.hooks.load_state_dict(checkpoint[CHECKPOINT_KEY])


def _optimizers_at_hand(fabric: Fabric) -> list[Optimizer]:
    """Those that its `setup` is about to return. The hook is given only the module."""
    calls = (frame for frame in callers() if receiver_of(frame) is fabric)
    for value in (value for frame in calls for value in variables_of(frame).values()):
        if isinstance(value, list | tuple) and value and isinstance(value[0], Optimizer):
            return list(value)
    return []
