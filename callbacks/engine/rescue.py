"""Saves the rows that a backend never took, so that they are not lost with the process."""

import json
import tempfile
from collections.abc import Iterable

from .rows import Rows

RESCUE_VERSION = 1


def save_undelivered(blocks: Iterable[Rows], backend: str, run_name: str) -> str:
    """Writes JSON lines to the temporary folder, which is rarely the disk that failed."""
    header = {"version": RESCUE_VERSION, "backend": backend, "run": run_name}
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", prefix="callbacks-undelivered-", suffix=".jsonl", delete=False
    ) as file:
        print(json.dumps(header), file=file)
        for rows in blocks:
            file.writelines(f"{json.dumps(row._asdict())}\n" for row in rows)
    return file.name
