"""What a fit and its monitors may ask of the loop that runs it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._utils.arguments import checked_count
from .._utils.modules import loaded
from .._utils.ranks import current_rank
from .._utils.tensors.tokens import tokens_in
from .meshes import checked_mesh


class TrainingLoop:
    """The half of `Host` that answers questions.

    Attributes:
        model, optimizers: What callbacks see in `self.loop`. Optimizers give `train/lr`.
        mesh: How the loop has split the job, in a form that `CallbackList` takes, if it knows.
        total_steps: The step at which the fit will end, where that is known.
        config: The loop's own hyperparameters, in any form that `log_config` takes.
        run_name: The loop's own name for a new run. A destination's `name=` wins.
    """

    # What messages call it.
    label = "the loop"
    # Our hooks that this loop cannot serve, each with the reason and the way out.
    lacks: Mapping[str, str] = {}
    # Whether `on_train_end` and `on_eval_end` always come, unless an exception is in the way.
    always_ends = True
    # Whether hooks see names as they were logged, and `val_loss` is not shown as `loss`.
    keeps_names = False
    # Whether its steps come in epochs. If not, no epoch is shown beside them.
    has_epochs = True
    # Whether a script gives each value's step, and no batches are counted.
    gives_steps = False
    # Whether the model may change after a step has ended, so that the last step's is not final.
    updates_between_steps = False
    # Whether the time from one batch's end to the next one's beginning is the wait for data.
    shows_data_waits = True

    model: Any = None
    optimizers: Sequence[Any] = ()
    mesh: Any = None
    total_steps: int | None = None
    config: object = None
    run_name: str | None = None

    def describe(
        self,
        *,
        model: Any = None,
        optimizer: Any = None,
        total_steps: int | None = None,
        mesh: Any = None,
    ) -> None:
        """Takes `CallbackList`'s keywords. None leaves each as it is."""
        if model is not None:
            self.model = _as_one_module(model)
        if optimizer is not None:
            several = isinstance(optimizer, list | tuple)
            self.optimizers = tuple(optimizer) if several else (optimizer,)
        if total_steps is not None:
            self.total_steps = checked_count("total_steps", total_steps)
        if mesh is not None:
            self.mesh = checked_mesh(mesh)

    def ranks(self) -> tuple[int, int]:
        """This process's global rank, and the number of processes."""
        return current_rank()

    def calls(self, name: str) -> bool:
        """Whether it calls a callback's method of this name, which is none of our hooks."""
        return False

    def is_alive(self) -> bool:
        """False once its fit has died without a word."""
        return True

    def catch_up(self) -> None:
        """Ends a batch that is done and not yet told, before an evaluation or a dead fit's end."""

    def step_goes_on(self) -> bool:
        """Asked when a save is due: whether this step has more values to come, as from an
        evaluation, that a resumed fit would skip. If so, call `hooks.finish_step()` after them."""
        return False

    def prepare_model(self) -> None:
        """Called before a callback looks at the model."""

    def request_stop(self) -> None:
        """Called once a callback has asked to stop. A monitor may ask from its own thread."""

    def end_as_on_sigterm(self, handler: Any) -> bool:
        """After a save for pre-emption. True if the loop has a way of its own, and now takes it.

        `handler` is the one that SIGTERM had when the fit began.
        """
        return False

    def current_batch(self) -> Any:
        """The training batch under way, where the loop shows it."""
        return None

    def batch_tokens(self) -> Any:
        """How many tokens that batch has, without its padding. None if it shows none."""
        return tokens_in(self.current_batch())

    def feature_importance(self) -> tuple[Sequence[str], Any, Any] | None:
        """The features' names, usage counts and gains, if the model keeps them."""
        return None

    def save_checkpoint(self, path: Path) -> bool:
        """Writes files whose names start with `path`'s. False if the loop has no format."""
        return False


class HandWritten(TrainingLoop):
    always_ends = False
    keeps_names = True


def _as_one_module(model: Any) -> Any:
    """A rank of a pipeline has a list of its stages."""
    nn = loaded("torch.nn")
    parts = model if type(model) in (list, tuple) else ()
    if nn is None or not parts or not all(isinstance(part, nn.Module) for part in parts):
        return model
    return model[0] if len(model) == 1 else nn.ModuleList(model)
