"""What Trackio's `log` does to a typed value before its bulk call, which takes only plain data."""

from typing import Any


def stored_media(media: Any, project: str, run: str, step: int) -> Any:
    """Copies its file into Trackio's folder, and returns the entry that points to it."""
    media._save(project, run, step)
    return media._to_dict()


def entry_of(value: Any, *place: Any) -> Any:
    """For a value that has no file. A table also takes its project, its run and its step."""
    return value._to_dict(*place)
