"""All that the package keeps on a callback, under one reserved attribute."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from ..metrics.export.handle import BackendHandle

RESERVED = "__fit_callbacks__"


class Binding:
    """Only its methods change it.

    Attributes:
        backend: A destination's options and runs.
        attached: The `Hooks` that serve it: its fit's first, and then those of evaluations inside.
        shortcuts: What a host gets at once when it asks for these hooks.
        last_position: The step and the epoch at which its last fit ended.
        saved_position: Those of the state that was loaded for its next fit.
    """

    def __init__(self, backend: BackendHandle | None = None) -> None:
        self.backend = backend
        self.attached: tuple[Any, ...] = ()
        self.shortcuts: Mapping[str, Callable[..., Any] | None] = {}
        self.last_position = (0, 0)
        self.saved_position: tuple[int, int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy is in no fit."""
        return {**vars(self), "backend": copy.copy(self.backend), "attached": (), "shortcuts": {}}

    def attach(self, hooks: Any) -> None:
        if hooks not in self.attached:
            self.attached = (*self.attached, hooks)

    def begin_fit(self, hooks: Any, training: bool) -> None:
        """A fit outlasts hosts that died before they could begin one."""
        others = () if training else (other for other in self.attached if other is not hooks)
        self.attached = (hooks, *others)
        self.saved_position = None if training else self.saved_position

    def detach(self, hooks: Any, position: tuple[int, int] | None) -> None:
        if self.attached[:1] == (hooks,):
            self.shortcuts, self.last_position = {}, position or self.last_position
        self.attached = tuple(other for other in self.attached if other is not hooks)

    def set_shortcuts(self, shortcuts: Mapping[str, Callable[..., Any] | None]) -> None:
        self.shortcuts = shortcuts

    def set_saved_position(self, step: int, epoch: int) -> None:
        self.saved_position = (step, epoch)


def binding_of(callback: object) -> Binding:
    """Made at first use, so that a subclass need not call `super().__init__()`."""
    try:
        return callback.__dict__[RESERVED]  # type: ignore[no-any-return]
    except KeyError:
        return vars(callback).setdefault(RESERVED, Binding())  # type: ignore[no-any-return]


def fit_of(callback: object) -> Any:
    """The `Fit` that it is in, or None."""
    for hooks in binding_of(callback).attached:
        if hooks.fit is not None:
            return hooks.fit
    return None


def bind_backend(callback: object, backend: BackendHandle) -> None:
    vars(callback)[RESERVED] = Binding(backend)
