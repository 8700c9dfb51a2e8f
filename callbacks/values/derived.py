"""A typed value that can only be made once some tensors have been read."""

from collections.abc import Callable
from typing import Any

from .arrays import Snapshot, as_array, detached
from .value import Arrays, Finish, Note, Value


class Derived(Value):
    """In the background, `make` gets the arrays by name, and returns a value of the kind `of`."""

    def __init__(self, of: type[Value], make: Callable[..., Value], **arrays: Any) -> None:
        self.kind = of.kind  # type: ignore[misc]
        self._make = make
        self._arrays = {name: detached(data) for name, data in arrays.items()}

    def capture(self) -> tuple[dict[str, Any], Finish]:
        make = self._make

        def finish(arrays: Arrays, note: Note) -> Value:
            if (value := make(**arrays)).is_normal:
                return value
            given, normal_form = value.capture()
            return normal_form({name: Snapshot(data).wait() for name, data in given.items()}, note)

        return {name: as_array(data) for name, data in self._arrays.items()}, finish

    def describe(self) -> str:
        return self.kind
