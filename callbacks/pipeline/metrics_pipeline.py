"""One fit or evaluation: picks each destination's run, and connects the recorder to them."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

from .._utils.config import Config
from .._utils.preemption import Preempted
from .._utils.problems import Reporter, describe, warn
from .._utils.triggers import Trigger
from ..runs.plan import choose_runs
from .aggregation.aggregator import Collector
from .aggregation.backend_stream import Feed
from .aggregation.observer import Watcher
from .export.handle import OPEN_SECONDS, Outlet
from .export.worker import Channel
from .progress import Location, Progress
from .ranks.exchange import Receiver, Sender
from .ranks.transport import Link
from .recording.recorder import Recorder

_DEFAULT_TIMEOUT = 60.0
# What a healthy backend needs to write a second's values. The rest goes into the checkpoint.
_SECONDS_AT_A_CHECKPOINT = 0.5


class RankFailedError(RuntimeError):
    """What a run ends with when the fit failed on another rank."""


class Session:
    """Off rank 0 it has no outlets, and sends its values through `link`.

    Args:
        default_every: With None, each backend chooses the windows that the user has not.
        mode: A limit on the outlets' own modes.
    """

    def __init__(
        self,
        outlets: Sequence[Outlet],
        progress: Progress,
        model: Any = None,
        host_config: Config | None = None,
        *,
        watchers: Sequence[Watcher] = (),
        link: Link | None = None,
        is_first_rank: bool = True,
        default_every: int | None = None,
        mode: str | None = None,
    ) -> None:
        self.reporter = Reporter(strict=any(outlet.options.strict for outlet in outlets))
        self._timeout = max((o.options.close_timeout for o in outlets), default=_DEFAULT_TIMEOUT)
        self._outlets = outlets = outlets if is_first_rank else ()
        self._progress = progress
        self._host_config = host_config or {}
        self._channels, self._feeds = [], []
        for outlet, run in zip(outlets, choose_runs(outlets, progress, model), strict=True):
            carry = outlet.take_carry(run, progress)
            channel = outlet.start(run, progress, model, mode, carry.keeps_through)
            every = outlet.options.every or default_every
            trigger = channel.writer.default_trigger() if every is None else Trigger.parse(every)
            self._channels.append(channel)
            self._feeds.append(Feed(channel, outlet.options.keys, trigger, progress.step, carry))
        for outlet in outlets:
            outlet.sessions += 1
        self.recorder = recorder = Recorder(progress, self.reporter, takes_typed=is_first_rank)
        self._ranks: Sender | Receiver | None = None
        if link is not None and is_first_rank:
            self._ranks = Receiver(
                link,
                progress.step,
                progress.training,
                self.reporter,
                lambda step, key, value: recorder.post({key: value}, step),
            )
        elif link is not None:
            self._ranks = Sender(link, progress.step)
        for watcher in watchers:
            watcher.recorder, watcher.files_folder = recorder, lambda: self.files_folder
        self._collector = Collector(
            recorder, self._feeds, watchers, self._ranks, progress.step, self.reporter
        )

    def wait_until_open(self, started: float) -> None:
        """Waits, so that the user's own calls to a backend work from the first step on."""
        for channel in self._channels:
            if not channel.tried_to_open.wait(started + OPEN_SECONDS - time.monotonic()):
                warn(f"{channel.label} is slow to open. Training starts, and its rows are held.")
        for outlet, channel in zip(self._outlets, self._channels, strict=True):
            # What the run has from before stays, unless this fit says otherwise.
            known = {} if self._progress.training else channel.context.run.config
            channel.put_config({**self._host_config, **outlet.options.config, **known})
            self._share_errors(channel)

    def log_config(self, config: Config) -> None:
        for channel in self._channels:
            channel.put_config(config)

    @property
    def locations(self) -> list[Location]:
        return [channel.writer.location for channel in self._channels if channel.writer.location]

    @property
    def files_folder(self) -> str | None:
        """A folder of the run's own is better than one inside a backend's."""
        folders = filter(None, (channel.writer.files_folder for channel in self._channels))
        return min(folders, key=lambda folder: not folder.endswith("artifacts"), default=None)

    def note_epoch_end(self) -> None:
        for outlet, channel in zip(self._outlets, self._channels, strict=True):
            if isinstance(outlet.options.continue_run, str):
                channel.put_note("next_epoch", [self._progress.step, self._progress.epoch + 1])

    def settle(self, timeout: float | None = None) -> None:
        """Waits until the watchers have seen all that was logged, and closes no window."""
        self._collector.flush(timeout or self._timeout, closes_windows=False)

    @contextlib.contextmanager
    def carrying(self) -> Iterator[None]:
        """Meanwhile each outlet's state holds what its backend has not got yet."""
        self.settle()
        deadline = time.monotonic() + _SECONDS_AT_A_CHECKPOINT
        for outlet, channel, feed in zip(self._outlets, self._channels, self._feeds, strict=True):
            channel.wait_until_idle(deadline)
            outlet.carry = feed.carry()
        try:
            yield
        finally:
            for outlet in self._outlets:
                outlet.carry = None

    def flush(self, closes_windows: bool = True) -> bool:
        """Waits for at most `close_timeout`. Returns whether all that was logged is delivered."""
        started = time.monotonic()
        self._collector.flush(self._timeout, closes_windows)
        for channel in self._channels:
            channel.begin_drain(close=False)
        for channel in self._channels:
            channel.wait_for_drain(started + channel.context.close_timeout)
        return all(channel.is_idle for channel in self._channels)

    def close(self, error: BaseException | None, finished: bool) -> None:
        started = time.monotonic()
        self.recorder.place()
        if finished and (count := self.recorder.batches_without_update):
            warn(
                f"The last {count} training batches made no optimizer update, so their values "
                "have no step and were not written. End the fit on a batch that makes an update."
            )
        timeout, ranks = self._timeout, self._ranks
        if isinstance(ranks, Sender) and error is not None:
            ranks.was_preempted = isinstance(error, Preempted)
            ranks.error = None if ranks.was_preempted else describe(error)[:1000]
        if not self._collector.finish(timeout, failed=error is not None):
            self.reporter.report(
                "device",
                f"The device did not give the last values within close_timeout={timeout:g} s, "
                "and they were not written. Look for a hung stream, or raise close_timeout.",
            )
        if isinstance(ranks, Receiver) and ranks.was_preempted:
            error, finished = Preempted(), False
        elif isinstance(ranks, Receiver) and ranks.failure and not isinstance(error, Preempted):
            error, finished = RankFailedError(ranks.failure), False
        for key, rank in self._collector.typed_keys_of_other_ranks().items():
            self.reporter.report(
                ("value", key),
                f"{key!r} was not logged: only rank {rank} had it, and typed values are taken from "
                "rank 0 alone. Log it there.",
            )
        for outlet in self._outlets:
            outlet.sessions -= 1
            outlet.note_error(error)
        trained = self._progress.training
        self._progress.training = self._progress.evaluating = False
        try:
            self._release([o for o in self._outlets if not o.backend.closes_last], started)
        finally:
            # Only now, so that after a kill in the final drain the run is resumed, not branched.
            for outlet in self._outlets:
                outlet.note_end(self._progress, trained, finished)
                outlet.save_record(started)
        kept = [channel for channel in self._channels if channel.writer.location]
        self._progress.locations = self.locations
        self._progress.kept_name = kept[0].context.run.name if kept else None
        # Another backend may have used up the time, and the summary needs only a moment.
        last = [outlet for outlet in self._outlets if outlet.backend.closes_last]
        self._release(last, started := max(started, time.monotonic() + 1 - timeout))
        for outlet in last:
            outlet.save_record(started)

    def _share_errors(self, channel: Channel) -> None:
        """Gives the training thread one place to look for what `strict` has kept."""
        reporter = channel.context.reporter
        earlier, reporter.errors = reporter.errors, self.reporter.errors
        if earlier is not reporter.errors:
            reporter.errors.extend(earlier)

    @staticmethod
    def _release(outlets: Sequence[Outlet], started: float) -> None:
        for outlet in outlets:
            outlet.begin_release()
        for outlet in outlets:
            outlet.wait_for_release(started)
