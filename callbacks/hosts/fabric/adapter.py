"""Takes the calls of `fabric.call`, which names our own hooks. The loop is the user's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...hooks.callback import HOOKS, Callback
from ...hooks.saved_state import CHECKPOINT_KEY
from ...writers.script_run import ScriptRun
from ..call import Call
from ..lightning.private import LIGHTNING
from ..list_host import ListHost
from ..meshes import mesh_of_strategy
from .private import CALLBACKS
from .relay import connect_loggers, relays_of
from .set_up import model_and_optimizers, note_module

if TYPE_CHECKING:
    from lightning.fabric import Fabric

_ENDS = ("on_train_end", "on_failure")
_OF_TRAINING = tuple(name for name in HOOKS if name not in _ENDS and "eval" not in name)
_CHECKPOINT_HOOKS = ("on_save_checkpoint", "on_load_checkpoint")
_FOR_A_SCRIPT = (*_ENDS, "on_save_checkpoint")  # These also serve one that calls no other hook.


class FabricHost(ListHost):
    label = "Fabric"
    always_ends = False
    # As in any hand-written loop, a missing `on_train_begin` is made up for.
    may_begin = (*(name for name in HOOKS if name not in _ENDS), *_CHECKPOINT_HOOKS)

    def __init__(self, dispatcher: Fabric, callbacks: Sequence[Callback]) -> None:
        super().__init__(dispatcher, callbacks)
        LIGHTNING.check_version()
        self.mesh = mesh_of_strategy(dispatcher.strategy)
        self.model, self.optimizers = model_and_optimizers(dispatcher)

    @classmethod
    def callbacks_of(cls, dispatcher: Fabric) -> Sequence[Any]:
        return list(CALLBACKS.read(dispatcher, ()))

    @classmethod
    def receive(cls, call: Call) -> None:
        (callback, name, args, kwargs, _), fabric = call, call.dispatcher
        if name in ("on_after_setup", "on_logger_used"):
            connect_loggers(fabric, cls.ours_in(fabric) or [callback])
            if name == "on_after_setup":
                note_module(fabric, kwargs["module"])
        elif name in _FOR_A_SCRIPT and (script := _running_script(fabric)) is not None:
            if callback is script.hooks.callbacks[0]:
                _tell(script, name, *args, *kwargs.values())
        elif (host := cls.serving(callback, name, fabric)) is not None:
            host.take(name, *args, **kwargs)

    def take(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        begins = self.hooks.fit is None and name in _OF_TRAINING
        if begins and (script := _running_script(self.dispatcher)) is not None:
            self.hooks.retry(script.hooks, "the script has begun to call the hooks")
        if name in HOOKS and not hasattr(self, name):
            self.handle("forward", name, *args, **kwargs)
        else:
            self.handle(name, *args, **kwargs)
        if self.hooks.fit is None:
            self.hooks.close()
        for relay in relays_of(self.dispatcher) if begins else ():
            relay.join(self.hooks)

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


def _running_script(fabric: Fabric) -> ScriptRun | None:
    """The run that the script's calls of a logger have begun."""
    return next((r.script for r in relays_of(fabric) if r.script.hooks.fit is not None), None)


def _tell(script: ScriptRun, hook: str, argument: Any = None) -> None:
    if hook == "on_save_checkpoint":
        argument[CHECKPOINT_KEY] = script.hooks.state_dict()
    else:
        script.finish(argument if hook == "on_failure" else None)
