"""Wraps a method of one object, for the length of a fit. No class is changed."""

import functools
from collections.abc import Callable
from operator import attrgetter
from typing import Any


class WrappedMethod(functools.partial):  # type: ignore[type-arg]
    """Stands in the instance's `__dict__`. A copy of the instance gets the plain method.

    It hides no change of the class: other libraries patch a class, or exchange it, at any time.
    """

    _owner: object
    _name: str
    _of_the_class: Any  # What the class had under that name at the last call.
    below: Any  # What the instance had under that name.
    __self__ = property(attrgetter("__wrapped__.__self__"))
    __func__ = property(attrgetter("__wrapped__.__func__"))

    @classmethod
    def install(cls, owner: object, name: str, wrapper: Callable[..., Any]) -> "WrappedMethod":
        """From now on, `owner.name(...)` calls `wrapper(original, ...)`."""
        method = cls(wrapper, original := getattr(owner, name))
        method._owner, method._name, method.below = owner, name, vars(owner).get(name)
        method._of_the_class = getattr(type(owner), name, None)
        functools.update_wrapper(method, original, updated=())
        vars(owner)[name] = method
        return method

    @property
    def __call__(self) -> Callable[..., Any]:
        """A property, so that no frame of it is on the stack for `torch.compile` to trace."""
        if getattr(type(self._owner), self._name, None) is not self._of_the_class:
            self._follow_the_class()
        return super().__call__

    def remove(self) -> None:
        """Whoever holds it, as a later wrapper does, now gets the original."""
        own = vars(self._owner)
        self._become(self.__wrapped__)  # type: ignore[attr-defined]
        while isinstance(top := own.get(self._name), WrappedMethod) and not top.args:
            if top.below is None:
                del own[self._name]
            else:
                own[self._name] = top.below

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._owner, self._name)

    def _follow_the_class(self) -> None:
        kind, name = type(self._owner), self._name
        self._of_the_class = getattr(kind, name, None)
        found = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
        if self.below is None and found is not None:
            bind = getattr(type(found), "__get__", None)  # A mock has none.
            original = found if bind is None else bind(found, self._owner, kind)
            functools.update_wrapper(self, original, assigned=(), updated=())
            wrapper = (self.func, *self.args[:-1]) if self.args else ()
            self._become(*wrapper, original)

    def _become(self, *call: Any) -> None:
        self.__setstate__((call[0], call[1:], {}, vars(self)))  # type: ignore[attr-defined]


wrap_method = WrappedMethod.install
