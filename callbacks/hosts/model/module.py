"""The LightningModule behind `Model`."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torchmetrics import Metric

from ..._utils.tensors.scalars import flattened
from ...hooks.current_fit import log
from ...values.keys import split_phase
from ..batches import batch_size_of
from .batch_splitter import BatchSplitter
from .metric_results import Spread, spread


class Supervised(LightningModule):
    """Trains `net` on batches of `(*inputs, targets)`, or on dicts."""

    def __init__(
        self,
        net: torch.nn.Module,
        optimizer: Any,
        loss: Callable[..., Any] | None,
        metrics: Mapping[str, Any],
        hyperparameters: Mapping[str, Any],
        for_lightning_callbacks: bool,
        target: str | None,
    ) -> None:
        super().__init__()
        self.net = net
        self.loss = loss
        self._optimizer = optimizer
        self._split = BatchSplitter(net, target)
        self._for_lightning_callbacks = for_lightning_callbacks
        objects = {name: m for name, m in metrics.items() if isinstance(m, Metric)}
        self._functions = {name: m for name, m in metrics.items() if name not in objects}
        self._object_names = list(objects)
        # Copies, so that training and evaluation never share a metric's state.
        self.train_metrics = torch.nn.ModuleList(_fresh(m) for m in objects.values())
        self.eval_metrics = torch.nn.ModuleList(_fresh(m) for m in objects.values())
        self.fit_callbacks_metrics = [*(["loss"] if loss is not None else []), *metrics]
        self.save_hyperparameters(dict(hyperparameters))

    @property
    def fit_callbacks_model(self) -> torch.nn.Module:
        """What callbacks see as `self.loop.model`."""
        return self.net

    def configure_optimizers(self) -> Any:
        return self._optimizer

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Any]:
        outputs, targets, logs = self._forward(batch)
        with torch.no_grad():
            for name, metric in self._objects("train"):
                logs[name] = spread(metric(_predictions(outputs), targets), scalars_only=True)
        return _in_phase("train", logs)

    def on_train_epoch_end(self) -> None:
        for name, metric in self._objects("train"):
            # A sum of metrics, say, counts its updates only in its parts.
            if any(getattr(part, "update_called", False) for part in metric.modules()):
                log(
                    {
                        f"{key}_epoch": value
                        for key, value in flattened(
                            _in_phase("train", {name: Spread(metric).compute()})
                        )
                    }
                )
                metric.reset()

    def validation_step(
        self, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> dict[str, Any]:
        outputs, targets, logs = self._forward(batch)
        objects = dict(self._objects("eval"))
        for metric in objects.values():
            if batch_idx == 0:
                metric.reset()
            metric.update(_predictions(outputs), targets)
        # Each is computed once, when this dataset's evaluation ends.
        phase = self._phase
        log(_in_phase(phase, {name: Spread(metric) for name, metric in objects.items()}))
        if self._for_lightning_callbacks:  # EarlyStopping and ModelCheckpoint see only `self.log`.
            sets = (
                self.trainer.test_dataloaders if phase == "test" else self.trainer.val_dataloaders
            )
            if isinstance(sets, Mapping) and len(sets) > 1:
                phase += f"/{list(sets)[dataloader_idx]}"
            named = {f"{phase}/{name}": v for name, v in flattened(logs) if v is not None}
            options: dict[str, Any] = {"logger": False, "sync_dist": True}
            self.log_dict(
                named, batch_size=batch_size_of(batch) or 1, add_dataloader_idx=False, **options
            )
        return _in_phase(self._phase, logs)

    def on_validation_epoch_end(self) -> None:
        if self._for_lightning_callbacks and len(self.trainer.num_val_batches) == 1:
            for name, metric in self._objects("eval"):
                results = {f"eval/{name}": spread(metric.compute(), scalars_only=True)}
                self.log_dict({k: v for k, v in flattened(results) if v is not None}, logger=False)

    test_step = validation_step

    @property
    def _phase(self) -> str:
        return "test" if self.trainer.testing else "eval"

    def _objects(self, phase: str) -> list[tuple[str, Any]]:
        metrics = self.train_metrics if phase == "train" else self.eval_metrics
        return list(zip(self._object_names, metrics, strict=True))

    def _forward(self, batch: Any) -> tuple[Any, Any, dict[str, Any]]:
        inputs, keywords, targets = self._split(batch)
        outputs = self.net(*inputs, **keywords)
        logs = {} if self.loss is None else {"loss": self.loss(outputs, targets)}
        if "loss" in logs and getattr(logs["loss"], "numel", lambda: 0)() != 1:
            raise ValueError(
                f"The loss returned {_described(logs['loss'])}, not a tensor of one value. "
                'Reduce it, as with reduction="mean".'
            )
        with torch.no_grad():
            for name, function in self._functions.items():
                logs[name] = _metric_value(name, function(outputs, targets))
        return outputs, targets, logs


def _metric_value(name: str, value: Any) -> Any:
    """A step's outputs may hold anything, so what is no number would be passed over in silence."""
    if isinstance(value, Mapping):
        return {key: _metric_value(f"{name}/{key}", part) for key, part in value.items()}
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        return value.reshape(())
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, int | float):
        log({name: value})  # Written if it is a scalar of another kind, and warned of otherwise.
        return None
    return value


def _in_phase(phase: str, logs: dict[str, Any]) -> dict[str, Any]:
    """A metric named `val_acc` runs in training too, and must keep off the evaluation's curve."""
    return {n if split_phase(n)[0] in (None, phase) else f"{phase}/{n}": v for n, v in logs.items()}


def _predictions(outputs: Any) -> Any:
    """A metric object cannot take the output of a transformers model as it is."""
    return getattr(outputs, "logits", outputs)


def _described(value: Any) -> str:
    is_tensor = isinstance(value, torch.Tensor)
    return f"a tensor of shape {tuple(value.shape)}" if is_tensor else f"a {type(value).__name__}"


def _fresh(metric: Metric) -> Metric:
    # A metric that has been used may hold tensors with a graph, which cannot be copied.
    detached = {
        id(tensor): tensor.detach().clone()
        for part in metric.modules()
        for value in vars(part).values()
        for tensor in (value if isinstance(value, list | tuple) else [value])
        if isinstance(tensor, torch.Tensor) and not tensor.is_leaf
    }
    metric = copy.deepcopy(metric, detached)
    metric.reset()
    return metric
