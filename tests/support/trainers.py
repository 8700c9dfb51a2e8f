"""A small transformers `Trainer` that logs from inside its loss, and ways to give it callbacks."""

import torch
import transformers

import callbacks
from tests.support.other_hosts import Transformers
from tests.support.regression import batches, new_net

TRAIN, EVALUATION = batches([4, 4, 2, 4, 3, 4]), batches([5, 2], seed=1)
# The mean over the evaluation's examples of the size of their batch.
MEAN_SIZE = (5 * 5 + 2 * 2) / 7


class LogsItsBatchSize(transformers.Trainer):
    def compute_loss(self, model, inputs, *args, **kwargs):
        self.log({"size": len(inputs["x"])})
        return super().compute_loss(model, inputs, *args, **kwargs)


class AlsoCallsOurLog(LogsItsBatchSize):
    def compute_loss(self, model, inputs, *args, **kwargs):
        callbacks.log({"direct": len(inputs["x"])})
        return super().compute_loss(model, inputs, *args, **kwargs)


def new_trainer(suite, kind=LogsItsBatchSize, *, added=False, sets=EVALUATION, **options):
    """With `added`, the callbacks join the list later, where nothing tells them of it."""
    options = {"num_train_epochs": 2, **options}
    trainer = Transformers().trainer(
        new_net(), [] if added else suite, TRAIN, sets, kind, **options
    )
    trainer.callback_handler.callbacks += suite if added else []
    return trainer


class Quiet(torch.nn.Module):
    """A model that does not call `callbacks.log`."""

    def __init__(self):
        super().__init__()
        self.net = new_net()

    def forward(self, x, labels):
        return {"loss": (self.net(x) - labels).square().mean()}


class DiesAt(callbacks.Callback):
    def __init__(self, step):
        self.step = step

    def on_update(self):
        if self.loop.step == self.step:
            raise ZeroDivisionError


def untimed(curves):
    timings = ("runtime", "_per_second", "_time")
    return {key: points for key, points in curves.items() if not key.endswith(timings)}
