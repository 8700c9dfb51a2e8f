"""Every host, each training the model of `regression.py`."""

import importlib

import torch
from torch.nn.functional import mse_loss

import callbacks
from tests.support.other_hosts import Accelerate, Fabric, Keras, Paddle, Transformers
from tests.support.regression import LR, HandWritten, Host, batch_logs, loader, mae

QUIET = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "accelerator": "cpu",
}


class WithModel(Host):
    def fit(self, net, suite, train, evaluation=None, epochs=1, accumulate=1):
        self._model(net).fit(
            loader(train),
            evaluation and loader(evaluation),
            epochs=epochs,
            callbacks=suite,
            accumulate_grad_batches=accumulate,
            accelerator="cpu",
        )

    def evaluate(self, net, suite, data):
        self._model(net).evaluate(loader(data), callbacks=suite, accelerator="cpu")

    def _model(self, net):
        model = callbacks.Model(net)
        model.prepare(torch.optim.SGD(net.parameters(), LR), mse_loss, mae)
        return model


class Lightning(Host):
    def __init__(self, namespace, self_log):
        self.namespace, self.self_log = namespace, self_log
        self._modules = {}

    def fit(self, net, suite, train, evaluation=None, epochs=1, accumulate=1):
        options = {"max_epochs": epochs, "accumulate_grad_batches": accumulate}
        trainer = self._trainer(suite, **options)
        trainer.fit(self._module(net), loader(train), evaluation and loader(evaluation))

    def evaluate(self, net, suite, data):
        self._trainer(suite).validate(self._module(net), loader(data), verbose=False)

    def _trainer(self, suite, **options):
        trainer = importlib.import_module(self.namespace).Trainer
        return trainer(callbacks=list(suite), **QUIET, **options)

    def _module(self, net):
        self_log = self.self_log

        class Regression(importlib.import_module(self.namespace).LightningModule):
            def training_step(self, batch, batch_idx):
                return self.step(batch, "train")

            def validation_step(self, batch, batch_idx):
                return self.step(batch, "val")

            def step(self, batch, prefix):
                logs = batch_logs(self.net, batch)
                if not self_log:
                    return logs
                self.log_dict({f"{prefix}_{name}": value for name, value in logs.items()})
                return logs["loss"]

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), LR)

        module = self._modules.setdefault(net, Regression())
        module.net = net
        return module


HOSTS = {
    "hand-written": HandWritten,
    "model": WithModel,
    "lightning": lambda: Lightning("lightning.pytorch", self_log=False),
    "lightning-self.log": lambda: Lightning("lightning.pytorch", self_log=True),
    "pytorch_lightning": lambda: Lightning("pytorch_lightning", self_log=False),
    "pytorch_lightning-self.log": lambda: Lightning("pytorch_lightning", self_log=True),
    "keras": Keras,
    "paddle": Paddle,
    "transformers": Transformers,
    "fabric": Fabric,
    "accelerate": Accelerate,
}
