import copy
import csv
import importlib
import pickle
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import PIL.Image
import pytest
import torch
import wandb
from lightning.pytorch.cli import LightningCLI
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import callbacks
from callbacks._utils import shutdown
from tests.hosts.test_lightning import Given, Validates, given
from tests.hosts.test_lightning_habits import trainer_with
from tests.support.loops import Memory
from tests.support.reads import counting_reads
from tests.support.tensorboard_files import run_folders
from tests.support.wandb_files import wandb_run
from tests.writers.test_summary_writer import CALLS


def logging_in(hook, log, *suite, **options):
    """A fit of 2 epochs of 2 steps, whose module calls `log(self)` in one hook."""

    def method(self, *args, **kwargs):
        log(self)
        return getattr(Validates, hook)(self, *args, **kwargs)

    trainer = trainer_with(memory := Memory(), *suite, **{"max_epochs": 2, **options})
    trainer.fit(type("Logs", (Validates,), {hook: method})(), given(1, 2), given(5, 7))
    return memory


@pytest.mark.parametrize(
    ("hook", "key", "steps"),
    [
        ("setup", "train/x", [0]),
        ("on_train_start", "train/x", [0]),
        ("on_train_batch_start", "train/x", [1, 2, 3, 4]),
        ("training_step", "train/x", [1, 2, 3, 4]),
        ("on_train_batch_end", "train/x", [1, 2, 3, 4]),
        ("validation_step", "eval/x", [2, 4]),
        ("on_validation_epoch_end", "eval/x", [2, 4]),
        ("on_validation_epoch_end", "eval/sanity_check/x", [0]),
        ("on_train_epoch_end", "train/x", [2, 4]),
        ("on_fit_end", "train/x", [4]),
        ("teardown", "train/x", [4]),
    ],
)
@pytest.mark.parametrize("names_the_step", [True, False])
def test_a_value_joins_the_step_under_way(hook, key, steps, names_the_step):
    def log(module):
        module.logger.log_metrics(
            {"x": torch.ones(())}, module.global_step if names_the_step else None
        )

    memory = logging_in(hook, log)
    assert memory.curves[key] == [(step, 1) for step in steps]
    assert len({run.id for run in memory.runs}) == 1


def test_steps_of_the_callers_own_stay_as_they_are_whatever_the_windows():
    def log(module):
        module.logger.experiment.add_scalar(
            "by/epoch", 5 + module.current_epoch, module.current_epoch
        )
        for step in (100, 101) if module.current_epoch else ():
            module.logger.experiment.log({"curve/y": step}, step=step)

    logging_in("on_train_epoch_end", log, wide := Memory(every=50))
    assert wide.curves["by/epoch"] == [(0, 5), (1, 6)]
    assert wide.curves["curve/y"] == [(100, 100), (101, 101)]


def test_what_comes_before_and_after_the_fit_is_in_its_run():
    class Configured(Given):
        def __init__(self, lr=1, width=1):
            super().__init__()
            self.save_hyperparameters()

    suite = [memory := Memory(config={"width": 2}), callbacks.WandbCallback(mode="offline")]
    trainer, size = trainer_with(*suite, max_epochs=1), torch.tensor(3.0)
    trainer.logger.log_hyperparams({"seed": 7}, {"hp/best": 0})
    trainer.logger.experiment.config.update({"data": {"name": "digits"}}, allow_val_change=True)
    trainer.logger.experiment.define_metric("eval/loss", summary="min")
    trainer.logger.log_metrics({"size": size})
    size += 1
    trainer.fit(Configured(), given(1, 2))
    trainer.logger.experiment.summary["final"] = 0.25
    assert memory.config == {"lr": 1, "width": 2, "seed": 7, "data/name": "digits"}
    for curves in (memory.curves, wandb_run().curves):
        assert (curves["train/size"], curves["hp/best"]) == ([(0, 3)], [(0, 0)])
        assert curves["train/final"] == [(2, 0.25)]
    assert any(metric.summary.min for metric in wandb_run().metrics)


