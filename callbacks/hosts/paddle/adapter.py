"""Translates the hooks of `paddle.Model`'s `fit` and `evaluate` into ours."""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import paddle

from ..._utils.wrapping import wrap_method
from ...hooks.callback import Callback
from ...values.keys import BATCH_SIZE
from ..call import Call
from ..frames import callers, is_running, module_of, receiver_of, variables_of
from ..list_host import ListHost
from .private import (
    ACCUMULATION_ARGUMENT,
    BATCH_SIZE_ARGUMENT,
    EVALUATION_ARGUMENTS,
    METRICS,
    OPTIMIZER,
    PADDLE,
)
from .weights import Weights

Logs = Mapping[str, Any]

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
        *("on_epoch_end", "on_train_batch_begin"),
        *("on_eval_begin", "on_eval_batch_end", "on_eval_end"),
    )
    ignores = (
        *("set_model", "set_params", "on_train_batch_end", "on_eval_batch_begin"),
        *("on_predict_begin", "on_predict_end", "on_predict_batch_begin", "on_predict_batch_end"),
    )

    def __init__(self, dispatcher: object, callbacks: Sequence[Callback]) -> None:
        super().__init__(dispatcher, callbacks)
        PADDLE.check_version()
        self._model: paddle.Model = _told[dispatcher]["set_model"]
        self._params: Logs = _told[dispatcher]["set_params"]
        self.model = self._model.network
        theirs = (frame for frame in callers() if module_of(frame).startswith("paddle."))
        self._call = next((frame for frame in theirs if receiver_of(frame) is self._model), None)
        self._metric_objects: Sequence[paddle.metric.Metric] = METRICS.read(self._model, ())
        self._undo = contextlib.ExitStack()
        self._epoch_end: tuple[int, dict[str, Any]] | None = None
        self._accuracies: dict[str, tuple[float, int]] = {}
        self._first_epoch = self._next_epoch = 0
        self._evaluates_every: int | None = 1
        self._batch: list[Any] | None = None
        self._rate: float | None = None
        self._running: dict[str, Any] = {}
        self._updated = self._stopped = False

    @classmethod
    def receive(cls, call: Call) -> None:
        if call.name in ("set_model", "set_params"):
            _told.setdefault(call.dispatcher, {})[call.name] = call.args[0]
        else:
            super().receive(call)

    def ranks(self) -> tuple[int, int]:
        return paddle.distributed.get_rank(), paddle.distributed.get_world_size()

    def is_alive(self) -> bool:
        return is_running(self._call, self.thread)

    def request_stop(self) -> None:
        self._stopped = self._model.stop_training = True

    def current_batch(self) -> list[Any] | None:
        return self._batch

    def save_checkpoint(self, path: Path) -> bool:
        if self.hooks.loop.rank == 0:
            self._model.save(str(path))
            self.save_state_beside(path)
        return True

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._weights = Weights(self.hooks, self._model)
        step, self._first_epoch = self._weights.position()
        self._next_epoch = self._first_epoch
        self.hooks.start_at(step, self._first_epoch)
        self._describe_fit(step)
        self.hooks.on_train_begin()
        if (fit := self.hooks.fit) is not None:
            fit.call_at_close(self._let_go)
            self._weights.note(self._next_epoch)
            self._undo.callback(wrap_method(self._model, "save", self._save).remove)
            self._undo.callback(wrap_method(self._model, "train_batch", self._train).remove)
            # Any other callback may evaluate, which writes over the logs. So ours come first.
            self._undo.callback(wrap_method(self.dispatcher, "on_batch_end", self._tell).remove)
            begin = functools.partial(self.guarded, self.on_train_batch_begin)
            self.add_shortcuts(
                {"on_train_batch_begin": begin, "on_train_batch_end": _ignore}, others=_ignore
            )

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._end_epoch()
        self._accuracies = {}
        self.hooks.on_epoch_begin(self._first_epoch + epoch)

    def on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        self.hooks.on_train_batch_begin(step)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """Paddle evaluates after this hook, and our epoch ends after its evaluation."""
        self._epoch_end = (self._first_epoch + epoch, self._running)
        self._next_epoch = self._first_epoch + epoch + 1
        self._weights.note(self._next_epoch)
        if self._evaluates_every is None or epoch % self._evaluates_every:
            self._end_epoch()

    def on_eval_begin(self, logs: Logs) -> None:
        self._accuracies = {}
        begin = {name: value for name, value in logs.items() if value is not None}
        self.hooks.on_eval_begin({"phase": "eval", **begin})

    def on_eval_batch_end(self, step: int, logs: Logs) -> None:
        self.hooks.on_eval_batch_end(step, self._batch_logs(logs, running=False))

    def on_eval_end(self, logs: Logs) -> None:
        """The loss in `logs` is only the last batch's."""
        self.hooks.on_eval_end(self._metrics(logs))
        self._end_epoch()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._end_epoch()
        if self._stopped:  # Paddle never clears it, and the next fit would end after one epoch.
            self._model.stop_training = False
        self._weights.note_end(self._next_epoch)
        self.hooks.on_train_end()

    def _describe_fit(self, first_step: int) -> None:
        arguments = variables_of(self._call) if self._call else {}
        if EVALUATION_ARGUMENTS.verify(arguments):
            has_data = arguments["eval_data"] is not None
            self._evaluates_every = arguments["eval_freq"] if has_data else None
        accumulate = ACCUMULATION_ARGUMENT.read(arguments)
        batches, epochs = self._params["steps"], self._params["epochs"]
        # With `num_iters`, Paddle gives fewer steps than the loader has.
        if batches and accumulate and getattr(self._model, "num_iters", None) is None:
            self.total_steps = first_step + math.ceil(batches / accumulate) * epochs
        config = {
            "batch_size": BATCH_SIZE_ARGUMENT.read(arguments),
            "epochs": epochs,
            "accumulate_grad_batches": accumulate,
        }
        if (optimizer := OPTIMIZER.read(self._model)) is not None:
            self.optimizers = (optimizer,)
            config["optimizer"] = {"name": type(optimizer).__name__, "lr": optimizer.get_lr()}
        self.config = {name: value for name, value in config.items() if value is not None}

    def _train(self, train_batch: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(("inputs", "labels", "update"), args, strict=False)) | kwargs
        self._batch = paddle.utils.flatten([given.get("inputs"), given.get("labels")])
        self._updated = given.get("update", True)
        self._rate = self.optimizers[0].get_lr() if self.optimizers else None
        return train_batch(*args, **kwargs)

    def _save(self, save: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if self.hooks.continue_run:
            self._weights.note(self._next_epoch)
            self.hooks.state_dict()  # As in `deliver_before`, and also for that note.
        save(*args, **kwargs)

    def _tell(self, on_batch_end: Callable[..., None], mode: str, step: int, logs: Logs) -> None:
        if mode == "train":
            self.guarded(self._end_train_batch, step, logs)
        on_batch_end(mode, step, logs)

    def _end_train_batch(self, step: int, logs: Logs) -> None:
        self._running, updated = self._metrics(logs), self._updated
        if updated and self._rate is not None:
            self.hooks.report({"lr": self._rate}, "the optimizer", reduce="last", gives_way=True)
        self.hooks.on_train_batch_end(step, self._batch_logs(logs, running=True), updated=updated)
        self._batch = None
        if self._stopped and updated:  # `stop_training` alone would wait for the epoch's end.
            self._model.num_iters = 1

    def _let_go(self) -> None:
        self._undo.close()
        self._call = self._batch = None

    def _end_epoch(self) -> None:
        ended, self._epoch_end = self._epoch_end, None
        if ended is not None:
            self.hooks.on_epoch_end(*ended)

    def _metrics(self, logs: Logs) -> dict[str, Any]:
        """By name, since `logs` is one dict for every model in the process."""
        return {n: logs[n] for n in self._params["metrics"] if n != "loss" and n in logs}

    def _batch_logs(self, logs: Logs, running: bool) -> dict[str, Any]:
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
        for metric in self._metric_objects:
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


def _ignore(step: int, logs: Logs | None = None) -> None:
    pass
