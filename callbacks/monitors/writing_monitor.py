"""A monitor that can also write to a folder or a writer of its own, as TensorFlow's hooks do."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._utils.modes import effective_mode
from ..compat.tensorflow.own_writer import Folder, OwnWriter
from ..writers.direct_run import DirectRun
from .monitor import Monitor


class WritingMonitor(Monitor):
    """The destinations in the list get its values all the same."""

    not_copied: tuple[str, ...] = ("own_run",)
    own_run: DirectRun | None = None  # On rank 0, during a fit.
    _own_writer: OwnWriter | None = None

    def write_also_to(self, argument: str, folder: Folder, writer: Any = None) -> None:
        if folder is not None or writer is not None:
            self._own_writer = OwnWriter(argument, folder, writer)
            if effective_mode(None) != "disabled":
                self.works_when = "always"

    def begin_observing(self) -> None:
        fit = self.running_fit
        if fit.rank or not fit.progress.training or self._own_writer is None:
            return
        self.own_run, release = self._own_writer.open()

        def end() -> None:
            self.own_run = None
            release()

        fit.call_at_close(end)

    def write_own(self, step: Any, values: Mapping[str, Any], **options: Any) -> None:
        """As `log_at`, but only to its own place. Names are tags as they are."""
        if (run := self.own_run) is None or not values:
            return
        if not np.ndim(step):
            return run.write(step, run.snapshot(values))
        for at, one in enumerate(step.tolist()):
            run.write(one, run.snapshot({key: curve[at] for key, curve in values.items()}))

    def log_at(
        self,
        step: Any,
        values: Mapping[str, Any],
        *,
        reduce: str = "mean",
        is_episode: bool = False,
    ) -> None:
        super().log_at(step, values, reduce=reduce, is_episode=is_episode)
        self.write_own(step, values)
