"""Translates the hooks of `paddle.Model`'s `fit` and `evaluate` into ours."""

import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import paddle

from ..._utils.frames import all_host_variables, host_variables, variables_of
from ...hooks.callback import Callback
from ...values.keys import BATCH_SIZE
from ..call import Call
from ..list_host import ListHost
from . import private as internals

_FIT = "train_loader"  # A variable of Paddle's `fit`.

# What each of Paddle's lists has told its callbacks, by `set_model` and `set_params`.
_told: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


class PaddleHost(ListHost):
    label = "Paddle"
    lacks: Mapping[str, str] = {
        "on_gradients": "Paddle has no hook between the backward pass and the optimizer step"
    }
    may_begin = ("on_eval_begin",)
    needs = (
        *("set_model", "set_params", "on_train_begin", "on_train_end", "on_epoch_begin"),
        *("on_epoch_end", "on_train_batch_begin", "on_train_batch_end"),
        *("on_eval_begin", "on_eval_batch_end", "on_eval_end"),
    )
    ignores = (
        *("set_model", "set_params", "on_eval_batch_begin"),
        *("on_predict_begin", "on_predict_end", "on_predict_batch_begin", "on_predict_batch_end"),
    )

    def __init__(self, dispatcher: Any, callbacks: Sequence[Callback]) -> None:
        super().__init__(dispatcher, callbacks)
        self._model, self._params = (_told[dispatcher][n] for n in ("set_model", "set_params"))
        self.model = self._model.network
        variables = self._variables()
        self._shows_its_loop = bool(variables)
        self._fit = {name: variables.get(name) for name in ("eval_freq", "batch_size", _FIT)}
        self._epoch_end: tuple[int, dict[str, Any]] | None = None
        self._accuracies: dict[str, tuple[float, int]] = {}
        self._first_epoch = self._length = 0
        self._rate = None
        self._running: dict[str, Any] = {}
        self._in_batch = self._stopped = False

    @classmethod
    def receive(cls, call: Call) -> None:
        _, name, args, _, caller = call
        if name in ("set_model", "set_params"):
            _told.setdefault(variables_of(caller)["self"], {})[name] = args[0]
        else:
            super().receive(call)

    def ranks(self) -> tuple[int, int]:
        return paddle.distributed.get_rank(), paddle.distributed.get_world_size()

    def is_alive(self) -> bool:
        return bool(self._variables()) or not self._shows_its_loop

    def request_stop(self) -> None:
        self._stopped = self._model.stop_training = True

    def current_batch(self) -> Any:
        return host_variables("data_loader").get("data")

    def save_checkpoint(self, path: Path) -> bool:
        if self.hooks.loop.rank == 0:
            self._model.save(str(path))
            self.save_state_beside(path)
        return True

    def on_train_begin(self, logs: Any = None) -> None:
        model, params, optimizer = self._model, self._params, internals.optimizer(self._model)
        step, self._first_epoch = self.hooks.resumed_position()
        self.hooks.start_at(step, self._first_epoch)
        if params["steps"]:
            # With `num_iters`, Paddle gives fewer steps than the loader has.
            self._length = len(self._fit[_FIT] or range(params["steps"]))
            if getattr(model, "num_iters", None) is None:
                steps = -(-self._length // internals.batches_an_update(model)) * params["epochs"]
                self.total_steps = step + steps
        self.optimizers = (optimizer,)
        self.config = {
            "batch_size": self._fit["batch_size"],
            "epochs": params["epochs"],
            "accumulate_grad_batches": internals.batches_an_update(model),
            "optimizer": {"name": type(optimizer).__name__, "lr": optimizer.get_lr()},
        }
        self.hooks.on_train_begin()
        if (fit := self.hooks.fit) is not None:
            # Any other callback may evaluate, which writes over the logs.
            first = {"on_train_batch_end": self.on_train_batch_end}
            fit.call_at_close(self.surround_the_list(paddle.callbacks.Callback, first, {}))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._end_epoch()
        self._accuracies = {}
        self.hooks.on_epoch_begin(self._first_epoch + epoch)

    def on_train_batch_begin(self, step: int, logs: Any = None) -> None:
        self._rate, self._in_batch = internals.optimizer(self._model).get_lr(), True
        self.hooks.on_train_batch_begin(step)

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        if not self._in_batch:  # It has ended before the list's first callback.
            return
        self._in_batch, self._running = False, self._metrics(logs)
        updated = (step + 1) % internals.batches_an_update(
            self._model
        ) == 0 or step + 1 == self._length
        if updated:
            self.hooks.report({"lr": self._rate}, "the optimizer", reduce="last", gives_way=True)
        self.hooks.on_train_batch_end(step, self._batch_logs(logs, running=True), updated=updated)
        if self._stopped and updated:  # `stop_training` alone would wait for the epoch's end.
            self._model.num_iters = 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Paddle evaluates after this hook, and our epoch ends after its evaluation."""
        self._epoch_end = (self._first_epoch + epoch, self._running)
        every = self._fit["eval_freq"]
        if not internals.evaluates(self._model) or not every or epoch % every:
            self._end_epoch()

    def on_eval_begin(self, logs: Any = None) -> None:
        self._accuracies = {}
        begin = {name: value for name, value in logs.items() if value is not None}
        self.hooks.on_eval_begin({"phase": "eval", **begin})

    def on_eval_batch_end(self, step: int, logs: Any = None) -> None:
        self.hooks.on_eval_batch_end(step, self._batch_logs(logs, running=False))

    def on_eval_end(self, logs: Any = None) -> None:
        """The loss in `logs` is only the last batch's."""
        self.hooks.on_eval_end(self._metrics(logs))
        self._end_epoch()

    def on_train_end(self, logs: Any = None) -> None:
        self._end_epoch()
        if self._stopped:  # Paddle never clears it, and the next fit would end after one epoch.
            self._model.stop_training = False
        self.hooks.on_train_end()

    def _variables(self) -> Mapping[str, Any]:
        """Those of its own `fit` or `evaluate`."""
        found = all_host_variables("cbks", self.thread)
        return next((one for one in found if one.get("cbks") is self.dispatcher), {})

    def _end_epoch(self) -> None:
        ended, self._epoch_end = self._epoch_end, None
        if ended is not None:
            self.hooks.on_epoch_end(*ended)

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
        size = logs[BATCH_SIZE] // self.hooks.loop.world_size  # It is that of all ranks together.
        found |= self._own_accuracies(size)
        if running:
            found |= {f"{n}_running": v for n, v in self._metrics(logs).items() if n not in found}
        return {**found, BATCH_SIZE: size}

    def _own_accuracies(self, size: int) -> dict[str, float]:
        """The one metric of Paddle's whose running value can be undone."""
        found = {}
        for metric in internals.metrics(self._model):
            if type(metric) is paddle.metric.Accuracy:
                for name, total, count in zip(
                    metric.name(), metric.total, metric.count, strict=True
                ):
                    earlier_total, earlier_count = self._accuracies.get(name, (0.0, 0))
                    if count == size:  # An evaluation in between may have reset it.
                        earlier_total, earlier_count = 0.0, 0
                    self._accuracies[name] = (float(total), count)
                    found[name] = (float(total) - earlier_total) / max(count - earlier_count, 1)
        return found
