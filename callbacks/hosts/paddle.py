"""Translates the hooks of `paddle.Model`'s `fit` and `evaluate` into ours."""

import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import paddle

from .._utils.config import flatten_config
from .._utils.keys import BATCH_SIZE
from ..hooks.callback import Callback
from ..hooks.saved_state import save_state_beside, start_of_resumed_fit
from ..pipeline.recording.sources import LEARNING_RATE
from .list_host import ListAdapter, all_host_variables, host_variables

_FIT = "train_loader"  # A variable of Paddle's `fit`.

# What each of Paddle's lists has told its callbacks, by `set_model` and `set_params`.
_told: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


class Adapter(ListAdapter):
    label = "Paddle"
    lacks: Mapping[str, str] = {"on_gradients": "it has no hook before an update"}
    starts_evaluation = ("on_eval_begin",)
    ignores = (
        *("set_model", "set_params", "on_eval_batch_begin"),
        *("on_predict_begin", "on_predict_end", "on_predict_batch_begin", "on_predict_batch_end"),
    )

    def __init__(self, dispatcher: Any, members: Sequence[Callback], trains: bool) -> None:
        super().__init__(dispatcher, members, trains)
        self._model, self._params = (_told[dispatcher][n] for n in ("set_model", "set_params"))
        self._fit = host_variables(_FIT) if trains else {}
        self._fit = {name: self._fit.get(name) for name in ("eval_freq", "batch_size", _FIT)}
        self._epoch_end: tuple[int, dict[str, Any]] | None = None
        self._accuracies: dict[str, tuple[float, int]] = {}
        self._first_epoch = self._length = 0
        self._rate = None
        self._stopped = False
        if not self.is_guest:
            loop, distributed = self.driver.loop, paddle.distributed
            loop.model = self._model.network
            loop.rank, loop.world_size = distributed.get_rank(), distributed.get_world_size()

    @classmethod
    def receive(
        cls,
        callback: Callback,
        name: str,
        caller: FrameType,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        if name in ("set_model", "set_params"):
            _told.setdefault(caller.f_locals["self"], {})[name] = args[0]
        else:
            super().receive(callback, name, caller, args, kwargs)

    def is_alive(self) -> bool:
        return any(found.get("cbks") is self.dispatcher for found in all_host_variables(_FIT))

    def request_stop(self) -> None:
        self._stopped = self._model.stop_training = True

    def current_batch(self) -> Any:
        return host_variables("data_loader").get("data")

    def save_checkpoint(self, path: Path) -> bool:
        if self.driver.loop.rank == 0:
            self._model.save(str(path))
            save_state_beside(path, self.driver)
        return True

    def on_train_begin(self, logs: Any = None) -> None:
        driver, model, params = self.driver, self._model, self._params
        driver.start = start_of_resumed_fit(self.members, None)
        self._first_epoch = driver.start[1]
        if params["steps"]:
            # With `num_iters`, Paddle gives fewer steps than the loader has.
            self._length = len(self._fit[_FIT] or range(params["steps"]))
            if getattr(model, "num_iters", None) is None:
                steps = -(-self._length // model._accumulate) * params["epochs"]
                driver.progress.total_steps = driver.start[0] + steps
        driver.loop.optimizers = (model._optimizer,)
        settings = {
            "batch_size": self._fit["batch_size"],
            "epochs": params["epochs"],
            "accumulate_grad_batches": model._accumulate,
            "optimizer": {"name": type(model._optimizer).__name__, "lr": model._optimizer.get_lr()},
        }
        driver.host_config = flatten_config(settings)
        driver.on_train_begin()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._end_epoch()
        self._accuracies = {}
        self.driver.on_epoch_begin(self._first_epoch + epoch)

    def on_train_batch_begin(self, step: int, logs: Any = None) -> None:
        self._rate = self._model._optimizer.get_lr()
        self.driver.on_train_batch_begin(step)

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        driver = self.driver
        updated = (step + 1) % self._model._accumulate == 0 or step + 1 == self._length
        if updated:
            driver.log({"lr": self._rate}, "last", None, LEARNING_RATE)
        driver.on_train_batch_end(step, self._batch_logs(logs, running=True), updated=updated)
        if self._stopped and updated:  # `stop_training` alone would wait for the epoch's end.
            self._model.num_iters = 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Paddle evaluates after this hook, and our epoch ends after its evaluation."""
        self._epoch_end = (self._first_epoch + epoch, self._metrics(logs))
        every = self._fit["eval_freq"]
        if self._model._test_dataloader is None or not every or epoch % every:
            self._end_epoch()

    def on_eval_begin(self, logs: Any = None) -> None:
        self._accuracies = {}
        begin = {name: value for name, value in logs.items() if value is not None}
        self.driver.on_eval_begin({"phase": "eval", **begin})

    def on_eval_batch_end(self, step: int, logs: Any = None) -> None:
        self.driver.on_eval_batch_end(step, self._batch_logs(logs, running=False))

    def on_eval_end(self, logs: Any = None) -> None:
        """The loss in `logs` is only the last batch's."""
        self.driver.on_eval_end(self._metrics(logs))
        self.leave()
        self._end_epoch()

    def on_train_end(self, logs: Any = None) -> None:
        self._end_epoch()
        if self._stopped:  # Paddle never clears it, and the next fit would end after one epoch.
            self._model.stop_training = False
        self.driver.on_train_end()

    def _end_epoch(self) -> None:
        ended, self._epoch_end = self._epoch_end, None
        if ended is not None:
            self.driver.on_epoch_end(*ended)

    def _metrics(self, logs: Mapping[str, Any]) -> dict[str, Any]:
        """By name, since `logs` is one dict for every model in the process."""
        return {n: logs[n] for n in self._params["metrics"] if n != "loss" and n in logs}

    def _batch_logs(self, logs: Mapping[str, Any], running: bool) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if "loss" in self._params["metrics"]:
            losses = logs["loss"]
            found["loss"] = sum(losses)
            if len(losses) > 1:
                found |= {f"loss_{index}": loss for index, loss in enumerate(losses)}
        found |= self._own_accuracies()
        if running:
            found |= {f"{n}_running": v for n, v in self._metrics(logs).items() if n not in found}
        size = logs[BATCH_SIZE]  # Of all ranks together.
        return {**found, BATCH_SIZE: size // self.driver.loop.world_size}

    def _own_accuracies(self) -> dict[str, float]:
        """The one metric of Paddle's whose running value can be undone."""
        found = {}
        for metric in self._model._metrics:
            if type(metric) is paddle.metric.Accuracy:
                for name, total, count in zip(
                    metric.name(), metric.total, metric.count, strict=True
                ):
                    earlier_total, earlier_count = self._accuracies.get(name, (0.0, 0))
                    self._accuracies[name] = (float(total), count)
                    found[name] = (float(total) - earlier_total) / max(count - earlier_count, 1)
        return found
