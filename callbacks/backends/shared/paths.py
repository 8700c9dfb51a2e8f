"""Paths as they are shown to the user."""

import os
from pathlib import Path

from ..._utils.storage import is_url


def short_path(path: str | os.PathLike[str]) -> str:
    """Relative to the working directory where it lies inside it, and never like an option."""
    if is_url(path):
        return str(path)
    try:
        relative = str(Path(path).relative_to(Path.cwd()))
    except (ValueError, OSError):
        return os.fspath(path)
    return os.path.join(".", relative) if relative.startswith(("-", "~")) else relative
