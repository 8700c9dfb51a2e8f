"""The versions of Trackio that are supported, and all use of its private names."""

from typing import Any

from ..._utils.libraries import Library, Private

TRACKIO = Library("trackio", ("trackio",), oldest="0.47.0", newest="0.47.0")

TYPED_VALUES = Private(
    TRACKIO,
    (
        *(f"{kind}._save" for kind in ("Image", "Video", "Audio", "Object3D")),
        *(f"{kind}._to_dict" for kind in ("Image", "Histogram", "Markdown", "Table")),
    ),
    why="Trackio's bulk call takes typed values only as the plain data that its log() makes.",
    fallback="Images, tables and other typed values are kept among the project's files.",
)


def takes_typed_values() -> bool:
    import trackio

    return TYPED_VALUES.verify(trackio)


def stored_media(media: Any, project: str, run: str, step: int) -> Any:
    """Copies its file into Trackio's folder, and returns the entry that points to it."""
    media._save(project, run, step)
    return media._to_dict()


def entry_of(value: Any, *place: Any) -> Any:
    """For a value that has no file. A table also takes its project, its run and its step."""
    return value._to_dict(*place)
