"""Mends what a kill can leave in MLflow's file store."""

import time
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

# A living writer fills its new file at once.
_SECONDS_TO_FILL = 0.5


def remove_empty_metrics(uri: str) -> bool:
    """MLflow makes a metric's file before its first line, and cannot read past an empty one.

    Returns whether there were any.
    """
    parts = urlsplit(uri)
    if parts.scheme not in ("file", ""):
        return False
    root = Path(url2pathname(parts.path) if parts.scheme else uri)
    empty = list(filter(_is_empty, root.glob("*/*/metrics/**/*")))
    time.sleep(_SECONDS_TO_FILL if empty else 0)
    for path in filter(_is_empty, empty):
        path.unlink(missing_ok=True)
    return bool(empty)


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size
