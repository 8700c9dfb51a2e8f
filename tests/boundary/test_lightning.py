"""Each private name of Lightning is taken away in turn."""

import contextlib
import signal
import sys
from unittest import mock

import lightning
import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch.loops.evaluation_loop import _EvaluationLoop
from lightning.pytorch.loops.optimization import _AutomaticOptimization, _ManualOptimization
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from lightning.pytorch.trainer.connectors import accelerator_connector, signal_connector
from lightning.pytorch.trainer.connectors.logger_connector import logger_connector, result

import callbacks
from callbacks.hosts.fabric.private import CALLBACKS
from callbacks.hosts.lightning.private import SIGTERM_HANDLING
from tests.hosts.test_lightning import Validates, given
from tests.support.declarations import check_fallback, each_declared_name
from tests.support.hosts import QUIET
from tests.support.loops import Memory
from tests.support.renaming import renamed

PRIVATE_CLASSES = (
    *(result._ResultCollection, result._ResultMetric, result._Metadata, result._Sync),
    *(logger_connector._LoggerConnector, signal_connector._SignalConnector, _EvaluationLoop),
    *(accelerator_connector._AcceleratorConnector, _AutomaticOptimization, _ManualOptimization),
    _TrainingEpochLoop,
)


class Hidden:
    """A member that only our package does not find. A name such as `log` cannot be renamed."""

    def __init__(self, kind, name):
        self.name = name
        self.inherited = [vars(base)[name] for base in kind.__mro__ if name in vars(base)][:1]

    def __get__(self, instance, kind):
        if instance is None and not self.inherited:
            return self
        if not sys._getframe(1).f_globals["__name__"].startswith("callbacks."):
            if instance is not None and self.name in vars(instance):
                return vars(instance)[self.name]
            for member in self.inherited:
                return member.__get__(instance, kind) if hasattr(member, "__get__") else member
        raise AttributeError(self.name, name=self.name)

    def __set__(self, instance, value):
        if self.inherited and hasattr(self.inherited[0], "__set__"):
            self.inherited[0].__set__(instance, value)
        else:
            vars(instance)[self.name] = value


@contextlib.contextmanager
def hidden(name):
    with contextlib.ExitStack() as stack:
        for kind in PRIVATE_CLASSES:
            stack.enter_context(mock.patch.object(kind, name, Hidden(kind, name), create=True))
        yield


class Logs(Validates):
    def __init__(self, width=8):
        super().__init__()
        self.save_hyperparameters()

    def training_step(self, batch, batch_idx):
        self.log("x", self.loss(batch), on_epoch=True, prog_bar=True)
        self.logger.log_metrics({"y": batch_idx}, self.global_step)
        return self.loss(batch)


def fit(_folder=None):
    options = {**QUIET, "logger": callbacks.LightningLogger(), "log_every_n_steps": 1}
    trainer = pl.Trainer(callbacks=[memory := Memory()], max_epochs=2, **options)
    trainer.fit(Logs(), given(1, 2, 3), given(5, 7))
    assert memory.config == {"width": 8}
    return memory.curves


def with_fabric(_folder):
    fabric = lightning.Fabric(accelerator="cpu", callbacks=[memory := Memory()])
    for index in range(2):
        fabric.call("on_train_batch_end", index, {"loss": index})
    fabric.call("on_train_end")
    return memory.curves


@each_declared_name("lightning")
def test_without_a_private_name_the_curves_are_the_same(declared, warned):
    program = with_fabric if declared.private is CALLBACKS else fit
    # Lightning's records inherit some of their fields from torchmetrics.
    packages, name = ("lightning", "torchmetrics"), declared.name
    taken_away = renamed(packages, name) if name.startswith("_") else hidden(name)
    expected, found = check_fallback(declared, program, warned, taken_away)
    assert found == expected


def test_without_its_signal_connector_a_preempted_fit_still_saves_and_ends(warned):
    class Preempts(pl.Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == 1:
                signal.raise_signal(signal.SIGTERM)

    suite = [Preempts(), callbacks.CheckpointSaver("saved", save_steps=100), Memory()]
    with renamed(["lightning"], "_signal_connector"), pytest.raises(SystemExit):
        pl.Trainer(callbacks=suite, max_epochs=2, **QUIET).fit(Validates(), given(1, 2, 3))
    assert callbacks.CheckpointSaver.latest("saved").name == "model.ckpt-2"
    assert [SIGTERM_HANDLING.fallback in message for message in warned()] == [True]


@pytest.mark.parametrize("variable", ["batch_output", "batch", "batch_idx"])
def test_the_names_of_the_loops_variables_do_not_matter(variable):
    class Evaluates(pl.Callback):
        def on_train_batch_end(self, trainer, *_):
            pl.Trainer(callbacks=[memory], **QUIET).validate(Validates(), given(5), verbose=False)

    memory = Memory()
    with renamed(["lightning"], variable, variable_of="advance"):
        trainer = pl.Trainer(callbacks=[Evaluates(), memory], max_epochs=1, **QUIET)
        trainer.fit(Validates(), given(1, 2))
    assert memory.curves["train/loss"] == [(1, 1), (2, 2)]
    assert memory.curves["eval/loss"] == [(1, 5), (2, 5)]


def test_fabrics_optimizers_are_found_by_their_type():
    fabric = lightning.Fabric(accelerator="cpu", callbacks=[memory := Memory()])
    net = torch.nn.Linear(1, 1)
    with renamed(["lightning"], "optimizers", variable_of="setup"):
        _kept = fabric.setup(net, torch.optim.SGD(net.parameters(), 0.5))
    fabric.call("on_train_batch_end", 0, {"loss": 1})
    fabric.call("on_train_end")
    assert memory.curves["train/lr"] == [(1, 0.5)]


def test_a_version_below_the_floor_gets_one_message(monkeypatch, warned):
    monkeypatch.setattr("lightning.__version__", "2.1.4")
    with renamed(["lightning"], "_get_cache"):
        assert fit() == fit()
    (message,) = warned()
    assert "lightning 2.1.4 is older than 2.2" in message
