"""Checks of users' arguments. Each error names the argument, the cause and the fix."""

import numbers
import os
from pathlib import PurePath
from typing import Any

from .storage import is_url


def checked_flag(argument: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{argument}={value!r} is not True or False.")
    return value


def checked_text(argument: str, value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{argument}={value!r} is not text. Pass a str, or leave it out.")
    if value is not None and not value.strip():
        raise ValueError(f"{argument}={value!r} is empty. Pass some text, or leave it out.")
    return value


def checked_folder(argument: str, value: str | os.PathLike[str]) -> str:
    """Returns an absolute path, so that a later change of directory does not move the run."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{argument}={value!r} is not a path. Pass a str or a pathlib.Path.")
    path = os.fspath(value)
    if "://" in path or "\0" in path:
        raise ValueError(f"{argument}={path!r} is not a local path. Pass a folder on this machine.")
    path = os.path.abspath(os.path.expanduser(path))
    if os.path.isfile(path):
        raise ValueError(f"{argument}={path!r} is a file. Pass a folder.")
    return path


def checked_store(argument: str, value: str | os.PathLike[str]) -> str:
    """A local folder, or an fsspec URL."""
    if not is_url(value):
        return checked_folder(argument, value)
    import fsspec

    try:
        fsspec.get_filesystem_class(str(value).partition("://")[0])
    except (ValueError, ImportError) as error:
        raise ValueError(f"{argument}={str(value)!r} cannot be opened: {error}") from error
    return str(value).rstrip("/")


def check_inside(folder_argument: str, **names: object) -> None:
    for argument, name in names.items():
        if isinstance(name, str):
            path = PurePath(name)
            if path.anchor or not path.parts or ".." in path.parts or "\0" in name:
                raise ValueError(
                    f"{argument}={name!r} is not a folder inside {folder_argument}. "
                    f"Pass a plain name, and choose the place with {folder_argument}."
                )


def checked_count(argument: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{argument}={value!r} is not a whole number of optimizer updates.")
    if value < 0:
        raise ValueError(f"{argument}={value} is negative. Pass a number of optimizer updates.")
    return int(value)


def checked_steps(argument: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{argument}={value!r} is not a whole number above zero.")
    return int(value)


def checked_amount(argument: str, value: Any) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and 0 < value < float("inf")):
        raise ValueError(f"{argument}={value!r} is not a number above zero.")
    return float(value)


def checked_function(argument: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{argument}={value!r} is not a function. Pass it without calling it.")
    return value


def check_version(state: dict[str, Any], newest: int) -> None:
    version = state.get("version")
    if not isinstance(version, int) or version > newest:
        raise ValueError(
            f"This saved state has format version {version!r}, and this release reads up to "
            f"{newest}. Pass what state_dict() returned, or upgrade fit-callbacks."
        )