@pytest.mark.parametrize("namespace", ["lightning.pytorch", "pytorch_lightning"])
@pytest.mark.parametrize("comes_first", [True, False])
def test_lightnings_own_monitors_work(namespace, comes_first):
    lightning = importlib.import_module(namespace)

    class Scheduled(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch, batch_idx):
            self.log("x", batch.mean())
            return self.weight * 0

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.5)
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    theirs = [lightning.callbacks.LearningRateMonitor(), lightning.callbacks.DeviceStatsMonitor()]
    memory, logger = Memory(), callbacks.LightningLogger()
    suite = [*theirs, memory] if comes_first else [memory, *theirs]
    trainer = lightning.Trainer(
        callbacks=suite, logger=logger, max_epochs=1, log_every_n_steps=1, accelerator="cpu"
    )
    trainer.fit(Scheduled(), given(1, 2, 3))
    assert (
        memory.curves["train/lr-SGD"]
        == memory.curves["train/lr"]
        == [(1, 0.5), (2, 0.25), (3, 0.125)]
    )
    assert memory.curves["train/x"] == [(1, 1), (2, 2), (3, 3)]
    for hook in ("start", "end"):
        stats = memory.curves[f"DeviceStatsMonitor.on_train_batch_{hook}/cpu_percent"]
        assert [step for step, _ in stats] == [1, 2, 3]
    assert Path(trainer.log_dir) == Path("lightning_logs/version_0").absolute()


def test_it_adds_no_read_of_a_tensor():
    def reads(logger):
        class Logs(Validates):
            def training_step(self, batch, batch_idx):
                self.log("x", self.loss(batch), on_epoch=True)
                if logger:
                    self.logger.log_metrics({"y": self.loss(batch)}, self.global_step)
                    self.logger.experiment.add_histogram("h", batch, self.global_step)
                    self.logger.log_image("i", [torch.rand(3, 4, 4)])
                return self.loss(batch)

        options = {"enable_progress_bar": False, "enable_checkpointing": False}
        trainer = trainer_with(Memory(), logger=logger, log_every_n_steps=1, **options)
        with counting_reads() as counted:
            trainer.fit(Logs(), given(1, 2), given(1))
        return counted

    assert reads(callbacks.LightningLogger()) == reads(False)


def test_each_add_method_reaches_the_backends():
    def log(module):
        for method in CALLS:
            getattr(module.logger.experiment, method)(*CALLS[method][0])

    memory = logging_in("on_train_end", log, callbacks.TensorBoardCallback())
    assert len({item.value.kind for item in memory.items}) == 8
    assert (memory.curves["a/b"], memory.config["lr"]) == ([(3, 1.5)], 0.1)
    assert EventAccumulator(str(run_folders()[0])).Reload().Graph().node


def test_wandb_loggers_media_reach_every_backend(warned):
    PIL.Image.new("L", (2, 2), 51).save("file.png")
    pixels, mask = np.full((4, 4, 3), 51, np.uint8), {"m": {"mask_data": np.zeros((4, 4))}}

    def log(module):
        logger = module.logger
        logger.log_image("signed", [torch.full((3, 4, 4), -0.6)] * 2, caption=["a", "b"])
        logger.log_image("sizes", [pixels, "file.png"])
        logger.log_image("masked", [pixels], masks=[mask])
        logger.log_table("table", ["a", "b"], [[1, "x"]])
        logger.log_text("texts", columns=["said"], data=[["<b>"]])
        logger.log_table("pictures", ["picture"], [[wandb.Image(pixels)]])
        logger.experiment.log(
            {"own": wandb.Image(pixels, caption="c"), "bins": wandb.Histogram([1, 2]), "n": 3}
        )

    memory = logging_in("on_train_end", log, callbacks.WandbCallback(mode="offline"))
    items = {item.key.removeprefix("train/"): item.value for item in memory.items}
    assert items.keys() == {"signed", "sizes/0", "sizes/1", "table", "texts", "own", "bins"}
    assert {items[key].data.max() for key in ("signed", "sizes/0", "sizes/1", "own")} == {51}
    assert (items["signed"].caption, items["table"].rows) == (["a", "b"], [[1, "x"]])
    assert wandb_run().curves.keys() >= {"train/masked", "train/pictures", "train/own", "train/n"}

    logging_in("on_train_end", log)
    assert ["Add a WandbCallback" in message for message in warned()] == [True, True]


def test_each_job_has_a_folder_for_its_checkpoints_and_its_cli_config():
    class Cli(Given):
        def train_dataloader(self):
            return given(1)

    Path("config.yaml").write_text(
        "trainer: {max_epochs: 1, accelerator: cpu, default_root_dir: out,"
        " logger: {class_path: callbacks.LightningLogger},"
        " callbacks: [{class_path: callbacks.LightningCallback,"
        " init_args: {callbacks: [{class_path: callbacks.TensorBoardCallback}]}}]}"
    )
    for version in range(2):
        LightningCLI(Cli, args=["fit", "--config", "config.yaml"], seed_everything_default=False)
        folder = Path(f"out/lightning_logs/version_{version}")
        assert sorted(path.name for path in folder.iterdir()) == ["checkpoints", "config.yaml"]


