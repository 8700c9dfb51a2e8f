"""`Model`: `fit` and `evaluate` for a plain `torch.nn.Module`."""

import contextlib
import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._utils.arguments import checked_text
from ..._utils.ranks import current_rank
from ...backends.stdout.callback import StdoutCallback
from ...hooks import gate
from ...hooks.runner import as_callbacks
from .inputs import (
    as_eval_loaders,
    as_loader,
    check_callable,
    check_evaluation_ends,
    check_positive,
    is_pipeline,
    name_of,
    named_metrics,
    optimizer_settings,
    pipeline_defaults,
)


class Model:
    """Gives a `torch.nn.Module` the `model.fit` of Keras and Paddle. Lightning runs the loop.

    Args:
        net: The module to train. It is called with all but the last item of each batch, or with
            the entries of a dict that its `forward` names.

    Example:
        model = Model(net)
        model.prepare(optimizer, nn.CrossEntropyLoss(), metrics=accuracy)
        model.fit(train_dataset, eval_dataset, batch_size=64, epochs=5, callbacks=suite)
    """

    def __init__(self, net: Any) -> None:
        import torch

        if not isinstance(net, torch.nn.Module):
            raise TypeError(f"Model takes a torch.nn.Module, and got a {type(net).__name__}.")
        self.net = net
        self._optimizer: Any = None
        self._loss: Callable[..., Any] | None = None
        self._metrics: dict[str, Any] = {}
        self._target: str | None = None

    def prepare(
        self,
        optimizer: Any = None,
        loss: Callable[..., Any] | None = None,
        metrics: Any = None,
        *,
        target: str | None = None,
    ) -> None:
        """Sets what `fit` and `evaluate` use.

        Args:
            optimizer: A torch optimizer over the net's parameters. `evaluate` needs none.
            loss: A function `(outputs, targets)` that returns the batch's mean loss.
            metrics: Functions `(outputs, targets)` or torchmetrics objects: one, a list, or a dict
                that names them.
            target: For batches that are dicts, the key of the targets. By default it is the one of
                `labels`, `label`, `targets`, `target` and `y` that the batch has.
        """
        if optimizer is not None and not hasattr(optimizer, "param_groups"):
            raise TypeError(
                f"optimizer={optimizer!r} is not a torch optimizer. "
                "Pass one such as torch.optim.Adam(net.parameters())."
            )
        if loss is not None:
            check_callable("loss", loss)
        self._target = checked_text("target", target)
        self._optimizer, self._loss, self._metrics = optimizer, loss, named_metrics(metrics)

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        batch_size: int = 32,
        epochs: int | None = None,
        callbacks: Any = None,
        *,
        shuffle: bool = True,
        num_workers: int = 0,
        ckpt_path: str | os.PathLike[str] | None = None,
        **trainer_options: Any,
    ) -> None:
        """Trains the net, and evaluates it after each epoch.

        Args:
            train_data: A dataset of `(*inputs, target)`, or a loader or a `Pipeline` of such
                batches. An endless pipeline needs `max_steps`.
            eval_data: The same, or a dict that names several.
            batch_size: For datasets. A loader keeps its own, as it keeps its order and workers.
            epochs: The number of passes over `train_data`: one, or as many as `max_steps` takes.
            callbacks: One callback or a list. Lightning's own may be among them.
                The default is a `StdoutCallback`; an empty list prints nothing.
            shuffle: Whether to shuffle a training dataset in each epoch.
            num_workers: The number of processes that load a dataset.
            ckpt_path: A Lightning checkpoint to resume from.
            **trainer_options: For `lightning.Trainer`, such as `precision`, `accelerator`,
                `accumulate_grad_batches`, `gradient_clip_val` or `max_steps`.
        """
        if self._optimizer is None or self._loss is None:
            raise RuntimeError(
                "fit() needs an optimizer and a loss. Call prepare(optimizer, loss)."
            )
        if epochs is None and trainer_options.get("max_steps", -1) < 0:
            epochs = 1
        if epochs is not None:
            check_positive("epochs", epochs)
        if isinstance(train_data, Iterator) and (epochs or 1) > 1:
            raise ValueError(
                f"train_data is a {type(train_data).__name__}, which is used up after one epoch. "
                "Pass a dataset or a loader."
            )
        if "max_epochs" in trainer_options:
            raise TypeError("fit() takes the number of epochs as epochs=, not as max_epochs=.")
        train_loader = as_loader("train_data", train_data, batch_size, num_workers, shuffle)
        eval_loaders = None
        if eval_data is not None:
            from .evaluation import without_padding

            eval_loaders = as_eval_loaders(eval_data, batch_size, num_workers)
            eval_loaders = without_padding(eval_loaders, trainer_options.get("strategy"))
        settings = {
            "batch_size": getattr(train_loader, "batch_size", None),
            "epochs": epochs,
            "loss": name_of(self._loss),
            "optimizer": {
                "name": type(self._optimizer).__name__,
                **optimizer_settings(self._optimizer),
            },
            **{k: v for k, v in trainer_options.items() if isinstance(v, str | int | float)},
        }
        is_one_pass = isinstance(train_data, Iterator)
        options = {"max_epochs": epochs or (1 if is_one_pass else -1), **trainer_options}
        if eval_loaders is None:
            options["limit_val_batches"] = 0
        check_evaluation_ends(eval_loaders, "limit_val_batches", options)
        helpers = []
        if is_pipeline(train_loader):
            from ...data.lightning import RestorePipeline

            options = pipeline_defaults(train_loader, options) | options
            if ckpt_path is None:
                train_loader.sampler.begin_fit()
            else:
                helpers.append(RestorePipeline())
        with self._trainer(callbacks, helpers, settings, options) as (trainer, module):
            # Lightning keeps the mode that it finds. A part frozen in eval mode stays so.
            if not self.net.training:
                self.net.train()
            trainer.fit(module, train_loader, eval_loaders, ckpt_path=ckpt_path)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 32,
        callbacks: Any = None,
        *,
        phase: str = "eval",
        num_workers: int = 0,
        **trainer_options: Any,
    ) -> dict[str, float]:
        """Returns the loss and the metrics over all of `eval_data`, and logs them.

        With the callbacks of an earlier `fit`, the values join that run at its last step.
        `phase="test"` writes them as `test/<name>`. The other arguments are those of `fit`.
        """
        if self._loss is None and not self._metrics:
            raise RuntimeError("evaluate() needs a loss or a metric. Call prepare(loss=...) first.")
        if phase not in ("eval", "test"):
            raise ValueError(f'phase={phase!r} is not known. Use "eval" or "test".')
        loaders = as_eval_loaders(eval_data, batch_size, num_workers)
        limit = "limit_test_batches" if phase == "test" else "limit_val_batches"
        check_evaluation_ends(loaders, limit, trainer_options)
        from .evaluation import Results, without_padding

        loaders = without_padding(loaders, trainer_options.get("strategy"))
        with (
            Results() as results,
            self._trainer(callbacks, [results], {}, trainer_options) as (trainer, module),
        ):
            (trainer.test if phase == "test" else trainer.validate)(module, loaders, verbose=False)
            return results.read()

    @contextlib.contextmanager
    def _trainer(
        self,
        callbacks: Any,
        ours: list[Any],
        settings: dict[str, Any],
        options: dict[str, Any],
    ) -> Iterator[tuple[Any, Any]]:
        import lightning.pytorch as lightning

        from .module import Supervised

        given = [StdoutCallback()] if callbacks is None else callbacks
        given = (
            list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        )
        theirs = [callback for callback in given if gate.door.was_appended_by_a_host(callback)]

        def has(kind: type) -> bool:
            return any(isinstance(callback, kind) for callback in theirs)

        defaults: dict[str, Any] = {
            **_placement("strategy" in options),
            "logger": False,
            "num_sanity_val_steps": 0,
            "enable_model_summary": False,
            "enable_progress_bar": has(lightning.callbacks.ProgressBar),
            "enable_checkpointing": has(lightning.callbacks.Checkpoint),
        }
        module = Supervised(
            self.net,
            self._optimizer,
            self._loss,
            self._metrics,
            settings,
            bool(theirs),
            self._target,
        )
        others = as_callbacks(
            [callback for callback in given if not gate.door.was_appended_by_a_host(callback)]
        )
        everyone: list[Any] = [*others, *ours, *theirs]
        with _quiet_lightning():
            try:
                trainer = lightning.Trainer(callbacks=everyone, **(defaults | options))
                yield trainer, module
                if trainer.interrupted:  # Up to 2.3, Lightning returns from Ctrl-C as from a fit.
                    raise KeyboardInterrupt
            except SystemExit as stop:
                # Lightning turns Ctrl-C into an exit, which would also end a prompt's session.
                if isinstance(stop.__context__, KeyboardInterrupt):
                    raise stop.__context__ from None
                raise


def _placement(has_strategy: bool) -> dict[str, Any]:
    """Under a launcher, each process is one device. On the CPU, "auto" would leave them apart."""
    world_size = current_rank()[1]
    if world_size == 1:
        return {"devices": "auto" if has_strategy else 1}
    if not (on_this_node := int(os.environ.get("LOCAL_WORLD_SIZE", "0"))):
        return {"devices": "auto"}
    return {"devices": on_this_node, "num_nodes": world_size // on_this_node, "strategy": "ddp"}


@contextlib.contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hides advice about a Trainer that the user never made."""
    logger = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    loggers = {
        log: log.level
        for log in (logger, logging.getLogger("lightning.fabric.utilities.rank_zero"))
    }
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", ".*(does not have many workers|LeafSpec|You defined a `valid)"
        )
        try:
            for log in loggers:
                log.setLevel(logging.WARNING)
            yield
        finally:
            for log, level in loggers.items():
                log.setLevel(level)
