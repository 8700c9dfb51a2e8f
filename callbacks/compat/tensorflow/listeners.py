"""The listeners that TensorFlow's checkpoint hook tells of each save."""

from collections.abc import Iterable

_METHODS = ("begin", "before_save", "after_save", "end")


class SaverListeners:
    """Takes one, several or none. Each needs only some of the methods."""

    def __init__(self, given: object) -> None:
        self._members = list(given if isinstance(given, Iterable) else filter(None, [given]))
        for listener in self._members:
            if not any(hasattr(listener, method) for method in _METHODS):
                raise TypeError(
                    f"The listener {listener!r} has none of the methods "
                    f"{', '.join(_METHODS)}. Give it at least one."
                )

    def __bool__(self) -> bool:
        return bool(self._members)

    def tell(self, method: str, *args: int) -> list[object]:
        return [getattr(one, method)(*args) for one in self._members if hasattr(one, method)]
