"""The hooks of several callbacks, for a hand-written loop."""

from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import Any

from .._utils.shutdown import failure_in
from .callback import Callback
from .hooks import Driver, Logs, checked_count
from .loop import Loop
from .saved_state import as_members, restore_state, saved_state


class CallbackList:
    """Calls each hook on all of its callbacks, and counts the steps.

    As a context manager it begins and ends training, and marks the run failed on an exception.

    Args:
        callbacks: One callback or a list. Monitors run before destinations, whatever the order.
        model: What callbacks see as `self.loop.model`.
        optimizer: One optimizer or a list. Its learning rate is logged as `train/lr`.
        step: The number of updates already made, for a fit that continues.
        total_steps: The step at which the fit will end, for the progress bar and the time left.

    Example:
        with CallbackList(suite, model=net, optimizer=optimizer) as hooks:
            for i, batch in enumerate(loader):
                ...
                hooks.on_train_batch_end(i, {"loss": loss})
    """

    def __init__(
        self,
        callbacks: "Callback | Iterable[Callback | CallbackList] | None" = None,
        *,
        model: Any = None,
        optimizer: Any = None,
        step: int = 0,
        total_steps: int | None = None,
    ) -> None:
        self._members = as_members(callbacks)
        self._driver = driver = Driver(self._members)
        driver.describe(model, optimizer, total_steps)
        self._start_at(checked_count("step", step), 0)

    @property
    def loop(self) -> Loop:
        """What the callbacks see as `self.loop`."""
        return self._driver.loop

    def on_train_begin(self, logs: Logs = None) -> None:
        """Opens the run. Waits up to 10 s for a backend that is slow to open."""
        self._driver.on_train_begin(logs)

    def on_train_end(self, logs: Logs = None) -> None:
        """Delivers everything, and finishes the run."""
        self._driver.on_train_end(logs)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._driver.on_epoch_begin(epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Training values in `logs` are written as `train/<name>_epoch`."""
        self._driver.on_epoch_end(epoch, logs)

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        self._driver.on_train_batch_begin(step, logs)

    def on_gradients(self) -> None:
        """Call it after unscaling the gradients and before clipping them."""
        self._driver.on_gradients()

    def on_update(self) -> None:
        """Not needed: `on_train_batch_end` counts the update, and calls `on_update` hooks once."""
        self._driver.on_update()

    def on_train_batch_end(self, step: int, logs: Logs = None, *, updated: bool = True) -> None:
        """Pass `updated=False` for a batch that only accumulated gradients."""
        self._driver.on_train_batch_end(step, logs, updated=bool(updated))

    def on_eval_begin(self, logs: Logs = None) -> None:
        """`logs` may hold `phase` (`"eval"` or `"test"`) and the dataset's `name`."""
        self._driver.on_eval_begin(logs)

    def on_eval_batch_end(self, step: int, logs: Logs = None) -> None:
        self._driver.on_eval_batch_end(step, logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        """A value in `logs` wins over the mean of the batches."""
        self._driver.on_eval_end(logs)

    def on_failure(self, error: BaseException) -> None:
        """Delivers everything, and marks the run failed."""
        self._driver.on_failure(error)

    def state_dict(self) -> dict[str, Any]:
        """The step, the epoch, the run's identity and each callback's state, for a checkpoint."""
        return saved_state(self._members, self.loop.step, self.loop.epoch)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Makes the next fit continue the saved run. Call it before training begins."""
        if self._driver.is_open:
            raise RuntimeError(
                "load_state_dict() came after training had begun, when the run was already chosen. "
                "Call it before on_train_begin() or the with block."
            )
        self._start_at(*restore_state(self._members, state_dict))

    def __iter__(self) -> Iterator[Callback]:
        return iter(self._members)

    def __enter__(self) -> "CallbackList":
        try:
            self.on_train_begin()
        except BaseException as error:
            self.on_failure(error)
            raise
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if (failure := failure_in(error)) is None:
            self.on_train_end()
        else:
            self.on_failure(failure)

    def __getstate__(self) -> dict[str, Any]:
        """A copy is not running. Its next fit starts where this list is, or would start."""
        driver, loop = self._driver, self.loop
        return {
            "callbacks": self._members,
            "model": loop.model,
            "optimizer": list(loop.optimizers),
            "total_steps": driver.progress.total_steps,
            "start": (loop.step, loop.epoch) if driver.is_open else driver.start,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        CallbackList.__init__(self, **{k: v for k, v in state.items() if k != "start"})
        self._start_at(*state["start"])

    def _start_at(self, step: int, epoch: int) -> None:
        progress = self._driver.progress
        self._driver.start = (progress.step, progress.epoch) = (step, epoch)
