"""Plain text as a value to log."""

from typing import Any

from .._utils.problems import BadValueError
from .._utils.text import encodable
from .value import Finish, Value, check_limit

MAX_CHARACTERS = 10_000_000
_SHOWN = 200


class Text(Value):
    """Plain text. Every backend shows it as it is, never as Markdown or HTML.

    Args:
        text: A str. Several texts go in a `Table`.
    """

    kind = "text"
    setting_names = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def capture(self) -> tuple[dict[str, Any], Finish]:
        text: object = self.text
        if not isinstance(text, str):
            raise BadValueError(f"it holds a {type(text).__name__}. Pass a str, or use a Table.")
        check_limit(len(text), MAX_CHARACTERS, "characters")
        return {}, lambda arrays, note: Text.normal(text=encodable(text))

    def other_bytes(self) -> int:
        return len(self.text)

    def describe(self) -> str:
        rest = len(self.text) - _SHOWN
        return self.text if rest <= 0 else f"{self.text[:_SHOWN]}... ({rest:,} more characters)"
