"""Filters on the table's columns, such as `lr<0.1`."""

import json
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(rf"\s*([^<>=!]+?)\s*({'|'.join(_OPERATORS)})\s*([^<>=]*?)\s*")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


class Condition(NamedTuple):
    name: str
    sign: str
    text: str

    @classmethod
    def parse(cls, given: str) -> "Condition":
        if (match := _CONDITION.fullmatch(given)) is None or not match[3]:
            raise ValueError(
                f"{given!r} is not one condition. Write a name, one of < <= > >= = !=, and a "
                'value, such as "lr<0.1". Give each further condition by itself.'
            )
        condition = cls(match[1], match[2], match[3].strip("'\""))
        if condition.sign[0] in "<>" and not isinstance(_meaning(condition.text), float):
            raise ValueError(f"{given!r} compares with {condition.text!r}, which is not a number.")
        return condition

    def holds_for(self, value: Any) -> bool:
        ours, theirs = _meaning(self.text), _meaning(value)
        if self.sign[0] in "<>" and not isinstance(theirs, float):
            return False
        return bool(_OPERATORS[self.sign](theirs, ours))


def _meaning(value: Any) -> Any:
    """Some formats keep a number or a flag as text."""
    if value is None or isinstance(value, bool):
        return value
    text = json.dumps(value).replace(" ", "") if isinstance(value, list) else str(value)
    try:
        return float(text)
    except ValueError:
        return _WORDS.get(text.lower(), text.replace(" ", "") if text[:1] == "[" else text)
