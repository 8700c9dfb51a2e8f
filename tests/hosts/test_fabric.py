import lightning
import pytest
import torch

import callbacks
from tests.support.tensorboard_files import read_scalars


def test_a_checkpoint_carries_the_run_and_unknown_hooks_are_harmless():
    def fabric():
        return lightning.Fabric(accelerator="cpu", callbacks=callbacks.TensorBoardCallback())

    first, state = fabric(), {}
    first.call("on_train_begin", step=10, optimizer=torch.optim.SGD([torch.ones(1)], 0.5))
    first.call("on_train_batch_end", step=0, logs={"loss": 1}, updated=False)
    first.call("on_something_else", 1, anything=2)
    first.call("on_train_batch_end", 1, {"loss": 3})
    first.call("on_save_checkpoint", state)
    first.save("saved.ckpt", state)
    first.call("on_train_batch_end", 2, {"loss": 9})
    first.call("on_failure", RuntimeError())

    second = fabric()
    second.call("on_load_checkpoint", second.load("saved.ckpt"))
    second.call("on_train_begin")
    second.call("on_train_batch_end", 2, {"loss": 4})
    second.call("on_train_end")
    assert read_scalars() == {"train/loss": [(11, 2), (12, 4)], "train/lr": [(11, 0.5)]}


def test_an_optimizer_that_is_set_up_apart_from_its_model_gives_the_rate():
    fabric = lightning.Fabric(accelerator="cpu", callbacks=callbacks.TensorBoardCallback())
    model = fabric.setup(torch.nn.Linear(1, 1))
    optimizer = fabric.setup_optimizers(torch.optim.SGD(model.parameters(), 0.5))
    fabric.setup(torch.nn.Linear(1, 1).requires_grad_(False))
    optimizer.step()
    fabric.call("on_train_batch_end", 0, {"loss": 1})
    fabric.call("on_train_end")
    assert read_scalars() == {"train/loss": [(1, 1)], "train/lr": [(1, 0.5)]}


@pytest.mark.parametrize("has_teacher", [False, True])
def test_setup_module_gives_the_model_and_the_rate(has_teacher):
    suite = [callbacks.TensorBoardCallback(), callbacks.GradientMonitor(1)]
    fabric = lightning.Fabric(accelerator="cpu", callbacks=suite)
    teacher = fabric.setup(torch.nn.Linear(1, 1)) if has_teacher else None  # noqa: F841
    state = {"model": fabric.setup_module(torch.nn.Linear(1, 1, bias=False))}
    optimizer = fabric.setup_optimizers(torch.optim.SGD(state["model"].parameters(), 0.5))
    fabric.backward(state["model"](torch.tensor([3.0])).sum())
    fabric.call("on_gradients")
    optimizer.step()
    fabric.call("on_train_batch_end", 0)
    fabric.call("on_train_end")
    assert {"train/lr": [(1, 0.5)], "grad/norm": [(1, 3)]}.items() <= read_scalars().items()


def test_a_trainer_class_may_keep_them_as_attributes():
    class Trainer:
        def fit(self, fabric):
            self.model = fabric.setup_module(torch.nn.Linear(1, 1))
            self.optimizer = fabric.setup_optimizers(torch.optim.SGD(self.model.parameters(), 0.5))
            fabric.call("on_train_batch_end", 0)
            fabric.call("on_train_end")

    Trainer().fit(lightning.Fabric(accelerator="cpu", callbacks=callbacks.TensorBoardCallback()))
    assert read_scalars() == {"train/lr": [(1, 0.5)]}
