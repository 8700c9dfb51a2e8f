"""What a running loop has open: its session, its link to the other ranks, and its signal guard."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._utils.config import Config
from .._utils.preemption import Guard, Preempted
from ..pipeline.metrics_pipeline import Session
from ..pipeline.progress import Progress
from ..pipeline.ranks.transport import open_link
from .loop import Loop

if TYPE_CHECKING:
    from .callback import Callback


class Connection:
    def __init__(
        self, members: Sequence["Callback"], loop: Loop, progress: Progress, host_config: Config
    ) -> None:
        """`members` are those that have work to do."""
        self._progress = progress
        outlets = [member._outlet for member in members if member._outlet is not None]
        self.link = None
        if members:
            self.link = open_link(loop.rank, loop.world_size, progress.training, progress.step)
        self.session: Session | None = None
        self._guard: Guard | None = None
        is_first_rank = loop.rank == 0
        watchers = [w for m in members if (w := m._watcher(progress.training)) is not None]
        if (outlets and (is_first_rank or self.link is not None)) or watchers:
            self.session = session = Session(
                outlets,
                progress,
                loop.model,
                host_config,
                watchers=watchers,
                link=self.link,
                is_first_rank=is_first_rank,
            )
            self._guard = Guard(lambda: session.flush(closes_windows=False))

    @property
    def was_signalled(self) -> bool:
        return self._guard is not None and self._guard.was_signalled

    def close(self, error: BaseException | None, finished: bool) -> None:
        guard, progress = self._guard, self._progress
        try:
            if guard is not None:
                guard.hold()
                is_complete = finished and progress.step >= (progress.total_steps or float("inf"))
                if guard.was_signalled and not is_complete:
                    error, finished = Preempted(), False
            if self.session is not None:
                self.session.close(error, finished)
        finally:
            if self.link is not None:
                self.link.close()
            if guard is not None:
                guard.remove()
