"""Stands in for a method of one object, for the length of a fit. No class is changed."""

import functools
from collections.abc import Callable
from typing import Any


class Tap(functools.partial):  # type: ignore[type-arg]
    """Calls `function(original, ...)` in place of `owner.name(...)`. Copies lack it."""

    _owner: Any
    _name: str
    _below: Any  # What the instance had under that name.

    @classmethod
    def on(cls, owner: Any, name: str, function: Callable[..., Any]) -> "Tap":
        tap = cls(function, original := getattr(owner, name))
        tap._owner, tap._name, tap._below = owner, name, vars(owner).get(name)
        functools.update_wrapper(tap, original, updated=())
        vars(owner)[name] = tap
        return tap

    def remove(self) -> None:
        """Whoever holds it, as a later tap does, now gets the original."""
        original, own = self.__wrapped__, vars(self._owner)  # type: ignore[attr-defined]
        self.__setstate__((original, (), {}, vars(self)))  # type: ignore[attr-defined]
        while isinstance(top := own.get(self._name), Tap) and not top.args:
            if top._below is None:
                del own[self._name]
            else:
                own[self._name] = top._below

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._owner, self._name)
