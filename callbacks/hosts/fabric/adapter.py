"""Takes the calls of `fabric.call`, which names our own hooks. The loop is the user's."""

import weakref
from collections.abc import Sequence
from typing import Any

from ..._utils.frames import host_variables, variables_of
from ...hooks.callback import HOOKS, Callback
from ...hooks.saved_state import CHECKPOINT_KEY
from ..call import Call
from ..lightning.private import fabric_callbacks
from ..list_host import ListHost

_CHECKPOINT_HOOKS = ("on_save_checkpoint", "on_load_checkpoint")
# The module that each Fabric has set up last, and then its optimizers.
_set_up: weakref.WeakKeyDictionary[Any, list[weakref.ref[Any]]] = weakref.WeakKeyDictionary()


class FabricHost(ListHost):
    label = "Fabric"
    always_ends = False
    # As in any hand-written loop, a missing `on_train_begin` is made up for.
    may_begin = (*(n for n in HOOKS if n not in ("on_train_end", "on_failure")), *_CHECKPOINT_HOOKS)

    def __init__(self, dispatcher: Any, callbacks: Sequence[Callback]) -> None:
        super().__init__(dispatcher, callbacks)
        module, *optimizers = [found() for found in _set_up.get(dispatcher, [lambda: None])]
        self.model = getattr(module, "module", None)
        self.optimizers = tuple(filter(None, optimizers))

    @classmethod
    def callbacks_of(cls, dispatcher: Any) -> Sequence[Any]:
        return fabric_callbacks(dispatcher)

    @classmethod
    def receive(cls, call: Call) -> None:
        callback, name, args, kwargs, caller = call
        # Fabric drops the keywords that the hook's own signature lacks, such as `updated`.
        variables = variables_of(caller)
        fabric, kwargs = variables["self"], variables.get("kwargs", kwargs)
        if name == "on_after_setup":
            parts = (kwargs["module"], *host_variables("optimizers").get("optimizers", ()))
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
