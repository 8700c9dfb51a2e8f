import collections
import contextlib
import copy

import lightning.pytorch as pl
import pytest
import torch
import torchmetrics

import callbacks
from callbacks.hooks.binding import binding_of
from tests.support.hosts import QUIET
from tests.support.loops import HookLog, Memory, run_script
from tests.support.reads import counting_reads
from tests.support.regression import loader
from tests.support.renaming import renamed
from tests.support.tensorboard_files import read_hparams, read_scalars, run_folders
from tests.support.versions import is_older
from tests.support.wandb_files import wandb_run


class Given(pl.LightningModule):
    """Each batch is a tensor of equal values, and its loss is that value."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def loss(self, batch):
        return batch.mean() + 0 * self.weight

    def training_step(self, batch, batch_idx):
        return self.loss(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5)


def given(*losses, sizes=None):
    sizes = sizes or [1] * len(losses)
    return loader([torch.full((n,), float(x)) for x, n in zip(losses, sizes, strict=True)])


def trainer_with(*suite, **options):
    return pl.Trainer(callbacks=list(suite), **{**QUIET, "max_epochs": 1, **options})


def curves_of(module, train, evaluation=None, also=(), **options):
    memory = Memory(exclude="train/lr*")
    trainer_with(memory, *also, **options).fit(module, train, evaluation)
    return memory.curves


@pytest.mark.parametrize(
    ("losses", "expected"), [([1, 2, 3, 10], [(1, 4)]), ([1, 2, 3, 4, 5, 6], [(1, 2.5), (2, 5.5)])]
)
def test_accumulated_losses_are_undivided_means(losses, expected):
    assert curves_of(Given(), given(*losses), accumulate_grad_batches=4) == {"train/loss": expected}


def test_a_key_logged_once_is_one_point():
    class Rare(Given):
        def training_step(self, batch, batch_idx):
            if batch_idx == 2:
                self.log("rare", 7.0)
            return self.loss(batch)

    assert curves_of(Rare(), given(*range(10)), max_epochs=2)["train/rare"] == [(3, 7), (13, 7)]


def test_self_log_options_are_honoured():
    class Options(Given):
        def training_step(self, batch, batch_idx):
            loss = self.loss(batch)
            self.log("hidden", loss, logger=False)
            self.log("both", loss, on_epoch=True)
            self.log("whole", loss, on_step=False, on_epoch=True, reduce_fx="max")
            self.log("total", loss, reduce_fx="sum")
            self.log("step", 100.0)
            return loss

    assert curves_of(Options(), given(1, 3, 5, 7), accumulate_grad_batches=2) == {
        "train/loss": [(1, 2), (2, 6)],
        "train/both": [(1, 2), (2, 6)],
        "train/both_epoch": [(2, 4)],
        "train/whole_epoch": [(2, 7)],
        "train/total": [(1, 4), (2, 12)],
        "train/step": [(1, 100), (2, 100)],
    }


def test_a_loss_logged_by_name_wins_in_silence():
    class Named(Given):
        def training_step(self, batch, batch_idx):
            self.log("train_loss", self.loss(batch) * 10)
            return self.loss(batch)

    assert curves_of(Named(), given(1, 2)) == {"train/loss": [(1, 10), (2, 20)]}


def test_predictions_in_the_returned_dict_are_passed_over_in_silence():
    class Returns(Given):
        def training_step(self, batch, batch_idx):
            extras = {"predictions": batch, "text": "a", "items": [1], "aux": {"n": 3, "x": batch}}
            return {"loss": self.loss(batch), **extras}

    assert curves_of(Returns(), given(2)) == {"train/loss": [(1, 2)], "aux/n": [(1, 3)]}


def test_typed_values_in_the_returned_dict_are_logged():
    class Returns(Given):
        def training_step(self, batch, batch_idx):
            return {"loss": self.loss(batch), "inputs": callbacks.Array(batch * self.weight.exp())}

    memory = Memory()
    trainer_with(memory).fit(Returns(), given(2))
    assert [(i.step, i.key, i.value.data.tolist()) for i in memory.items] == [
        (1, "train/inputs", [2])
    ]


def test_what_the_module_logs_in_its_own_end_hooks_has_the_right_step():
    class Late(Given):
        def on_train_batch_end(self, outputs, batch, batch_idx):
            self.log("after", float(self.global_step))
            callbacks.log({"ours": self.global_step})

        def on_train_epoch_end(self):
            if self.current_epoch != 1:
                self.log("summary", float(self.global_step))

    curves = curves_of(Late(), given(1, 2), max_epochs=3)
    assert curves["train/after"] == curves["train/ours"] == [(n, n) for n in range(1, 7)]
    assert curves["train/summary_epoch"] == [(2, 2), (6, 6)]


class Validates(Given):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_loss", self.loss(batch))
        return {"size": len(batch)}

    test_step = validation_step


def test_the_sanity_check_writes_nothing_and_validation_may_come_mid_epoch():
    log, evaluation = HookLog(), given(0, 1, sizes=[3, 1])
    curves = curves_of(Validates(), given(1, 2, 3, 4), evaluation, [log], val_check_interval=2)
    assert curves["eval/loss"] == [(2, 0.25), (4, 0.25)]
    assert curves["train/loss"] == [(n, n) for n in (1, 2, 3, 4)]
    assert log.names().count("eval_begin") == 2


@pytest.mark.parametrize(("names", "as_dict"), [(["0", "1"], False), (["wiki", "books"], True)])
def test_several_evaluation_sets_have_their_own_keys(names, as_dict):
    class Overall(Validates):
        def on_validation_epoch_end(self):
            self.log("val_overall", 9.0)
            callbacks.log({"ours": 8})

    sets, log = [given(1, 3), given(10, sizes=[2])], HookLog()
    sets = dict(zip(names, sets, strict=True)) if as_dict else sets
    assert curves_of(Overall(), given(1), sets, [log]) == {
        "train/loss": [(1, 1)],
        f"eval/{names[0]}/loss": [(1, 2)],
        f"eval/{names[0]}/size": [(1, 1)],
        f"eval/{names[1]}/loss": [(1, 10)],
        f"eval/{names[1]}/size": [(1, 2)],
        "eval/overall": [(1, 9)],
        "eval/ours": [(1, 8)],
    }
    assert [logs["name"] for (logs,) in log.arguments("eval_begin")] == names
    assert [float(logs["loss"]) for (logs,) in log.arguments("eval_end")] == [2, 10]


def test_a_metric_object_gives_its_batch_value_and_its_compute():
    class WithMetric(Given):
        def __init__(self):
            super().__init__()
            self.train_max, self.val_max = torchmetrics.MaxMetric(), torchmetrics.MaxMetric()

        def training_step(self, batch, batch_idx):
            self.train_max(batch)
            self.log("top", self.train_max, on_epoch=True)
            return self.loss(batch)

        def validation_step(self, batch, batch_idx):
            self.val_max.update(batch)
            self.log("val_top", self.val_max)

    curves = curves_of(WithMetric(), given(5, 2), given(1, 8, 3), max_epochs=2)
    assert curves["train/top"] == [(1, 5), (2, 2), (3, 5), (4, 2)]
    assert curves["train/top_epoch"] == [(2, 5), (4, 5)]
    assert curves["eval/top"] == [(2, 8), (4, 8)]


def test_a_test_after_the_fit_joins_its_run():
    module, trainer = Validates(), trainer_with(callbacks.TensorBoardCallback())
    trainer.fit(module, given(1, 2, 3))
    trainer.test(module, given(4, sizes=[2]), verbose=False)
    assert read_scalars()["test/size"] == [(3, 2)]
    assert len(read_scalars()["train/loss"]) == 3


class TwoOptimizers(Given):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.other = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        self.manual_backward(self.loss(batch))
        if batch_idx % 2:
            for optimizer in self.optimizers():
                optimizer.step()
        return self.loss(batch)

    def configure_optimizers(self):
        return torch.optim.SGD([self.weight], 0.5), torch.optim.SGD([self.other], 0.25)


def test_several_optimizers_count_once_also_when_the_trainer_goes_on():
    trainer, module = trainer_with(callbacks.TensorBoardCallback()), TwoOptimizers()
    trainer.fit(module, given(1, 3, 5, 7))
    trainer.fit_loop.max_epochs = 2
    trainer.fit(module, given(1, 3, 5, 7))
    assert read_scalars()["train/loss"] == [(1, 2), (2, 6), (3, 2), (4, 6)]
    assert read_scalars()["train/lr_1"][0] == (1, 0.25)


def test_the_learning_rate_is_the_one_that_the_update_used():
    class Scheduled(Given):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    memory = Memory()
    trainer_with(memory).fit(Scheduled(), given(1, 1, 1))
    assert memory.curves["train/lr"] == [(1, 0.5), (2, 0.25), (3, 0.125)]


@pytest.mark.parametrize("fused", [False, True])
def test_gradients_are_unscaled_and_not_yet_clipped(fused):
    class Slope(Given):
        def training_step(self, batch, batch_idx):
            return 2 * self.weight

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.5, fused=fused)

    class Gradient(callbacks.Callback):
        def on_gradients(self):
            self.loop.log({"gradient": self.loop.model.weight.grad})

    module, scaler = Slope(), torch.amp.GradScaler("cpu", init_scale=1024)
    options = {"plugins": pl.plugins.MixedPrecision("16-mixed", "cpu", scaler)}
    options["gradient_clip_val"] = None if fused else 1  # Lightning cannot clip for a fused one.
    assert curves_of(module, given(1), also=[Gradient()], **options)["train/gradient"] == [(1, 2)]
    assert module.weight.item() == pytest.approx(-1 if fused else -0.5)


def test_progress_bar_keys_add_no_read():
    class Bar(Validates):
        def training_step(self, batch, batch_idx):
            self.log("shown", self.loss(batch), prog_bar=True, on_epoch=True)
            return self.loss(batch)

    def reads(*suite):
        with counting_reads() as counted:
            trainer_with(*suite, max_epochs=2).fit(Bar(), given(1, 2, 3), given(1))
        return counted

    assert collections.Counter(reads(Memory())) <= collections.Counter(reads())


def test_changed_internals_fall_back_on_the_public_route(warned):
    class Logs(Validates):
        def training_step(self, batch, batch_idx):
            if batch_idx != 1:
                self.log("x", self.loss(batch), on_epoch=True)
            return self.loss(batch)

    with renamed(["lightning"], "_get_cache"):
        curves = curves_of(Logs(), given(1, 2, 3), given(7), max_epochs=2)
    assert curves["train/x"] == [(1, 1), (3, 3), (4, 1), (6, 3)]
    assert curves["train/x_epoch"] == [(3, 2), (6, 2)]
    assert curves["eval/loss"] == [(3, 7), (6, 7)]
    assert ["logged_metrics" in message for message in warned()] == [True]


def test_hyperparameters_are_recorded_unasked():
    class Configured(Given):
        def __init__(self, width, betas):
            super().__init__()
            self.save_hyperparameters()

        def setup(self, stage):
            callbacks.log_config({"stage": "setup"})

    trainer_with(callbacks.TensorBoardCallback()).fit(Configured(8, (0.9, 0.99)), given(1))
    assert read_hparams() == {"width": 8, "betas": "[0.9, 0.99]", "stage": "setup"}


class Counter(callbacks.Callback):
    def __init__(self, by):
        self.by, self.count = by, 0

    def on_update(self):
        self.count += self.by

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state_dict):
        self.count = state_dict["count"]


def test_a_crashed_fit_resumes_inside_an_epoch_as_the_same_run():
    class Crashes(Given):
        def on_train_batch_start(self, batch, batch_idx):
            if batch_idx == 5:
                raise MemoryError

    def new_trainer():
        ours = [callbacks.TensorBoardCallback(), callbacks.WandbCallback(mode="offline")]
        saver = pl.callbacks.ModelCheckpoint("saved", "{step}", every_n_train_steps=3)
        suite = [*ours, Counter(1), Counter(10), HookLog(), saver]
        return trainer_with(*suite, enable_checkpointing=True), suite

    with pytest.raises(MemoryError):
        new_trainer()[0].fit(Crashes(), given(*[1] * 8))
    assert "fit_callbacks" in torch.load("saved/step=3.ckpt", weights_only=True)
    trainer, suite = new_trainer()
    trainer.fit(Given(), given(*[2] * 8), ckpt_path="saved/step=3.ckpt")

    last = 9 if is_older("lightning", "2.5") else 8  # It trains on the checkpoint's batch again.
    assert trainer.global_step == last
    assert read_scalars()["train/loss"] == [(n, 1 if n <= 3 else 2) for n in range(1, last + 1)]
    assert (wandb_run().exit_code, wandb_run().curves["train/loss"][-1]) == (0, (last, 2))
    assert (suite[2].count, suite[3].count) == (last, 10 * last)
    assert suite[4].names()[:3] == ["train_begin", "epoch_begin", "batch_begin"]


def test_a_checkpoint_saved_after_the_fit_carries_the_run():
    trainer = trainer_with(callbacks.TensorBoardCallback())
    trainer.fit(Validates(), given(1, 2))
    trainer.save_checkpoint("end.ckpt")
    trainer = trainer_with(callbacks.TensorBoardCallback(), max_epochs=2)
    trainer.fit(Validates(), given(3, 4), ckpt_path="end.ckpt")
    trainer.save_checkpoint("last.ckpt")
    for name in ("last.ckpt", "end.ckpt"):
        trainer = trainer_with(callbacks.TensorBoardCallback())
        trainer.test(Validates(), given(5), ckpt_path=name, verbose=False)
    fit, earlier_checkpoint = map(read_scalars, run_folders())
    assert fit["train/loss"] == [(1, 1), (2, 2), (3, 3), (4, 4)]
    assert (fit["test/size"], earlier_checkpoint["test/size"]) == ([(4, 1)], [(2, 1)])


def test_an_evaluation_of_a_checkpoint_with_only_weights_is_at_its_step():
    trainer = trainer_with()
    trainer.fit(Validates(), given(1, 2))
    trainer.save_checkpoint("weights.ckpt", weights_only=True)
    trainer_with(memory := Memory()).test(Validates(), given(5), "weights.ckpt", verbose=False)
    assert memory.curves["test/size"] == [(2, 1)]


def test_a_subclass_with_a_mixin_super_calls_and_names_that_lightning_uses():
    class Mixin:
        def on_train_batch_end(self, step, logs=None):
            self.log.append(("mixin", step))
            super().on_train_batch_end(step, logs)

    class Base(callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            self.log.append(("base", step))

    class Mine(Mixin, Base):
        def __init__(self):
            self.log = []

        def setup(self, trainer, module, stage):
            self.log.append("lightning's setup")

        def on_validation_end(self, trainer, module):
            self.log.append("lightning's end")

    mine, memory = Mine(), Memory()
    trainer_with(mine, memory, num_sanity_val_steps=0).fit(Validates(), given(1), given(2))
    assert mine.log == ["lightning's setup", ("mixin", 0), ("base", 0), "lightning's end"]
    assert memory.curves["eval/loss"] == [(1, 2)]


def test_each_of_lightnings_hooks_exists_and_an_unknown_one_is_harmless(monkeypatch):
    callback, module = callbacks.Callback(), Given()
    trainer = trainer_with(callback)
    assert [n for n in vars(pl.Callback) if n[:2] != "__" and not hasattr(callback, n)] == [
        "_generate_state_key"  # A helper for subclasses, which Lightning never calls.
    ]
    trainer.fit(module, given(1))
    monkeypatch.setattr(pl.Callback, "on_a_hook_of_next_year", lambda *_: None, raising=False)
    assert callback.on_a_hook_of_next_year(trainer, module, 1, key=2) is None
    assert binding_of(callback).attached == ()


def test_predict_writes_nothing():
    class Predicts(Given):
        def predict_step(self, batch, batch_idx):
            return batch

    assert len(trainer_with(callbacks.TensorBoardCallback()).predict(Predicts(), given(1, 2))) == 2
    assert run_folders() == []


def test_a_list_that_lightning_has_appended_to_still_works_elsewhere():
    suite = [Memory()]
    pl.Trainer(callbacks=suite, logger=False)
    assert len(suite) > 1
    assert list(callbacks.CallbackList(suite)) == suite[:1]


def test_a_validation_inside_a_hand_written_fit_joins_its_run():
    memory = Memory()
    with callbacks.CallbackList(memory) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1.0})
        trainer_with(memory).validate(Validates(), given(5), verbose=False)
        hooks.on_train_batch_end(1, {"loss": 2.0})
    assert memory.curves["train/loss"] == [(1, 1), (2, 2)]
    assert memory.curves["eval/loss"] == [(1, 5)]


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_rank_0_writes_the_mean_of_all_ranks(strategy, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    done = run_script(
        """
        import sys
        import lightning, torch, callbacks

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch, batch_idx):
                self.log("shared", float(self.global_rank), on_epoch=True, sync_dist=True)
                self.trainer.callbacks[0].run.summary["rank"] = self.global_rank
                return 0 * self.weight + self.global_rank

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        if __name__ == "__main__":
            suite = [
                callbacks.WandbCallback(mode="offline"),
                callbacks.TensorBoardCallback(),
                callbacks.StdoutCallback(),
            ]
            lightning.Trainer(
                callbacks=suite, accelerator="cpu", devices=2, strategy=sys.argv[1], max_epochs=1,
                logger=False, enable_progress_bar=False, enable_checkpointing=False,
            ).fit(Module(), torch.utils.data.DataLoader(range(6)))
        """,
        strategy,
    )
    assert read_scalars()["train/loss"] == [(1, 0.5), (2, 0.5), (3, 0.5)]
    assert read_scalars()["train/shared_epoch"] == [(3, 0.5)]
    assert wandb_run().summary["rank"] == 0
    assert done.stdout.count("finished at step 3") == 1


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_nested_tensor_is_a_batch_like_any_other():
    class Ragged(Given):
        def training_step(self, batch, batch_idx):
            return self.loss(torch.cat(batch.unbind()))

    batches = [
        torch.nested.nested_tensor([torch.full((2,), x)] * n) for x, n in ((1.0, 1), (5.0, 3))
    ]
    assert curves_of(Ragged(), loader(batches), accumulate_grad_batches=2) == {
        "train/loss": [(1, 4)]
    }


@pytest.mark.parametrize("fails", [False, True])
def test_callbacks_and_their_copies_from_inside_a_fit_serve_a_hand_written_loop_next(fails):
    memory, copies = Memory(), []

    class Copies(Given):
        def training_step(self, batch, batch_idx):
            copies.append(copy.deepcopy(callbacks_of_the_fit[1]))
            assert not fails
            return self.loss(batch)

    callbacks_of_the_fit = [memory, callbacks.TensorBoardCallback()]
    with pytest.raises(AssertionError) if fails else contextlib.nullcontext():
        trainer_with(*callbacks_of_the_fit).fit(Copies(), given(1))
    for destination in (memory, *copies):
        destination.on_train_batch_end(0, {"loss": 9})
        destination.on_train_end()
    assert memory.curves["train/loss"][-1] == (1, 9)
    assert [(1, 9)] in [read_scalars(folder).get("train/loss") for folder in run_folders()]
