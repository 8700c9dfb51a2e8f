"""The one place that clears text of secrets. One that is found anywhere is hidden everywhere."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar
from urllib.parse import quote, unquote

from .secret_names import (
    Kind,
    is_in_a_group_of_secrets,
    is_placeholder,
    is_plain,
    is_secret,
    kind_of,
    names_a_commit,
)
from .secret_patterns import parts_of, secrets_in

HIDDEN = "***"

_Plain = TypeVar("_Plain")
# A shorter secret is hidden only where it was found: it could be part of any text.
_SHORTEST, _SHORTEST_WORD = 6, 8
_MOST_FOUND_IN_TEXT = 1_000  # Each costs a search of all later text.
_URL_PATH = re.compile(r"https?://[^/]+/(\S{12,})")
_HEX = re.compile(r"(?<![\w/@])[0-9a-f]{40}\b")  # The form of W&B's older keys, and of commits.
_NAMES_THE_NEXT_ITEM = re.compile(r"(?i)--?[a-z][\w.-]*|cookie|authorization|x-[\w-]+")
_SETTING = re.compile(r"[A-Za-z][\w.]{1,80}")
_FOLDER_VARIABLES = ("PWD", "OLDPWD")

_known: set[str] = set()
_looked_at: set[object] = set()


def without_secrets(value: _Plain) -> _Plain:
    """For text, and for lists and dicts of plain values."""
    look_at_the_process()
    count, cleared = len(_known), _each_text(value, hidden_in)
    # A later text may have told what an earlier one holds.
    return cleared if len(_known) == count else _each_text(value, hidden_in)


def hidden_in(text: str) -> str:
    """For a caller that has many texts, and calls `look_at_the_process` itself."""
    spans = []
    for start, end, secrets in secrets_in(text):
        spans.append((start, end))
        for secret in secrets if len(_known) < _MOST_FOUND_IN_TEXT else ():
            remember(secret)
    spans += (span for secret in tuple(_known) if secret in text for span in _places(secret, text))
    if not spans:
        return text
    kept, position = [], -1
    for start, end in sorted(spans):
        if start > position:
            kept.append(text[max(position, 0) : start])
        position = max(position, end)
    return HIDDEN.join([*kept, text[position:]])


def hidden_if_secret(name: str, value: object) -> object:
    """For one plain setting, whose name may tell."""
    if isinstance(value, str):
        return _hidden_text(name, value)
    if type(value) in (int, float) and kind_of(name) is Kind.PASSWORD:
        remember(str(value))
        return HIDDEN
    return value


def arguments_without_secrets(arguments: Sequence[str]) -> list[str]:
    """For a command line."""
    return without_secrets(list(_hidden_arguments(arguments)))


def name_of_item(previous: object, item: object) -> str | None:
    """In a list, a flag or a header names the item after it. So may a setting, as in yacs."""
    if not isinstance(previous, str) or (isinstance(item, str) and item[:2] == "--"):
        return None
    if _NAMES_THE_NEXT_ITEM.fullmatch(previous):
        return previous
    is_setting = _SETTING.fullmatch(previous) and kind_of(previous) >= Kind.SECRET
    # A plain word is more likely the next of several names, as in ["password", "email"].
    return previous if is_setting and isinstance(item, str) and not is_plain(item) else None


def remember(secret: str) -> None:
    """It is then hidden wherever it turns up, also as a repr or a URL would spell it."""
    secret = secret.strip()
    shortest = _SHORTEST_WORD if secret.isalpha() or secret.isdigit() else _SHORTEST
    if len(secret) < shortest or HIDDEN in secret or secret in _known:
        return
    quoted = quote(secret, safe="", errors="replace")
    spellings = (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quoted, unquote(secret))
    _known.update(one for one in spellings if len(one) >= _SHORTEST)
    if url := _URL_PATH.fullmatch(secret):  # An HTTP client's errors name the path alone.
        for part in (url[1], *parts_of(url[1].rpartition("/")[2])):
            remember(part)


def look_at_the_process() -> int:
    """Learns the secrets of the environment and the command line. Returns how many are known."""
    for name in list(os.environ):
        variable = (name, os.environ.get(name, ""))
        if variable not in _looked_at and name not in _FOLDER_VARIABLES:
            _hidden_text(*variable)
            _looked_at.add(variable)
    if (command := tuple(map(str, sys.argv or ()))) not in _looked_at:  # None at shutdown.
        list(_hidden_arguments(command))
        _looked_at.add(command)
    return len(_known)


def _hidden_text(name: str, value: str) -> str:
    if is_secret(name, value):
        for secret in (value, *parts_of(value)):
            remember(secret)
    elif is_in_a_group_of_secrets(name) and not is_placeholder(value):
        for secret in parts_of(value):  # Its region or its user's name stays readable elsewhere.
            remember(secret)
    else:
        value = hidden_in(value)
        return value if len(value) < 40 or names_a_commit(name) else _HEX.sub(_hidden_hex, value)
    hidden_in(value)  # It may be a URL, whose password is a secret by itself too.
    return HIDDEN


def _hidden_hex(match: re.Match[str]) -> str:
    before = match.string[max(match.start() - 16, 0) : match.start()]
    return match[0] if names_a_commit(before) else HIDDEN


def _hidden_arguments(arguments: Sequence[str]) -> Iterator[str]:
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        flag, (name, equals, value) = name_of_item(previous, argument), argument.partition("=")
        if flag is not None and is_secret(flag, argument):
            yield _hidden_text(flag, argument)
        elif equals and re.fullmatch(r"[\w./+~@-]+", name):
            yield f"{name}={_hidden_text(name, value)}"
        else:
            yield _hidden_text(flag or "", argument)


def _places(secret: str, text: str) -> Iterable[tuple[int, int]]:
    """A word or a number counts only where it stands alone."""
    is_word = len(secret) < 2 * _SHORTEST_WORD and (secret.isalpha() or secret.isdigit())
    start = text.find(secret)
    while start >= 0:
        end = start + len(secret)
        if not (is_word and (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())):
            yield start, end
        start = text.find(secret, end)


def _each_text(value: _Plain, change: Callable[[str], str]) -> _Plain:
    changed: object = value
    if isinstance(value, str):
        changed = change(value)
    elif isinstance(value, list):
        changed = [_each_text(item, change) for item in value]
    elif isinstance(value, dict):
        changed = {_each_text(k, change): _each_text(v, change) for k, v in value.items()}
    return changed  # type: ignore[return-value]
