"""What counts as a secret, on the command line and among hyperparameters."""

import re
from collections.abc import Sequence
from typing import Any

HIDDEN = "***"

_WORDS = r"(?:token|secret|passw(?:or)?d|passphrase|pwd|credentials?|auth|key)"
_NAME = re.compile(rf"(?i){_WORDS}(?![a-z])")
# Among hyperparameters the same words also name harmless things, as in `monitor_key`. Not these.
_ALWAYS = re.compile(
    r"(?i)passw(or)?d|passphrase|(?<![a-z])(pass|pwd)$|secret(?!ion|ary)|credential|authorization"
    r"|web_?hook"
    r"|(api|access|private|licen[cs]e|wandb|openai|ssh|auth)[_.-]?keys?|(^|/)(key|auth)$|token$"
)
_PASSWORD = re.compile(r"(?i)(?:passw(?:or)?d|passphrase|pwd|secret)$")  # It may be a number.
_PLAIN_WORDS = re.compile(r"([A-Za-z]{1,16}\d?([ _./-]+|$))+")
# A URL's login or query, a webhook's path, and keys that are known by their form.
_VALUE = re.compile(
    r"(?<=://)(?:[^/\s]+|[^/\s:]+:\S+)(?=@)|"
    r"(?<=hooks\.slack\.com/)\S+|(?<=/api/webhooks/)\S+|"
    r"(?<=\?)\S*=\S*|\b(?:hf_|sk-|ghp_|AKIA|wandb_v1_)[\w-]{12,}"
)
# The form of W&B's older keys, and of git's commits.
_HEX = re.compile(r"\b[0-9a-f]{40}\b")
_NAMES_A_COMMIT = re.compile(r"(?i)commit|revision|sha|hash|git")
# As in an object's repr, a connection string or a header.
_INSIDE_TEXT = re.compile(
    rf"""(?i)((?:{_WORDS}["']?\s?[=:]\s?|\bbearer\ ))("[^"]*"|'[^']*'|[^\s,;)}}]{{8,}})"""
)
_SPECIAL_TOKEN = re.compile(r"[<\[][^\s\"']*[>\]]")


_remembered: set[str] = set()


def remember(secret: str) -> None:
    """It is then hidden wherever it turns up, as in a traceback's line of source."""
    if len(secret) > len(HIDDEN):
        _remembered.add(secret)


def without_remembered(text: str) -> str:
    for secret in tuple(_remembered):
        text = text.replace(secret, HIDDEN)
    return text


def without_secrets(arguments: Sequence[str]) -> list[str]:
    shown, hides_next = [], False
    for argument in map(without_remembered, arguments):
        name, equals, _ = argument.partition("=")
        is_secret = bool(_NAME.search(name)) and "://" not in name
        if hides_next and not argument.startswith("--"):
            shown.append(HIDDEN)
        elif (is_secret and equals) or (argument[:1] in "{[" and _NAME.search(argument)):
            shown.append(f"{name}={HIDDEN}" if name[:1] not in "{[" else HIDDEN)
        else:
            shown.append(_HEX.sub(HIDDEN, _VALUE.sub(HIDDEN, argument)))
        hides_next = is_secret and not equals and argument.startswith("-")
    return shown


def hidden_if_secret(name: str, value: Any) -> Any:
    """For one plain hyperparameter. Numbers and special tokens such as `"</s>"` are no secrets."""
    if not isinstance(value, str):
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return HIDDEN if is_number and _PASSWORD.search(name) else value
    is_secret = _ALWAYS.search(name) or (_NAME.search(name) and not _PLAIN_WORDS.fullmatch(value))
    if value and is_secret and not _SPECIAL_TOKEN.fullmatch(value):
        return HIDDEN
    value = _INSIDE_TEXT.sub(rf"\1{HIDDEN}", _VALUE.sub(HIDDEN, without_remembered(value)))
    return value if _NAMES_A_COMMIT.search(name) else _HEX.sub(HIDDEN, value)