def test_with_no_callbacks_it_says_so(warned):
    trainer_with(max_epochs=1).fit(Validates(), given(1), given(1))
    assert ["Pass both" in message for message in warned()] == [True]


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_takes_over_what_is_held(copied):
    logger = callbacks.LightningLogger()
    logger.experiment.add_scalar("x", 1)
    trainer = trainer_with(memory := Memory(), logger=copied(logger), max_epochs=1)
    trainer.fit(Given(), given(1))
    assert memory.curves["train/x"] == [(0, 1)]
    assert isinstance(copied(trainer.logger), pl.loggers.Logger)


def test_a_counter_of_the_callers_own_is_written_as_it_is_given():
    class Counts(Given):
        def training_step(self, batch, batch_idx):
            self.logger.experiment.add_scalar("index", 1, 10 + batch_idx)
            self.logger.log_metrics({"batch_size": 7})
            return self.loss(batch)

    trainer_with(memory := Memory(), max_epochs=1).fit(Counts(), given(1, 2, 3))
    assert memory.curves["train/index"] == [(10, 1), (11, 1), (12, 1)]
    assert memory.curves["train/batch_size"] == [(1, 7), (2, 7), (3, 7)]


def test_the_same_numbers_give_the_same_steps_whatever_the_code_around_the_call():
    def helper(logger, name, step):
        inner(logger, name, step)

    def inner(logger, name, step):
        logger.log_metrics({name: 1}, step=step)

    def plain(module, batch_idx):
        helper(module.logger, "plain", batch_idx)

    def with_a_dead_branch(module, batch_idx):
        if batch_idx < 0:
            print(module.global_step)
        module.logger.log_metrics({"branch": 1}, step=batch_idx)

    class Logs(Given):
        def training_step(self, batch, batch_idx):
            plain(self, batch_idx)
            with_a_dead_branch(self, batch_idx)
            self.logger.log_metrics({"direct": 1}, step=self.global_step)
            helper(self.logger, "helper", self.global_step)
            return self.loss(batch)

    trainer_with(memory := Memory(), max_epochs=1).fit(Logs(), given(1, 2, 3))
    for name in ("plain", "branch", "direct", "helper"):
        assert memory.curves[f"train/{name}"] == [(1, 1), (2, 1), (3, 1)]


@pytest.mark.parametrize("accumulate", [1, 2])
def test_counters_that_start_at_0_beside_the_trainers_keep_their_steps(accumulate):
    class Counts(Given):
        def training_step(self, batch, batch_idx):
            log, index = self.logger.log_metrics, 4 * self.current_epoch + batch_idx
            if batch_idx == 0:
                log({"by_epoch": 1}, step=self.current_epoch)
                self.logger.experiment.add_text("said", "hello", self.current_epoch)
            log({"by_sample": 1}, step=8 * index)
            log({"by_step": self.loss(batch)}, step=self.global_step)
            return self.loss(batch)

    trainer = trainer_with(memory := Memory(), max_epochs=3, accumulate_grad_batches=accumulate)
    trainer.fit(Counts(), given(1, 4, 2, 8, sizes=[1, 2, 2, 2]))
    assert memory.curves["train/by_epoch"] == [(0, 1), (1, 1), (2, 1)]
    assert [item.step for item in memory.items] == [0, 1, 2]
    assert memory.curves["train/by_sample"] == [(8 * index, 1) for index in range(12)]
    assert memory.curves["train/by_step"] == memory.curves["train/loss"]


def test_a_counter_that_parts_from_the_trainers_later_loses_no_value_and_says_so(warned):
    class ByBatch(Given):
        def training_step(self, batch, batch_idx):
            self.logger.log_metrics({"x": self.global_step}, step=batch_idx)
            return self.loss(batch)

    trainer_with(memory := Memory(), max_epochs=2).fit(ByBatch(), given(1, 2, 3))
    assert sorted(memory.curves["train/x"]) == [(0, 3), (1, 0), (1, 4), (2, 1), (2, 5), (3, 2)]
    assert ["'train/x' has two points at step 2" in message for message in warned()] == [True]


