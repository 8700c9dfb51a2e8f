"""Every host that uses torch, training the model of `regression.py` on one given GPU."""

import importlib
import os
from unittest import mock

import torch

import callbacks
from tests.support import hosts, other_hosts
from tests.support.regression import LR, HandWritten, loader


def _index():
    return [torch.cuda.current_device()]


class WithModel(hosts.WithModel):
    def fit(self, net, suite, train, evaluation):
        options = {"callbacks": suite, "accelerator": "cuda", "devices": _index()}
        self._model(net).fit(loader(train), loader(evaluation), **options)


class Lightning(hosts.Lightning):
    def _trainer(self, suite, **options):
        options = {**hosts.QUIET, "accelerator": "cuda", "devices": _index(), **options}
        return importlib.import_module(self.namespace).Trainer(callbacks=list(suite), **options)


class Fabric(other_hosts.Fabric):
    def _fabric(self, suite):
        import lightning

        return lightning.Fabric(accelerator="cuda", devices=_index(), callbacks=list(suite))


class Accelerate(HandWritten):
    def fit(self, net, suite, train, evaluation):
        made = accelerator()
        net, optimizer = made.prepare(net, torch.optim.SGD(net.parameters(), LR))
        with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
            self.train(hooks, net, optimizer, train, evaluation, 1, 1, made.backward)


def accelerator(**options):
    import accelerate

    accelerate.state.AcceleratorState._reset_state(True)
    return accelerate.Accelerator(**options)


class Transformers(other_hosts.Transformers):
    def fit(self, net, suite, train, evaluation):
        import accelerate
        import transformers

        gpu, usual = net.weight.device, transformers.TrainingArguments

        class OnOneGpu(usual):
            """Outside a launcher, the Trainer would take all GPUs, and begin with the first."""

            device = property(lambda self: (usual.device.fget(self), gpu)[1])
            n_gpu = 1

        accelerate.state.AcceleratorState._reset_state(True)
        with (
            mock.patch.object(transformers, "TrainingArguments", OnOneGpu),
            mock.patch.object(torch.cuda, "set_device"),
            mock.patch.dict(os.environ, ACCELERATE_TORCH_DEVICE=str(gpu)),
        ):
            options = {"use_cpu": False, "dataloader_pin_memory": False, "eval_strategy": "epoch"}
            self.trainer(net, suite, train, evaluation, num_train_epochs=1, **options).train()


GPU_HOSTS = {
    "hand-written": HandWritten,
    "model": WithModel,
    "lightning": lambda: Lightning("lightning.pytorch", self_log=False),
    "lightning-self.log": lambda: Lightning("lightning.pytorch", self_log=True),
    "pytorch_lightning": lambda: Lightning("pytorch_lightning", self_log=False),
    "pytorch_lightning-self.log": lambda: Lightning("pytorch_lightning", self_log=True),
    "keras": other_hosts.Keras,
    "transformers": Transformers,
    "fabric": Fabric,
    "accelerate": Accelerate,
}
