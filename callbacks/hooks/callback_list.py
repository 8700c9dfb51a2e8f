"""The hooks of several callbacks, for a hand-written loop."""

from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import Any

from .._utils.arguments import checked_count
from .._utils.shutdown import failure_in
from .callback import Callback
from .hooks import Hooks, Logs
from .loop import Loop
from .training_loop import HandWritten


class CallbackList:
    """Calls each hook on all of its callbacks, and counts the steps.

    As a context manager it begins and ends training, and marks the run failed on an exception.

    Args:
        callbacks: One callback or a list. Monitors run before destinations, whatever the order.
        model: What callbacks see as `self.loop.model`. Several torch modules in a list, such as a
            rank's pipeline stages, become a `ModuleList`.
        optimizer: One optimizer or a list. Its learning rate is logged as `train/lr`.
        step: The number of updates already made, for a fit that continues. Without it or
            `total_steps`, an optimizer that has served an earlier fit goes on from there.
        total_steps: The step at which the fit will end, for the progress bar and the time left.
        mesh: How the job is split over its ranks: a `DeviceMesh` with dimensions such as `"dp"`,
            `"tp"`, `"pp"` and `"cp"`, or a dict of their sizes with the outermost first. By default
            it is Accelerate's or the model's.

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
        mesh: Any = None,
    ) -> None:
        self._hooks = Hooks(callbacks, HandWritten())
        self._hooks.host.describe(
            model=model, optimizer=optimizer, total_steps=total_steps, mesh=mesh
        )
        self._hooks.start_at(checked_count("step", step))

    @property
    def loop(self) -> Loop:
        """What the callbacks see as `self.loop`."""
        return self._hooks.loop

    def on_train_begin(self, logs: Logs = None) -> None:
        """Opens the run. Waits up to 10 s for a backend that is slow to open."""
        self._hooks.on_train_begin(logs)

    def on_train_end(self, logs: Logs = None) -> None:
        """Delivers everything, and finishes the run."""
        self._hooks.on_train_end(logs)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._hooks.on_epoch_begin(epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Training values in `logs` are written as `train/<name>_epoch`."""
        self._hooks.on_epoch_end(epoch, logs)

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        self._hooks.on_train_batch_begin(step, logs)

    def on_gradients(self, optimizer: Any = None) -> None:
        """Call it after unscaling the gradients and before clipping them.

        Args:
            optimizer: Of several, the one that steps next.
        """
        self._hooks.on_gradients(optimizer)

    def on_update(self) -> None:
        """Not needed: `on_train_batch_end` counts the update, and calls `on_update` hooks once."""
        self._hooks.on_update()

    def on_train_batch_end(self, step: int, logs: Logs = None, *, updated: bool = True) -> None:
        """Pass `updated=False` for a batch that only accumulated gradients."""
        self._hooks.on_train_batch_end(step, logs, updated=1 if updated else 0)

    def on_eval_begin(self, logs: Logs = None) -> None:
        """`logs` may hold `phase` (`"eval"` or `"test"`) and the dataset's `name`."""
        self._hooks.on_eval_begin(logs)

    def on_eval_batch_end(self, step: int, logs: Logs = None) -> None:
        self._hooks.on_eval_batch_end(step, logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        """A value in `logs` wins over the mean of the batches."""
        self._hooks.on_eval_end(logs)

    def on_failure(self, error: BaseException) -> None:
        """Delivers everything, and marks the run failed."""
        self._hooks.on_failure(error)

    def state_dict(self) -> dict[str, Any]:
        """The step, the epoch, the run's identity and each callback's state, for a checkpoint."""
        return self._hooks.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Makes the next fit continue the saved run. Call it before training begins."""
        if self._hooks.fit is not None:
            raise RuntimeError(
                "load_state_dict() came after training had begun, when the run was already chosen. "
                "Call it before on_train_begin() or the with block."
            )
        self._hooks.load_state_dict(state_dict)

    def __iter__(self) -> Iterator[Callback]:
        return iter(self._hooks.callbacks)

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
        hooks, loop = self._hooks, self.loop
        return {
            "callbacks": hooks.callbacks,
            "model": loop.model,
            "optimizer": list(loop.optimizers),
            "total_steps": hooks.host.total_steps,
            "mesh": hooks.host.mesh,
            "start": hooks.start if hooks.fit is None else (loop.step, loop.epoch),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        CallbackList.__init__(self, **{k: v for k, v in state.items() if k != "start"})
        self._hooks.start_at(*state["start"])
