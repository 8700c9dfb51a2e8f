"""Wraps a method of one object, for the length of a fit. No class is changed."""

import functools
from collections.abc import Callable
from typing import Any


class WrappedMethod(functools.partial):  # type: ignore[type-arg]
    """Stands in the instance's `__dict__`. A copy of the instance gets the plain method."""

    _owner: object
    _name: str
    below: Any  # What the instance had under that name.

    @classmethod
    def install(cls, owner: object, name: str, wrapper: Callable[..., Any]) -> "WrappedMethod":
        """From now on, `owner.name(...)` calls `wrapper(original, ...)`."""
        method = cls(wrapper, original := getattr(owner, name))
        method._owner, method._name, method.below = owner, name, vars(owner).get(name)
        functools.update_wrapper(method, original, updated=())
        vars(owner)[name] = method
        return method

    def remove(self) -> None:
        """Whoever holds it, as a later wrapper does, now gets the original."""
        original, own = self.__wrapped__, vars(self._owner)  # type: ignore[attr-defined]
        self.__setstate__((original, (), {}, vars(self)))  # type: ignore[attr-defined]
        while isinstance(top := own.get(self._name), WrappedMethod) and not top.args:
            if top.below is None:
                del own[self._name]
            else:
                own[self._name] = top.below

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._owner, self._name)


wrap_method = WrappedMethod.install
