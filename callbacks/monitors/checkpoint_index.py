"""The lists of whole checkpoints in a folder. Each training has its own, so none needs a lock."""

import dataclasses
import json
import re
from collections.abc import Iterator
from pathlib import Path

from .._utils.storage import names_in, replace_file

INDEX_VERSION = 1
INDEX = ".index.json"
# While `<WRITING><name>` exists, the fit that it names is writing that checkpoint.
WRITING = ".writing-"


@dataclasses.dataclass
class Entry:
    """One checkpoint. Its first file is the one to load, and `time` is when it was listed."""

    fit: str
    step: int
    files: list[str]
    score: float | None = None
    is_final: bool = False
    time: float | None = None


def read_index(path: Path) -> list[Entry]:
    """An empty file is one whose name has just been taken."""
    try:
        content = path.read_bytes()
        if not content or b'"weight_map"' in content:  # A sharded model's index has that ending.
            return []
        if (index := json.loads(content))["version"] == INDEX_VERSION:
            return [Entry(**entry) for entry in index["checkpoints"]]
    except (ValueError, KeyError, TypeError):
        pass
    raise ValueError(
        f"{path} is damaged, or from a newer release. Move it away, or upgrade "
        "fit-callbacks. The checkpoints themselves are not affected."
    )


def write_index(path: Path, entries: list[Entry]) -> None:
    index = {"version": INDEX_VERSION, "checkpoints": list(map(dataclasses.asdict, entries))}
    replace_file(path, json.dumps(index, indent=1).encode(), durably=True)


def indexes_in(folder: Path, basename: str) -> Iterator[Path]:
    pattern = re.compile(rf"{re.escape(basename)}(-v\d+)?{re.escape(INDEX)}")
    return (folder / name for name in names_in(folder) if pattern.fullmatch(name))


def is_named(file: str, name: str) -> bool:
    """`model-4.bin` is a file of `model-4`, and `model-40` and `model-4-v1` are not."""
    return re.match(rf"{re.escape(name)}(?!\d|-v\d)", file) is not None


def newest_whole(folder: Path, entries: list[Entry]) -> Entry | None:
    """A user may have deleted a checkpoint, and another fit may be writing under its name."""
    names = names_in(folder)
    unfinished = [name.removeprefix(WRITING) for name in names if name.startswith(WRITING)]
    whole = (
        entry
        for entry in reversed(entries)
        if {*entry.files} <= {*names} and not any(is_named(entry.files[0], n) for n in unfinished)
    )
    return next(whole, None)


def newest_in(folder: Path) -> Path | None:
    indexes = (folder / name for name in names_in(folder) if name.endswith(INDEX))
    found = filter(None, (newest_whole(folder, read_index(path)) for path in indexes))
    newest = max(found, key=lambda e: e.time or (folder / e.files[0]).stat().st_mtime, default=None)
    return None if newest is None else folder / newest.files[0]
