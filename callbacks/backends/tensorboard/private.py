"""Lets torch's own `SummaryWriter` make the events of a call, with no file and no thread."""

import functools
from collections.abc import Mapping
from typing import Any


def events_of(method: str, arguments: Mapping[str, Any], folder: str = "") -> list[Any]:
    """Only `add_embedding` writes to `folder`."""
    writer = _writer_class()(folder or ".")
    if method == "add_embedding":
        writer._projector_config = _projector_config(folder)
    getattr(writer, method)(**arguments)
    return list(writer.events)


def summary_taker_of(writer: Any) -> Any:
    """torch's `SummaryWriter` leaves `add_summary` to a writer inside it."""
    return writer if hasattr(writer, "add_summary") else writer._get_file_writer()


def _projector_config(folder: str) -> Any:
    """That of earlier calls, which torch would write over."""
    from google.protobuf import text_format
    from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

    from ..._utils.storage import as_folder

    path = as_folder(folder) / "projector_config.pbtxt"
    return text_format.Parse(path.read_text("utf-8") if path.exists() else "", ProjectorConfig())


@functools.cache
def _writer_class() -> Any:
    from torch.utils.tensorboard import writer

    class Collector(writer.FileWriter):
        def __init__(self, owner: Any) -> None:
            self.event_writer = owner

    class Writer(writer.SummaryWriter):
        def __init__(self, folder: str) -> None:
            self.events: list[Any] = []
            self.add_event = self.events.append
            super().__init__(folder)

        def _get_file_writer(self) -> Any:
            return Collector(self)

    return Writer