def test_a_trainer_that_has_only_an_earlier_trainers_logger_says_so(warned):
    trainer = trainer_with(memory := Memory(), max_epochs=1)
    trainer.fit(Validates(), given(1, 2))
    before = dict(memory.curves)
    trainer_with(logger=trainer.logger).test(Validates(), given(5), verbose=False)
    assert memory.curves == before
    assert ["Pass both" in message for message in warned()] == [True]


def test_a_fit_after_a_crash_traces_no_graph():
    class Crashes(Given):
        def training_step(self, batch, batch_idx):
            if crashes:
                raise crashes.pop()
            return self.loss(batch)

    module, crashes, memory = Crashes(), [MemoryError()], Memory()
    with pytest.raises(MemoryError):
        trainer_with(memory, max_epochs=1).fit(module, given(1))
    trainer_with(memory, max_epochs=1).fit(module, given(1))
    assert memory.curves["train/loss"] == [(1, 1)]


@pytest.mark.parametrize("comes_first", [True, False])
def test_throughput_monitor_gives_all_that_csv_logger_gets(comes_first):
    class Counted(Validates):
        flops_per_batch = 10

    monitor = pl.callbacks.ThroughputMonitor(len, len, window_size=2)
    suite = [monitor, memory := Memory()][:: 1 if comes_first else -1]
    loggers = [callbacks.LightningLogger(), theirs := pl.loggers.CSVLogger("csv")]
    trainer = trainer_with(*suite, logger=loggers, max_epochs=1, log_every_n_steps=1)
    trainer.fit(Counted(), given(1, 2, 3, 4), given(5, 6, 7))
    with open(Path(theirs.log_dir, "metrics.csv")) as file:
        rows = list(csv.DictReader(file))
    names = [name for name in rows[0] if name.startswith(("train/", "validate/"))]
    assert len(names) == 16
    for name in names:
        curve = memory.curves[name if name.startswith("train/") else f"eval/{name}"]
        assert [value for _, value in curve] == [float(row[name]) for row in rows if row[name]]
    assert memory.curves["train/batches"] == [(step, step) for step in (1, 2, 3, 4)]
    assert "train/epoch" not in memory.curves


def test_a_failure_before_any_callback_is_called_gives_only_the_users_error():
    class Fails(Given):
        def prepare_data(self):
            raise FileNotFoundError("digits.csv")

    trainer = trainer_with(Memory())
    trainer.logger.log_hyperparams({"seed": 7})
    with pytest.raises(FileNotFoundError, match="digits"):
        trainer.fit(Fails(), given(1))
    shutdown._close_all()


@pytest.mark.parametrize(("hook", "step"), [("on_fit_start", 0), ("on_train_end", 1)])
def test_only_the_users_own_call_adds_a_graph(hook, step):
    class Traced(Given):
        def setup(self, stage):
            self.example_input_array = torch.ones(1)

        def forward(self, batch):
            traced.append(self.global_step)
            return batch * 2

    setattr(Traced, hook, lambda self: self.logger.log_graph(self))
    traced, options = [], {"max_epochs": 1, "enable_model_summary": False}
    trainer_with(callbacks.TensorBoardCallback(), **options).fit(Traced(), given(1))
    assert set(traced) == {step}
    assert EventAccumulator(str(run_folders()[0])).Reload().Graph().node


def test_wandb_habits_work_before_and_in_the_fit():
    class Settings:
        lr = 0.5

    class Reads(Validates):
        def on_train_start(self):
            seen.extend([wandb.config.width, self.logger.experiment.config["lr"]])

        def on_train_end(self):
            seen.extend([self.logger.experiment.summary["val_loss"], self.logger.experiment.id])

    logger, seen = callbacks.LightningLogger(), []
    run_id = logger.experiment.id
    Path(logger.experiment.dir, "notes.txt").touch()
    logger.experiment.config.update(Settings())
    logger.log_hyperparams(None)
    suite = [callbacks.WandbCallback(mode="offline", config={"width": 8})]
    trainer_with(*suite, logger=logger, max_epochs=1).fit(Reads(), given(1), given(5))
    assert seen == [8, 0.5, 5, run_id]
    assert (logger.experiment.id, wandb_run().id, len(wandb_run().paths)) == (run_id, run_id, 1)


def test_a_logger_that_serves_several_folds_gives_each_its_own_settings():
    logger, folds = callbacks.LightningLogger(), [Memory(), Memory()]
    for fold, memory in enumerate(folds):
        logger.log_hyperparams({"fold": fold})
        trainer_with(memory, logger=logger, max_epochs=1).fit(Given(), given(1))
    assert [memory.config for memory in folds] == [{"fold": 0}, {"fold": 1}]
