"""Shares one `MetricWriter` for each folder, as TensorFlow's hooks share theirs."""

import os
import threading
from typing import ClassVar

from ..._utils.arguments import checked_store
from ..._utils.storage import is_url
from ...writers.metric_writer import MetricWriter


class SummaryWriterCache:
    """One shared `MetricWriter` for each folder. Safe across threads."""

    _writers: ClassVar[dict[tuple[int, str], MetricWriter]] = {}
    _lock = threading.Lock()

    @classmethod
    def get(cls, dir: str | os.PathLike[str]) -> MetricWriter:
        """The writer whose files are in `dir` itself."""
        folder = checked_store("dir", dir)
        folder = folder if is_url(folder) else os.path.realpath(folder)
        key = (os.getpid(), folder)  # A forked child needs a writer of its own.
        with cls._lock:
            if key not in cls._writers:
                cls._writers[key] = MetricWriter(*os.path.split(folder), add_artifacts=False)
            return cls._writers[key]

    @classmethod
    def clear(cls) -> None:
        """Delivers all that was written, and forgets the writers."""
        with cls._lock:
            writers = list(cls._writers.values())
            cls._writers.clear()
        for writer in writers:
            writer.close()
