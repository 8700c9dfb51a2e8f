"""What other people's Lightning code does, with Lightning's defaults on."""

import lightning.pytorch as pl
import pytest
import torch

import callbacks
from tests.hosts.test_lightning import Given, Validates, given
from tests.support.datatables import table_curves
from tests.support.loops import Memory
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import wandb_run


def trainer_with(*suite, **options):
    defaults = {"logger": callbacks.LightningLogger(), "max_epochs": 3, "accelerator": "cpu"}
    return pl.Trainer(callbacks=list(suite), **defaults | options)


def test_what_the_module_logs_at_an_epochs_end_survives_the_checkpoint():
    class Summarises(Given):
        def on_train_epoch_end(self):
            self.log("score", [0.5, 0.4, 0.9][self.current_epoch])

    trainer_with(memory := Memory()).fit(Summarises(), given(1, 2))
    assert memory.curves["train/score_epoch"] == [
        (step, pytest.approx(value)) for step, value in ((2, 0.5), (4, 0.4), (6, 0.9))
    ]


def test_each_validation_batchs_value_has_an_axis_of_its_own():
    class EachBatch(Given):
        def validation_step(self, batch, batch_idx):
            self.log("val_x", self.loss(batch), on_step=True, on_epoch=False)

    def trainer(epochs):
        suite = [callbacks.TensorBoardCallback(name="r"), callbacks.DatatableCallback(name="r")]
        return trainer_with(*suite, callbacks.WandbCallback(mode="offline"), max_epochs=epochs)

    (first := trainer(1)).fit(EachBatch(), given(1), given(5, 7, 6))
    saved = first.checkpoint_callback.best_model_path
    trainer(2).fit(EachBatch(), given(1), given(5, 7, 6), ckpt_path=saved)
    expected = list(enumerate([5, 7, 6, 5, 7, 6], 1))
    assert read_scalars("runs/r/eval_batches") == {"eval/x_step": expected}
    assert (table_curves()["eval/x_step"], "eval/x" in table_curves()) == (expected, False)
    run = wandb_run()
    assert [
        (r["eval_batch"], r["eval/x_step"]) for r in run.history if "eval_batch" in r
    ] == expected
    assert {m.step_metric for m in run.metrics if m.name == "eval/x_step"} == {"eval_batch"}


class GetsWorse(Given):
    def __init__(self):
        super().__init__()
        self.register_buffer("score", torch.tensor(-0.1))

    def on_train_batch_end(self, *_):
        self.score += 0.1 if self.global_step != 2 else 0

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.score)

    def test_step(self, batch, batch_idx):
        self.log("test_loss", self.score)


def test_a_baseline_is_step_0_and_restored_weights_keep_off_the_last_step():
    module, best = GetsWorse(), pl.callbacks.ModelCheckpoint(monitor="val_loss")
    trainer = trainer_with(callbacks.TensorBoardCallback(name="exp"), best)
    trainer.validate(module, given(1))
    trainer.fit(module, given(1, 2), given(1))
    trainer.validate(module, given(1))
    trainer.validate(module, given(1), ckpt_path="best")
    trainer.test(module, given(1))  # It still has those weights.
    curves = {k: [(s, round(v, 3)) for s, v in points] for k, points in read_scalars().items()}
    assert curves["eval/loss"] == [(0, -0.1), (2, 0), (4, 0.2), (6, 0.4)]
    assert curves["eval/loss_restored"] == curves["test/loss"] == [(2, 0)]


class Adversaries(Given):
    """Each backward pass also leaves a gradient on the other's weight."""

    def __init__(self, is_past_lightning):
        super().__init__()
        self.automatic_optimization, self.is_past_lightning = False, is_past_lightning
        self.other = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        losses = (3 * self.weight + 50 * self.other, 4 * self.other + 70 * self.weight)
        for optimizer, loss in zip(
            self.optimizers(not self.is_past_lightning), losses, strict=True
        ):
            optimizer.zero_grad()
            self.manual_backward(loss)
            optimizer.step()
        self.log("x", batch.mean())

    def configure_optimizers(self):
        return torch.optim.SGD([self.weight], 0.0), torch.optim.SGD([self.other], 0.0)


def test_the_gradient_norm_of_two_optimizers_is_that_of_all_their_gradients():
    suite = [memory := Memory(), callbacks.GradientMonitor(1)]
    trainer_with(*suite, max_epochs=1).fit(Adversaries(False), given(1, 2))
    assert memory.curves["grad/norm"] == [(1, 5), (2, 5)]


@pytest.mark.parametrize("clears", [True, False])
def test_so_is_that_of_a_hand_written_loop_that_names_no_optimizer(clears):
    net = Adversaries(False)
    suite = [memory := Memory(), callbacks.GradientMonitor(1)]
    with callbacks.CallbackList(suite, model=net) as hooks:
        for loss in (3 * net.weight, 4 * net.other):
            loss.backward()
            hooks.on_gradients()
            if clears:
                net.zero_grad()
        hooks.on_train_batch_end(0)
    assert memory.curves["grad/norm"] == [(1, 5)]


def test_updates_that_are_made_past_lightning_count():
    trainer_with(memory := Memory(), max_epochs=1).fit(Adversaries(True), given(1, 2))
    assert memory.curves["train/x"] == [(1, 1), (2, 2)]


def test_a_callback_may_forward_its_hooks_to_ours():
    def passing(name):
        return lambda self, *args, **kwargs: [getattr(c, name)(*args, **kwargs) for c in self.ours]

    names = [name for name in vars(pl.Callback) if name.startswith(("on_", "setup", "teardown"))]
    names.remove("on_save_checkpoint")
    wrapper = type("Wrapper", (pl.Callback,), {name: passing(name) for name in names})()
    wrapper.ours, direct, module = [Memory(), Memory()], Memory(), Validates()
    trainer = trainer_with(wrapper, direct, max_epochs=1)
    trainer.fit(module, given(1, 2), given(5))
    assert wrapper.ours[0].curves == wrapper.ours[1].curves == direct.curves
    assert direct.curves["eval/loss"] == [(2, 5)]
    assert not {"on_batch_end", "log_metrics"} & vars(trainer._logger_connector).keys()


@pytest.mark.parametrize("wrap", [lambda preds: preds, lambda preds: {"preds": preds}])
def test_the_prediction_of_a_last_batch_of_one_is_no_metric(wrap):
    class Predicts(Given):
        def validation_step(self, batch, batch_idx):
            self.log("batch_size", float(len(batch)), reduce_fx="sum")
            return wrap(batch.squeeze())

    trainer_with(memory := Memory()).validate(Predicts(), given(1, 400, sizes=[2, 1]))
    assert memory.curves == {"eval/batch_size": [(0, 3)]}


def test_another_callback_is_left_as_it_is():
    class SavesItsAttributes(pl.Callback):
        def on_train_batch_end(self, *_):
            seen.update(vars(self))

    seen = set()
    trainer_with(SavesItsAttributes(), Memory()).fit(Given(), given(1))
    assert seen == {"log", "log_dict"}
