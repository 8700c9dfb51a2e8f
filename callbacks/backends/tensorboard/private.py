"""The tested versions of TensorBoard, and the private name by which torch makes events for us."""

import copy
import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._utils.libraries import Library, Private
from ..._utils.tensors.private import TORCH

if TYPE_CHECKING:
    from tensorboard.compat.proto.event_pb2 import Event

TENSORBOARD = Library("tensorboard", ("tensorboard",), "2.16", "2.22")

GET_FILE_WRITER = Private(
    TORCH,
    ("_get_file_writer",),
    why="Overriding it lets torch's SummaryWriter make a call's events with no file and no thread.",
    fallback="The same events are written, but more slowly, through temporary files.",
)


def events_of(method: str, arguments: Mapping[str, Any], folder: str = ".") -> list["Event"]:
    """Calls a method of torch's `SummaryWriter`. Only `add_embedding` writes to `folder`."""
    from torch.utils.tensorboard import SummaryWriter

    if not GET_FILE_WRITER.verify(SummaryWriter):
        return _events_through_files(method, arguments, folder)
    writer = copy.copy(_collecting_writer())  # To construct one takes longer than most calls.
    writer.log_dir, writer.events = folder, []
    getattr(writer, method)(**arguments)
    return list(writer.events)


def _events_through_files(method: str, arguments: Mapping[str, Any], folder: str) -> list["Event"]:
    from torch.utils.tensorboard import SummaryWriter

    from .event_files import PREFIX, events_in

    with tempfile.TemporaryDirectory() as temporary:
        with SummaryWriter(folder if method == "add_embedding" else temporary) as writer:
            getattr(writer, method)(**arguments)
        paths = Path(temporary).glob(f"{PREFIX}*")
        return [event for path in paths for event in events_in(path) if not event.file_version]


@functools.cache
def _collecting_writer() -> Any:
    from torch.utils.tensorboard import FileWriter, SummaryWriter

    class Collector(FileWriter):
        def __init__(self, owner: "CollectingWriter") -> None:
            self.event_writer = owner

    class CollectingWriter(SummaryWriter):
        events: list["Event"]

        def add_event(self, event: "Event") -> None:
            self.events.append(event)

        def _get_file_writer(self) -> FileWriter:
            return Collector(self)

    return CollectingWriter(".")
