"""The names in a run's folder."""

import re
from pathlib import Path

from ..._utils.storage import names_in

VERSION = 1
SCALARS, ARRAYS = "scalars", "arrays"
ARTIFACTS = "artifacts"
# In each file's schema metadata.
VERSION_KEY, REPLACES_KEY = b"fit_callbacks.version", b"fit_callbacks.replaces_from"
SEALED_KEY = b"fit_callbacks.checksums"
# In each batch's custom metadata.
SEAL_KEY = b"fit_callbacks.seal"

_FILE = re.compile(rf"({SCALARS}|{ARRAYS})-(\d+)\.arrows")


def file_name(table: str, number: int) -> str:
    return f"{table}-{number:06d}.arrows"


def is_table_file(name: str) -> bool:
    return bool(_FILE.fullmatch(name))


def table_files(folder: Path) -> list[tuple[int, str, Path]]:
    """Each file's number, its table and its path, in the order in which they were begun."""
    matches = filter(None, map(_FILE.fullmatch, names_in(folder)))
    return sorted((int(match[2]), match[1], folder / match[0]) for match in matches)
