"""A destination's life across fits: its options, the run it wrote last, and the one it has open."""

import contextlib
import copy
import os
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ..._utils import shutdown
from ..._utils.config import Config
from ..._utils.keys import KeyFilter
from ..._utils.modes import Mode, effective_mode
from ..._utils.preemption import Preempted
from ..._utils.problems import Reporter, warn
from ...runs.run import Run
from ...values.scalars.points import NO_POINTS
from ..progress import Progress
from .backend import Backend, Context
from .pending import Carry
from .worker import Channel, Rescue

STATE_VERSION = 1
# Training starts within 10 s, whatever a backend does.
OPEN_SECONDS = 9.5
_RECORD_SECONDS = 4.0
_STARTS_KEPT = 100
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Settings:
    every: int | str | None
    keys: KeyFilter
    config: Config
    mode: str | None
    continue_run: str | bool | None
    strict: bool
    close_timeout: float
    rescue: Rescue


class Outlet:
    def __init__(self, backend: Backend, options: Settings) -> None:
        self.backend = backend
        self.options = options
        self.run: Run | None = None
        self.holds = 0
        self.sessions = 0  # A fit and a `MetricWriter`, say, may share the open run.
        self.carry: Carry | None = None  # For the checkpoint that is being saved.
        self._carried: Carry | None = None
        self._restored: Run | None = None
        self._model: weakref.ref[Any] | None = None
        self._channel: Channel | None = None
        self._channel_pid = 0
        self._released: Context | None = None
        self._error: BaseException | None = None

    def idle_copy(self) -> "Outlet":
        """A copy has the same options and knows the same run, but has nothing open."""
        idle = Outlet(self.backend, self.options)
        idle.run, idle._restored = copy.deepcopy((self.run, self._restored))
        return idle

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.idle_copy())

    @property
    def mode(self) -> Mode:
        return self.mode_under(None)

    def mode_under(self, limit: str | None) -> Mode:
        mode = effective_mode(limit, effective_mode(self.options.mode, self.backend.mode()))
        return "disabled" if mode == "offline" and self.backend.needs_network else mode

    @property
    def channel(self) -> Channel | None:
        # A forked child inherits the object, but not its thread.
        return self._channel if self._channel_pid == os.getpid() else None

    def state_dict(self) -> dict[str, Any]:
        run = self._restored or self.run
        if run is None:
            return {}
        carry = self._carried if self._restored else self.carry
        return {
            "version": STATE_VERSION,
            "id": run.id,
            "name": run.name,
            "backend_id": run.backend_id,
            "attempt": run.notes.get("attempt", 1),
            **({} if carry is None else {"carry": carry.state_dict()}),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            check_version(state, STATE_VERSION)
            notes = {"attempt": state.get("attempt", 1)}
            self._restored = Run(
                state["id"], state["name"], notes=notes, backend_id=state["backend_id"]
            )
            self._carried = Carry.from_state(state["carry"]) if "carry" in state else None

    def take_carry(self, run: Run, progress: Progress) -> Carry:
        """Call it before `start`. Only a fit that continues the checkpoint's run gets anything."""
        carry, self._carried = self._carried, None
        if carry is None or not (progress.training and progress.step and run.notes.get("attempt")):
            return Carry()
        # A fit that ended at this very step has written its last windows.
        return carry._replace(open_windows=NO_POINTS) if run.step == progress.step else carry

    def run_to_continue(self, training: bool, step: int, model: Any) -> Run | None:
        """The earlier run that a fit from `step`, or an evaluation of `model`, belongs to."""
        restored, self._restored = self._restored, None
        wish = self.options.continue_run
        if self.channel is not None and (self.sessions or not training):
            return self.run
        if training and wish is False:
            return None
        if restored is not None and wish is not False and (step > 0 or not training):
            run = self._recorded(restored)
            if training:
                self._report_gap(restored, run, step)
            return run
        if self.run is not None and (step > 0 if training else self._saw(model)):
            return self.run
        return self._named(wish) if isinstance(wish, str) else None

    def last_epoch_end(self) -> tuple[int, int] | None:
        """Where the run that `continue_run` names goes on, for a host that has no counter."""
        wish = self.options.continue_run
        run = self._find(wish) if isinstance(wish, str) else None
        return tuple(run.notes["next_epoch"]) if run and "next_epoch" in run.notes else None

    def new_run(self, like: Run) -> Run:
        wish = self.options.continue_run
        return Run(like.id, self.backend.name or (wish if isinstance(wish, str) else like.name))

    def start(
        self,
        run: Run,
        progress: Progress,
        model: Any = None,
        mode: str | None = None,
        keeps_through: int | None = None,
    ) -> Channel:
        """Opens `run`, unless it is open already at a step that `progress` can go on from."""
        channel = self.channel
        if channel is not None and self.sessions:
            run.trained |= progress.training
            return channel
        goes_back = progress.training and progress.step < run.step
        if channel is not None and (run is not self.run or goes_back):
            self.close()
            channel = None
        self.run = run
        if model is not None:
            with contextlib.suppress(TypeError):
                self._model = weakref.ref(model)
        if progress.training:
            # A fit that takes up where another ended well is no new attempt.
            run.notes["attempt"] = run.notes.get("attempt", 0) + (not run.finished) or 1
            starts = run.notes.get("starts", [])[-_STARTS_KEPT:]
            run.notes["starts"] = [*starts, [run.notes["attempt"], progress.step]]
            run.trained, run.finished = True, False
        if progress.training or not run.trained:
            run.failed, self._error = False, None
            run.notes.pop("preempted", None)
        if channel is None:
            channel = self._open(run, progress, self.mode_under(mode), keeps_through)
        channel.context.progress = progress
        return channel

    def open_on_demand(self) -> Channel:
        """Opens the last run again, or else the one that the next fit will write."""
        channel = self.channel
        if channel is None:
            wish = self.options.continue_run
            run = self._recorded(self._restored) if self._restored else self.run
            run = run or (self._named(wish) if isinstance(wish, str) else None)
            run = run or self.new_run(Run.new())
            channel = self.start(run, Progress(run.step, run.epoch))
            channel.put_config(self.options.config)
        return channel

    def note_error(self, error: BaseException | None) -> None:
        assert self.run is not None
        if isinstance(error, Preempted):
            self.run.notes["preempted"] = True
        self._error = error or self._error

    def note_end(self, progress: Progress, trained: bool, finished: bool) -> None:
        assert self.run is not None
        if trained or progress.step >= self.run.step:
            self.run.step, self.run.epoch = progress.step, progress.epoch
        self.run.finished |= finished

    def begin_release(self) -> None:
        """Starts to deliver everything, and to finish the run unless a `with` block holds it."""
        if (channel := self.channel) is not None:
            channel.context.run.failed |= self._error is not None
            channel.begin_drain(close=not (self.holds or self.sessions), error=self._error)

    def wait_for_release(self, started: float) -> None:
        if (channel := self.channel) is None:
            return
        if not (self.holds or self.sessions):
            self._channel = self._error = None
            shutdown.forget(self._close_at_exit)
        self._released = channel.context
        channel.wait_for_drain(started + self.options.close_timeout)

    def save_record(self, started: float) -> None:
        """Of the run that was last released."""
        context, self._released = self._released, None
        if context is None:
            return
        run, ledger = context.run, self.backend.ledger(context.mode)

        def save() -> None:
            if ledger is not None and (recorded := ledger.find(run.name)) and recorded.id == run.id:
                try:
                    ledger.save(run)
                except Exception as error:
                    warn(f"The record of run {run.name!r} could not be updated ({error}).")

        _in_time(save, max(started + self.options.close_timeout - time.monotonic(), 0.2))

    def close(self, error: BaseException | None = None) -> None:
        """Finishes the open run, held or not."""
        if (channel := self.channel) is None:
            return
        holds, self.holds, self._error = self.holds, 0, error or self._error
        try:
            self.begin_release()
            self.wait_for_release(started := time.monotonic())
            self.save_record(started)
        finally:
            self.holds = holds
        if error is None:
            channel.context.reporter.raise_pending()
        channel.context.reporter.warn_pending()

    def _open(self, run: Run, progress: Progress, mode: Mode, keeps_through: int | None) -> Channel:
        options, first_step = self.options, progress.step if progress.training else None
        context = Context(
            run,
            progress,
            mode,
            options.close_timeout,
            Reporter(options.strict),
            first_step,
            first_step if keeps_through is None else keeps_through,
        )
        writer = self.backend.writer(context)
        writer.prepare()
        channel = Channel(self.backend.label, writer, options.keys, options.rescue)
        self._channel, self._channel_pid = channel, os.getpid()
        shutdown.close_at_exit(self._close_at_exit)
        return channel

    def _close_at_exit(self, error: BaseException | None) -> None:
        self.close(error)

    def _saw(self, model: Any) -> bool:
        return model is None or self._model is None or self._model() is model

    def _recorded(self, identity: Run) -> Run:
        """What is known of a run beyond its identity: how far it came, and how it ended."""
        if self.run is not None and (self.run.id, self.run.name) == (identity.id, identity.name):
            return self.run
        recorded = self._find(identity.name)
        if recorded is None or recorded.id != identity.id:
            return identity
        recorded.backend_id = recorded.backend_id or identity.backend_id
        recorded.notes.setdefault("attempt", identity.notes.get("attempt", 1))
        return recorded

    def _report_gap(self, restored: Run, run: Run, step: int) -> None:
        if self.backend.has_global_names or self.backend.ledger(self.mode) is None:
            return
        starts = run.notes.get("starts", ())
        later = [start for attempt, start in starts if attempt > restored.notes["attempt"]]
        if run is restored and not (self._carried and len(self._carried.undelivered)):
            warn(
                f"Run {run.name!r} was not found in the folder of {self.backend.label}, so it "
                f"lacks the steps up to {step}. Copy the run's folder there, to have them."
            )
        elif not run.finished and min(later, default=step) < step:
            warn(
                f"In {self.backend.label}, steps {min(later) + 1} to {step} are not this "
                "checkpoint's: a fit from an earlier one has replaced them. They are still on disk."
            )

    def _named(self, name: str) -> Run | None:
        return self._find(name) or (Run.named(name) if self.backend.has_global_names else None)

    def _find(self, name: str) -> Run | None:
        ledger = self.backend.ledger(self.mode)
        return None if ledger is None else _in_time(lambda: ledger.find(name))


def _in_time(work: Callable[[], _Result], seconds: float = _RECORD_SECONDS) -> _Result | None:
    """Gives up on a disk or a store that does not answer."""
    results: list[_Result] = []
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(min(seconds, _RECORD_SECONDS))
    return results[0] if results else None


def check_version(state: dict[str, Any], newest: int) -> None:
    version = state.get("version")
    if not isinstance(version, int) or version > newest:
        raise ValueError(
            f"This saved state has format version {version!r}, and this release reads up to "
            f"{newest}. Pass what state_dict() returned, or upgrade fit-callbacks."
        )
