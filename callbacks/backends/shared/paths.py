"""Paths as the user gives them, and as they are shown."""

import os
from pathlib import Path

from ..._utils.storage import is_url
from ...runs.trial import lasting_directory


def lasting_path(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Keeps a relative path out of the temporary directory in which Ray Tune runs a trial."""
    if not isinstance(path, str | os.PathLike) or is_url(path):
        return path
    return os.path.join(lasting_directory(), os.path.expanduser(path))


def short_path(path: str | os.PathLike[str]) -> str:
    """Relative to the working directory where it lies inside it, and never like an option."""
    if is_url(path):
        return str(path)
    try:
        relative = str(Path(path).relative_to(Path.cwd()))
    except (ValueError, OSError):
        return os.fspath(path)
    return os.path.join(".", relative) if relative.startswith(("-", "~")) else relative
