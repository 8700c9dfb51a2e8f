"""One fit or evaluation: picks each destination's run, and connects the recorder to them."""

import time
from collections.abc import Sequence
from typing import Any

from ..rules.config import Config
from ..rules.problems import Reporter, warn
from ..rules.triggers import Trigger
from .channel import Channel
from .collector import Collector
from .feed import Feed
from .outlet import OPEN_SECONDS, Outlet
from .progress import Location, Progress
from .recorder import Recorder
from .runs import Run


class Session:
    def __init__(
        self,
        outlets: Sequence[Outlet],
        progress: Progress,
        model: Any,
        host_config: Config,
        default_every: int | None = None,
    ) -> None:
        """With no `default_every`, each backend chooses the windows that the user has not."""
        self.reporter = Reporter(strict=any(outlet.options.strict for outlet in outlets))
        self._outlets = outlets
        self._progress = progress
        self._host_config = host_config
        runs = _choose_runs(outlets, progress, model)
        self._channels = [
            outlet.start(run, progress, model) for outlet, run in zip(outlets, runs, strict=True)
        ]
        feeds = []
        for outlet, channel in zip(outlets, self._channels, strict=True):
            every = outlet.options.every or default_every
            trigger = channel.writer.default_trigger() if every is None else Trigger.parse(every)
            feeds.append(Feed(channel, outlet.options.keys, trigger, progress.step))
        self.recorder = Recorder(progress, self.reporter)
        self._collector = Collector(self.recorder, feeds, progress.step, self.reporter)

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

    def flush(self) -> bool:
        """Waits for at most `close_timeout`. Returns whether all that was logged is delivered."""
        started = time.monotonic()
        self._collector.flush(self._longest_timeout())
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
        timeout = self._longest_timeout()
        if not self._collector.finish(timeout):
            self.reporter.report(
                "device",
                f"The device did not give the last values within close_timeout={timeout:g} s, "
                "and they were not written. Look for a hung stream, or raise close_timeout.",
            )
        for outlet in self._outlets:
            outlet.note_end(self._progress, error, finished)
        self._progress.training = self._progress.evaluating = False
        self._release([o for o in self._outlets if not o.backend.closes_last], started)
        kept = [channel for channel in self._channels if channel.writer.location]
        self._progress.locations = self.locations
        self._progress.kept_name = kept[0].context.run.name if kept else None
        # Another backend may have used up the time, and the summary needs only a moment.
        last = [outlet for outlet in self._outlets if outlet.backend.closes_last]
        self._release(last, max(started, time.monotonic() + 1 - timeout))

    def _longest_timeout(self) -> float:
        return max(outlet.options.close_timeout for outlet in self._outlets)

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


def _choose_runs(outlets: Sequence[Outlet], progress: Progress, model: Any) -> list[Run]:
    """Decides for all destinations at once, so that they never disagree."""
    earlier = [o.run_to_continue(progress.training, progress.step, model) for o in outlets]
    continued = [run for run in earlier if run is not None]
    if not progress.training:
        for run in continued:
            if run.step >= progress.step:
                progress.step, progress.epoch = run.step, run.epoch
    elif passed := [run for run in continued if run.finished and progress.step < run.step]:
        # A branch must not hide the end of the run that it comes from.
        if any(isinstance(outlet.options.continue_run, str) for outlet in outlets):
            warn(
                f"Run {passed[0].name!r} finished at step {passed[0].step}, and this fit starts at "
                f"step {progress.step}, so it is a new run. To continue, start from that step."
            )
        earlier = [None] * len(outlets)

    runs = [run or _opened_ahead(outlet) for outlet, run in zip(outlets, earlier, strict=True)]
    like = next(filter(None, runs), None)
    starts_anew = any(outlet.options.continue_run is False for outlet in outlets)
    if like is None or (starts_anew and like.trained):
        like = Run.new()
    return [run or outlet.new_run(like) for outlet, run in zip(outlets, runs, strict=True)]


def _opened_ahead(outlet: Outlet) -> Run | None:
    """A run that is open and has seen no fit yet is waiting for this one."""
    run = outlet.run
    return run if outlet.channel is not None and run is not None and not run.trained else None
