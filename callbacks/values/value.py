"""What all typed values share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from numpy.typing import NDArray

from .._utils.problems import BadValueError
from .._utils.secrets import without_secrets
from .._utils.text import encodable

Arrays = dict[str, NDArray[Any]]
# Tells the user of a flaw in a value that is written all the same.
Note = Callable[[str], None]
# Makes the normal form from the snapshots, in the background. It must not hold the user's data.
Finish = Callable[[Arrays, Note], "Value"]

_Self = TypeVar("_Self", bound="Value")


class Value(ABC):
    """Something other than a scalar, for a logs dict or for `callbacks.log`.

    A wrong option raises at construction. The data is checked and copied when the value is logged,
    and a fault in it is a warning. Backends get an object of the same class in its normal form,
    which each class describes, with NumPy arrays that they must not change.
    """

    kind: ClassVar[str]
    # The attributes of the normal form: arrays (or None), and JSON values.
    array_names: ClassVar[tuple[str, ...]] = ()
    setting_names: ClassVar[tuple[str, ...]] = ()
    is_normal = False
    is_notice = False

    @abstractmethod
    def capture(self) -> tuple[dict[str, Any], Finish]:
        """Checks shapes and dtypes, and reads no value. Returns the arrays to take snapshots of."""

    @abstractmethod
    def describe(self) -> str:
        """A few words on the normal form."""

    def other_bytes(self) -> int:
        """Roughly the memory that it takes beside its arrays."""
        return 0

    @classmethod
    def normal(cls: type[_Self], **attributes: Any) -> _Self:
        value = object.__new__(cls)
        for name in cls.array_names:
            if attributes[name] is not None:  # Every backend gets the same arrays.
                attributes[name] = attributes[name].view()
                attributes[name].flags.writeable = False
        vars(value).update(attributes, is_normal=True)
        return value

    def with_secrets_hidden(self: _Self) -> _Self:
        """Of the normal form, whose settings hold all its text."""
        value = copy.copy(self)
        vars(value).update(without_secrets({n: getattr(self, n) for n in self.setting_names}))
        return value

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"<{name}: {self.describe()}>" if self.is_normal else f"<{name}>"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise BadValueError(f"it has {amount:,} {what}, and the limit is {limit:,}. Log a part.")


def checked_caption(caption: object) -> str | list[str] | None:
    if caption is None or isinstance(caption, str):
        return caption
    if isinstance(caption, list | tuple) and all(isinstance(c, str | int | float) for c in caption):
        return [str(part) for part in caption]
    raise TypeError(f"caption={caption!r} is not text, or a list with one text for each item.")


def captions_for(caption: str | list[str] | None, count: int) -> list[str] | None:
    if isinstance(caption, list) and len(caption) != count:
        raise BadValueError(
            f"it has {counted(count, 'item')} and {counted(len(caption), 'caption')}. "
            "Pass one caption, or one for each item."
        )
    if caption is None:
        return None
    return [
        encodable(text) for text in ([caption] * count if isinstance(caption, str) else caption)
    ]
