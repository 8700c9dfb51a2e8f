"""The folder or the writer to which one of TensorFlow's hooks writes by itself."""

import os
from collections.abc import Callable
from typing import Any

from ..._utils.arguments import checked_store
from ...backends.destination import Destination
from ...writers.direct_run import DirectRun
from ...writers.metric_writer import MetricWriter, opened_run
from .given_writer import GivenWriterBackend
from .writer_cache import SummaryWriterCache

Folder = str | os.PathLike[str] | None


class OwnWriter:
    """`argument` is the hook's name for the folder. The writer wins over the folder."""

    def __init__(self, argument: str, folder: Folder, writer: Any) -> None:
        if writer is not None and not any(
            hasattr(writer, m) for m in ("add_summary", "add_scalar")
        ):
            raise TypeError(
                f"summary_writer={writer!r} has no add_summary or add_scalar. Pass a "
                f"SummaryWriter, or a folder as {argument}=."
            )
        self._folder = "" if folder is None else checked_store(argument, folder)
        self._writer = writer

    def open(self) -> tuple[DirectRun, Callable[[], object]]:
        """Returns a fit's run, and what ends the fit's use of it."""
        writer = SummaryWriterCache.get(self._folder) if self._writer is None else self._writer
        if isinstance(writer, MetricWriter):  # Others may still write to it.
            return (run := opened_run(writer)), run.flush
        (run := DirectRun([Destination(GivenWriterBackend(writer))], is_new=True)).open()
        return run, run.close
