"""Text that every file and terminal can take."""


def encodable(text: str, encoding: str = "utf-8") -> str:
    """Escapes what the encoding cannot hold, such as the lone surrogates of a file name."""
    return text.encode(encoding, "backslashreplace").decode(encoding)
