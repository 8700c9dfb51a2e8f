"""Takes the calls of `fabric.call`, which names our own hooks. The loop is the user's."""

import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any

from ..hooks.callback import Callback
from ..hooks.hooks import HOOKS
from ..hooks.saved_state import (
    CHECKPOINT_KEY,
    as_members,
    restore_state,
    saved_state,
    start_of_resumed_fit,
)
from .list_host import ListAdapter, host_variables, leader

# The module that each Fabric has set up last, and then its optimizers.
_set_up: weakref.WeakKeyDictionary[Any, list[weakref.ref[Any]]] = weakref.WeakKeyDictionary()


class Adapter(ListAdapter):
    label = "Fabric"
    always_ends = False
    # As in any hand-written loop, a missing `on_train_begin` is made up for.
    starts_evaluation = tuple(n for n in HOOKS if n not in ("on_train_end", "on_failure"))

    def __init__(self, dispatcher: Any, members: Sequence[Callback], trains: bool) -> None:
        super().__init__(dispatcher, members, trains)
        if not self.is_guest:
            module, *optimizers = [found() for found in _set_up.get(dispatcher, [lambda: None])]
            loop = self.driver.loop
            loop.model = getattr(module, "module", None)
            loop.optimizers = tuple(filter(None, optimizers))
            loop.rank, loop.world_size = dispatcher.global_rank, dispatcher.world_size

    @classmethod
    def members_of(cls, dispatcher: Any) -> list[Callback]:
        return as_members([c for c in dispatcher._callbacks if isinstance(c, Callback)])

    @classmethod
    def receive(
        cls,
        callback: Callback,
        name: str,
        caller: FrameType,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        # Fabric drops the keywords that the hook's own signature lacks, such as `updated`.
        fabric, kwargs = caller.f_locals["self"], caller.f_locals.get("kwargs", kwargs)
        if name == "on_after_setup":
            parts = (kwargs["module"], *host_variables("optimizers").get("optimizers", ()))
            if len(parts) > 1 or len(_set_up.get(fabric, ())) < 2:  # Not a frozen teacher, say.
                _set_up[fabric] = list(map(weakref.ref, parts))
        elif name in ("on_save_checkpoint", "on_load_checkpoint"):
            if leader(members := cls.members_of(fabric), name) is callback:
                (_save if name == "on_save_checkpoint" else _load)(members, *args, **kwargs)
        elif (adapter := cls.serving(callback, name, fabric)) is not None and name in HOOKS:
            if name == "on_train_begin":
                adapter.handle("begin", args, kwargs)
            else:
                adapter.handle("call", (name, *args), kwargs)

    def begin(
        self,
        logs: Any = None,
        *,
        model: Any = None,
        optimizer: Any = None,
        step: int | None = None,
        total_steps: int | None = None,
    ) -> None:
        driver = self.driver
        driver.start = start_of_resumed_fit(self.members, (step or 0, 0))
        driver.describe(model, optimizer, total_steps)
        driver.on_train_begin(logs)

    def call(self, name: str, *args: Any, **kwargs: Any) -> None:
        getattr(self.driver, name)(*args, **kwargs)
        if name == "on_eval_end":
            self.leave()


def _save(members: Sequence[Callback], checkpoint: dict[str, Any]) -> None:
    loop = members[0].loop
    checkpoint[CHECKPOINT_KEY] = saved_state(members, loop.step, loop.epoch)


def _load(members: Sequence[Callback], checkpoint: dict[str, Any]) -> None:
    if CHECKPOINT_KEY in checkpoint:
        restore_state(members, checkpoint[CHECKPOINT_KEY])
