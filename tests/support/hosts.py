"""One small regression, trained by each host from the same weights and data."""

import importlib

import torch
from torch.nn.functional import mse_loss

import callbacks

LR = 0.1
QUIET = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "accelerator": "cpu",
}


def batches(sizes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [tuple(torch.randn(n, k, generator=generator) for k in (3, 1)) for n in sizes]


def loader(data):
    return torch.utils.data.DataLoader(data, batch_size=None)


def new_net():
    torch.manual_seed(0)
    return torch.nn.Linear(3, 1)


def mae(outputs, targets):
    return (outputs - targets).abs().mean()


def _logs(net, batch):
    outputs = net(batch[0])
    return {"loss": mse_loss(outputs, batch[1]), "mae": mae(outputs, batch[1])}


class HandWritten:
    def fit(self, net, suite, train, evaluation=None, epochs=1, accumulate=1):
        optimizer = torch.optim.SGD(net.parameters(), LR)
        with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
            for epoch in range(epochs):
                hooks.on_epoch_begin(epoch)
                data = list(train)
                for index, batch in enumerate(data):
                    hooks.on_train_batch_begin(index)
                    logs = _logs(net, batch)
                    (logs["loss"] / accumulate).backward()
                    updated = (index + 1) % accumulate == 0 or index + 1 == len(data)
                    if updated:
                        hooks.on_gradients()
                        optimizer.step()
                        optimizer.zero_grad()
                    logs["batch_size"] = len(batch[0])
                    hooks.on_train_batch_end(index, logs, updated=updated)
                    if hooks.loop.stop_requested:
                        break
                if evaluation:
                    self._evaluate(hooks, net, evaluation)
                hooks.on_epoch_end(epoch)
                if hooks.loop.stop_requested:
                    break

    def evaluate(self, net, suite, data):
        self._evaluate(callbacks.CallbackList(suite, model=net), net, data)

    @torch.no_grad()
    def _evaluate(self, hooks, net, data):
        hooks.on_eval_begin({"steps": len(data)})
        for index, batch in enumerate(data):
            hooks.on_eval_batch_end(index, {**_logs(net, batch), "batch_size": len(batch[0])})
        hooks.on_eval_end()


class WithModel:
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


class Lightning:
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
                logs = _logs(self.net, batch)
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
}


def expected_curves(train, evaluation, epochs, accumulate):
    """The same training, with the curves worked out from plain floats."""
    net = new_net()
    optimizer = torch.optim.SGD(net.parameters(), LR)
    curves, step = {}, 0

    def add_means(phase, group):
        sizes = [len(batch[0]) for batch in group]
        for name in ("loss", "mae"):
            total = sum(n * _logs(net, b)[name].item() for n, b in zip(sizes, group, strict=True))
            curves.setdefault(f"{phase}/{name}", []).append((step, total / sum(sizes)))

    for _ in range(epochs):
        for start in range(0, len(train), accumulate):
            group, step = train[start : start + accumulate], step + 1
            add_means("train", group)
            curves.setdefault("train/lr", []).append((step, LR))
            sum(_logs(net, batch)["loss"] / accumulate for batch in group).backward()
            optimizer.step()
            optimizer.zero_grad()
        if evaluation:
            add_means("eval", evaluation)
    return curves


def assert_same_curves(found, expected):
    assert found.keys() == expected.keys()
    for key, points in expected.items():
        assert [step for step, _ in found[key]] == [step for step, _ in points], key
        values = [torch.tensor([float(v) for _, v in curve]) for curve in (found[key], points)]
        torch.testing.assert_close(*values, equal_nan=True, rtol=1e-5, atol=1e-7)
