"""A monitor that can also write to a folder or a writer of its own, as TensorFlow's hooks do."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._utils.arguments import checked_store
from .._utils.modes import effective_mode
from ..backends.destination import Destination
from ..backends.tensorboard.given_writer import GivenWriterBackend
from ..compat.tensorflow.writer_cache import SummaryWriterCache
from ..writers.direct_run import DirectRun
from ..writers.metric_writer import MetricWriter, opened_run
from .monitor import Monitor

Folder = str | os.PathLike[str] | None


class WritingMonitor(Monitor):
    """The destinations in the list get its values all the same."""

    not_copied: tuple[str, ...] = ("own_run",)
    own_run: DirectRun | None = None  # On rank 0, during a fit.
    _folder: str | None = None
    _writer: Any = None

    def write_also_to(self, argument: str, folder: Folder, writer: Any = None) -> None:
        if writer is not None and not any(
            hasattr(writer, m) for m in ("add_summary", "add_scalar")
        ):
            raise TypeError(
                f"summary_writer={writer!r} has no add_summary or add_scalar. Pass a "
                f"SummaryWriter, or a folder as {argument}=."
            )
        self._folder = None if folder is None else checked_store(argument, folder)
        self._writer = writer
        if (folder is not None or writer is not None) and effective_mode(None) != "disabled":
            self.works_when = "always"

    def begin_observing(self) -> None:
        fit, writer = self.running_fit, self._writer
        if fit.rank or not fit.progress.training or (writer is None and self._folder is None):
            return
        if writer is None:
            writer = SummaryWriterCache.get(self._folder or "")
        is_shared = isinstance(writer, MetricWriter)
        if is_shared:
            run = opened_run(writer)
        else:
            (run := DirectRun([Destination(GivenWriterBackend(writer))], is_new=True)).open()

        def end() -> None:
            self.own_run = None
            run.flush() if is_shared else run.close()

        self.own_run = run
        fit.call_at_close(end)

    def write_own(self, step: int, values: Mapping[str, Any]) -> None:
        """Names are tags as they are."""
        if (run := self.own_run) is not None and values:
            run.write(step, run.snapshot(values))

    def log_at(self, step: Any, values: Mapping[str, Any], **options: Any) -> None:
        super().log_at(step, values, **options)
        if not np.ndim(step):
            return self.write_own(step, values)
        for at, one in enumerate(step.tolist() if self.own_run is not None else ()):
            self.write_own(one, {key: curve[at] for key, curve in values.items()})
