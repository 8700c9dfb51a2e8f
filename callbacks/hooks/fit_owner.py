"""Between fits: where the next one starts, and how it begins, or joins one that is running."""

import threading
from collections.abc import Mapping
from typing import Any

from .._utils.problems import warn
from ..metrics.aggregation.observer import Observer
from ..metrics.export.handle import BackendHandle
from ..metrics.export.planning import named_run
from ..metrics.progress import Progress
from ..runs.preemption import Preempted
from ..runs.run import Run
from . import current_fit, data_workers, optimizer_steps
from .binding import binding_of
from .callback import HOOKS
from .fit import AbandonedFitError, Fit
from .loop import Loop
from .runner import HookRunner, as_callbacks
from .saved_state import restore_state, saved_state
from .training_loop import TrainingLoop
from .turns import wait_for_turn

_SHARED = (
    "Training began with callback objects that another training loop was still using, so that "
    "loop's run was closed. Create new callbacks for each loop. To evaluate during training, call "
    "the evaluation hooks without opening another `with CallbackList(...)` block."
)


class FitOwner:
    """The half of `Hooks` that begins and ends fits.

    Attributes:
        fit: The running fit: its own, or the one inside which it evaluates.
        progress: That fit's, or else the last one's or the next one's.
    """

    def __init__(self, callbacks: object, host: TrainingLoop) -> None:
        self.callbacks = as_callbacks(callbacks)
        self.host = host
        self.loop = Loop(self)
        self.fit: Fit | None = None
        self.progress = Progress()
        self.start = (0, 0)  # The step and the epoch at which the next fit begins.
        self._runner = HookRunner(())
        self._listeners = self._runner.listeners
        self._was_cut_off = False
        self._rank = 0  # That of its last training. Loaded state is rank 0's.
        self._retried: list[BackendHandle] = []

    @property
    def is_in_hook(self) -> bool:
        return self._runner.depth > 0

    @property
    def is_nested(self) -> bool:
        """Whether it evaluates inside another loop's fit."""
        return self.fit is not None and self.fit.host is not self.host

    def wants(self, hook: str | None = None) -> bool:
        """Whether a callback listens to `hook`; with None, whether values are recorded."""
        return bool(self._listeners[hook] if hook else self.fit and self.fit.recorder)

    def start_at(self, step: int, epoch: int = 0) -> None:
        """Where the next fit begins, and the evaluations before it."""
        self.start = (step, epoch)
        if self.fit is None:
            self.progress = Progress(step, epoch)

    def resumed_position(self, counted: tuple[int, int] | None = None) -> tuple[int, int]:
        """For a loop that restores nothing: that of loaded state, or else the one that the loop
        has `counted`, or else that of the run which `continue_run` names."""
        if position := self.loaded_position or counted:
            return position
        return (run.next_epoch if (run := self.named_run()) else None) or (0, 0)

    @property
    def loaded_position(self) -> tuple[int, int] | None:
        """The step and the epoch of the state that was loaded for the next fit."""
        return next(filter(None, (binding_of(c).saved_position for c in self.callbacks)), None)

    @property
    def continue_run(self) -> str | bool | None:
        """What the destinations were given, where any was."""
        given = (handle.options.continue_run for handle in HookRunner(self.callbacks).backends)
        return next((option for option in given if option is not None), None)

    @property
    def may_go_on(self) -> bool:
        """Whether a loop that counts from 0 again has a run in which its steps could go on."""
        return HookRunner(self.callbacks).has_destination and self.continue_run is not False

    def named_run(self) -> Run | None:
        """The record of the run that `continue_run` names."""
        runs = map(named_run, HookRunner(self.callbacks).backends)
        return next((run for run in runs if run is not None and run.attempt), None)

    def earlier_fit(self) -> Progress | None:
        """Where the loop's optimizers stopped, if the next fit goes on with them."""
        if not self.may_go_on:
            return None
        wait_for_turn(self.callbacks)
        self._end_or_find_other_fits(training=True)  # It may have died without a word.
        return optimizer_steps.end_of_last_fit(self.host.optimizers, self.host.label)

    def state_dict(self) -> dict[str, Any]:
        if self.fit is not None:
            return self.fit.state_dict()
        return saved_state(self.callbacks, self.progress.step, self.progress.epoch, self._rank)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next fit continue the saved run."""
        restore_state(self.callbacks, state)
        self._rank = 0
        self.start_at(state["step"], state["epoch"])

    def log(self, values: Mapping[str, Any], reduce: str = "mean", weight: Any = None) -> None:
        if (fit := self.fit) is not None:
            fit.record(values, reduce, weight)

    def attach(self) -> None:
        """Lets the callbacks see this loop before its fit begins."""
        wait_for_turn(self.callbacks)
        current_fit.set_up_a_fit(self.fit is None)
        for callback in self.callbacks:
            binding_of(callback).attach(self)

    def retry(self, failed: "FitOwner", cause: str) -> None:
        """Makes the next fit take the place of a running one, in its run, from where it began."""
        if failed.fit is not None:
            self._retried = list(failed.fit.runner.backends)
            for handle in self._retried:
                handle.keep_open()
            failed.fit.end_for_retry(cause)

    def open(self, *, training: bool = False) -> Fit:
        """Begins a fit, or a run for several evaluations. The first hook does so by itself."""
        wait_for_turn(self.callbacks)
        if (outer := self._end_or_find_other_fits(training)) is not None:
            return self._join(outer)
        host = self.host
        if training and not (host.always_ends or self.start[0]):
            self.start = self._where_the_optimizer_is()
        self.progress = Progress(*self.start, host.total_steps, host.has_epochs, training)
        if training:
            self.start = (0, 0)
            optimizer_steps.note_fit(host.optimizers, host.label, self.progress)
        self._runner = HookRunner(self.callbacks)
        self._listeners = self._runner.listeners
        self.fit = fit = Fit(self._runner, self.host, self.progress)
        self._rank = fit.rank if training else self._rank
        fit.call_at_close(self._detach_callbacks)
        for callback in self.callbacks:
            binding_of(callback).begin_fit(self, training)
        retried, self._retried = self._retried, []
        for handle in retried:
            handle.stop_keeping_open()
        try:
            fit.open(is_retry=bool(retried))
        except BaseException as error:
            fit.close(error)
            raise
        current_fit.set_up_a_fit(False)
        self._become_current(fit)
        fit.reporter.raise_pending()
        return fit

    def close(self) -> None:
        """Delivers everything, and finishes the run. Inside another's fit, that one goes on."""
        if self.fit is None or self.is_nested:
            self._detach_callbacks()
        else:
            self.fit.close()

    def on_failure(self, error: BaseException) -> None:
        if (fit := self.fit) is not None and not self.is_nested:
            fit.fail(error)
            is_the_loaders = isinstance(error, Exception) and data_workers.has_raised(error)
            if is_the_loaders and isinstance(fit.outcome, Preempted):  # The signal killed a worker.
                raise fit.outcome from error
            return
        try:
            if self.fit is None and any(
                binding_of(c).attached[:1] == (self,) for c in self.callbacks
            ):
                self._runner = HookRunner(self.callbacks)
                self._runner.call(self._runner.listeners["on_failure"], [error])
        finally:
            self._detach_callbacks()

    def _where_the_optimizer_is(self) -> tuple[int, int]:
        """For a hand-written loop that has given no step."""
        if self.loaded_position is not None:
            return self.loaded_position
        # A `total_steps` is on the loop's own count, which it must then give as well.
        if self.host.total_steps is None and (earlier := self.earlier_fit()) is not None:
            return earlier.step, earlier.epoch
        step = optimizer_steps.counted_updates(self.host.optimizers) if self.continue_run else 0
        return step, self.start[1]

    def _end_or_find_other_fits(self, training: bool) -> Fit | None:
        """An evaluation joins a live fit of its callbacks. Any other fit of theirs has died."""
        attached = (hooks for one in self.callbacks for hooks in binding_of(one).attached)
        theirs = dict.fromkeys(filter(None, (hooks.fit for hooks in (self, *attached))))
        for fit in [*theirs, *(fits[-1] for fits in current_fit.fits_of_this_caller())]:
            if fit.is_open and ((training and fit in theirs) or not fit.host.is_alive()):
                is_elsewhere = (
                    fit.thread is not threading.current_thread() and fit.thread.is_alive()
                )
                is_running = fit.runner.depth or is_elsewhere or fit.host.always_ends
                if is_running and fit.host.is_alive():
                    warn(_SHARED)
                fit.abandon(AbandonedFitError("another fit began before it had ended"))
        return next((fit for fit in theirs if fit.is_open), None)

    def _report_if_cut_off(self) -> None:
        """A hand-written loop that seemed dead has turned out to be running."""
        if self._was_cut_off:
            warn(f"{_SHARED} Unless its optimizer is known, the first loop goes on as a new run.")

    def _join(self, outer: Fit) -> Fit:
        if self.fit is outer:
            return outer
        known = set(map(id, outer.runner.callbacks))
        added = HookRunner([one for one in self.callbacks if id(one) not in known])
        for handle in added.backends:
            outer.warn_once(
                ("not in the fit", handle.backend.label),
                f"This evaluation is not written to {handle.backend.label}: it shares callbacks "
                "with the training that is running, so it goes to that training's logs only. Add "
                f"the callback for {handle.backend.label} to the training's callbacks, or "
                "evaluate with that callback alone.",
            )
        guests = [one for one in added.callbacks if not isinstance(one, Observer)]
        self.fit, self.progress, self._runner = outer, outer.progress, outer.runner
        listeners = HookRunner(guests).listeners
        self._listeners = {name: outer.runner.listeners[name] + listeners[name] for name in HOOKS}
        outer.call_at_close(self._detach_callbacks)
        self.attach()
        self._time_hooks(outer)
        return outer

    def _become_current(self, fit: Fit) -> None:
        current_fit.add(fit)

    def _time_hooks(self, fit: Fit) -> None:
        """Only once a monitor has started the timeline, so that it costs nothing otherwise."""
        if fit.timeline.is_on and self.fit is fit:
            for name in HOOKS:
                setattr(self, name, fit.timeline.timed(getattr(self, name), fit.progress))

    def _detach_callbacks(self) -> None:
        fit, progress = self.fit, self.progress
        current_fit.set_up_a_fit(False)
        self._was_cut_off = fit is not None and fit.is_abandoned and not self.is_nested
        if fit is not None and self.is_nested:
            fit.evaluations.cut_short(owner=self)
            fit.forget_at_close(self._detach_callbacks)
        for callback in self.callbacks:
            binding_of(callback).detach(self, (progress.step, progress.epoch) if fit else None)
        for name in HOOKS if fit is not None and fit.timeline.is_on else ():
            vars(self).pop(name, None)
        if self.is_nested or any(self.start):
            self.progress = Progress(
                *self.start if any(self.start) else (progress.step, progress.epoch)
            )
        self.fit, self._runner = None, HookRunner(())
        self._listeners = self._runner.listeners
