"""Text that every file and terminal can take."""

import re

from .secrets import without_secrets

# All that a terminal obeys but a newline and a tab, and the marks that reorder text.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def encodable(text: str, encoding: str = "utf-8") -> str:
    """Escapes what the encoding cannot hold, such as the lone surrogates of a file name."""
    return text.encode(encoding, "backslashreplace").decode(encoding)


def safe_to_show(text: str) -> str:
    """For a warning, a message or a report: with no secret, and with control codes spelt out."""
    text = without_secrets(text).replace("\r\n", "\n")
    return encodable(_CONTROL.sub(lambda code: code[0].encode("unicode_escape").decode(), text))
