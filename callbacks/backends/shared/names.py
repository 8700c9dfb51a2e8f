"""Names for keys where a backend turns them into paths, or allows only some characters."""

import hashlib
import re
from urllib.parse import quote

_LONGEST = 150  # In bytes. File systems allow 255, and backends add to a name.
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def safe_name(key: str, forbidden: str = r"[^\w ./-]") -> str:
    """`key` where it is a harmless relative path. Otherwise a like one, made unique by a hash."""
    parts = [
        re.sub(r"^[. ]|[. ]$|^$", "_", part) for part in re.sub(forbidden, "_", key).split("/")
    ]
    name = "/".join(f"_{part}" if _DEVICE_NAME.fullmatch(part) else part for part in parts)
    return key if name == key and len(key.encode()) <= _LONGEST else with_hash(name, key)


def with_hash(name: str, key: str) -> str:
    start = name.encode()[: _LONGEST - 9].decode(errors="ignore")
    return f"{start}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"


def folder_name(text: str) -> str:
    """One folder's, which no other text shares."""
    return quote(text, safe="", errors="backslashreplace").replace(".", "%2E")


class Stems:
    """Names each value's files by key and step, so that none overwrites another."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, int], int] = {}

    def of(self, key: str, step: int) -> str:
        count = self._counts.get((key, step), 0)
        return f"{safe_name(key)}/step-{step:08d}{f'.{count + 1}' if count else ''}"

    def use(self, key: str, step: int) -> None:
        """Call it once the files are written, so that a retry has the same name."""
        self._counts[key, step] = self._counts.get((key, step), 0) + 1
