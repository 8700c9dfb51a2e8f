"""A file of the run. It travels like a typed value, under its name."""

from typing import Any

from .value import Finish, Value


class RunFile(Value):
    kind = "file"
    setting_names = ("text",)
    is_normal = True

    def __init__(self, text: str) -> None:
        self.text = text

    def capture(self) -> tuple[dict[str, Any], Finish]:
        return {}, lambda arrays, note: self

    def describe(self) -> str:
        return "a file"
