"""A resumed fit has the evaluation and the epoch's means of the step at which it was cut off."""

import signal

import lightning as pl
import pytest
import torchmetrics

import callbacks
from tests.hosts.test_lightning import Validates, given, trainer_with
from tests.support.datatables import table_curves
from tests.support.ranks import run_ranks
from tests.support.trainers import new_trainer
from tests.support.versions import is_older, trainer_resumes

# After a resume inside an epoch, an older Lightning trains at the checkpoint's batch index again.
REPEATS = is_older("lightning", "2.5")


class CrashesInAnEvaluation(callbacks.Callback):
    def __init__(self, step, is_preempted):
        self.step, self.is_preempted = step, is_preempted

    def on_eval_batch_end(self, index, logs=None):
        if self.loop.step == self.step:
            if index:
                raise ZeroDivisionError
            if self.is_preempted:
                signal.raise_signal(signal.SIGTERM)


def with_lightning(suite, path):
    trainer = trainer_with(*suite, max_epochs=2, val_check_interval=2)
    trainer.fit(Validates(), given(*range(6)), given(1, 2, 6), ckpt_path=path)


def with_transformers(suite, path):
    options = {"eval_strategy": "steps", "eval_steps": 2}
    new_trainer(suite, **options).train(resume_from_checkpoint=path and str(path))


@pytest.mark.parametrize("is_preempted", [False, True])
@pytest.mark.parametrize("step", [4, 6])
@pytest.mark.parametrize(
    "host", [with_lightning, pytest.param(with_transformers, marks=trainer_resumes)]
)
def test_an_evaluation_that_crashes_at_a_checkpoints_step_is_made_up_for(
    host, step, is_preempted, warned
):
    host([callbacks.DatatableCallback("whole")], None)

    def suite():
        return [callbacks.DatatableCallback(), callbacks.CheckpointSaver("saved", save_steps=2)]

    with pytest.raises((ZeroDivisionError, SystemExit)):
        host([CrashesInAnEvaluation(step, is_preempted), *suite()], None)
    warned()
    path = callbacks.CheckpointSaver.latest("saved")
    assert path.name == f"model.ckpt-{step if is_preempted else step - 2}"
    host(suite(), path)
    steps = [at for at, _ in table_curves()["eval/loss"]]
    if REPEATS and host is with_lightning and not is_preempted:  # It evaluates after the repeat.
        assert steps == [*range(2, step, 2), *range(step - 1, 14, 2)]
    else:
        assert steps == [2, 4, 6, 8, 10, 12]
        assert table_curves()["eval/loss"] == table_curves("whole")["eval/loss"]


def test_a_module_that_reduces_its_own_outputs_resumes_inside_the_epochs_validation(warned):
    class KeepsOutputs(Validates):
        outputs = ()

        def training_step(self, batch, batch_idx):
            self.outputs += (batch_idx,)
            return super().training_step(batch, batch_idx)

        def on_train_epoch_end(self):
            self.log("highest", float(max(self.outputs)))
            if self.current_epoch == 2:
                raise KeyError

    def fit(*others):
        suite = [callbacks.DatatableCallback(), callbacks.CheckpointSaver("saved", save_steps=99)]
        path = callbacks.CheckpointSaver.latest("saved")
        trainer = trainer_with(*others, *suite, max_epochs=3)
        trainer.fit(KeepsOutputs(), given(1, 2), given(1, 2, 6), ckpt_path=path)

    with pytest.raises((ZeroDivisionError, SystemExit)):
        fit(CrashesInAnEvaluation(2, is_preempted=True))
    warned()
    with pytest.raises(KeyError):  # The error of an epoch that had batches is the user's.
        fit()
    assert ["on_train_epoch_end failed" in text for text in warned()] == [True]
    assert [step for step, _ in table_curves()["eval/loss"]] == [2, 4, 6]


class CountsDown(Validates):
    def __init__(self, preempted_at=None):
        super().__init__()
        self.preempted_at = preempted_at

    def training_step(self, batch, batch_idx):
        for name in ("mean", "sum", "max"):
            self.log(name, 20.0 - batch_idx, on_step=False, on_epoch=True, reduce_fx=name)
        if batch_idx < 3:
            self.log("early", float(batch_idx), on_step=False, on_epoch=True)
        if batch_idx + 1 == self.preempted_at:
            signal.raise_signal(signal.SIGTERM)
        return self.loss(batch)


def preempt_and_resume(kind, *steps):
    for step in (*steps, None):
        suite = [callbacks.DatatableCallback(), callbacks.CheckpointSaver("saved", save_steps=99)]
        path = callbacks.CheckpointSaver.latest("saved")
        try:
            trainer_with(*suite).fit(kind(step), given(*[1] * 20), ckpt_path=path)
        except SystemExit:
            assert step
    return table_curves()


def counted_down(*preempted_at):
    return [*range(1, 21), *(21 - step for step in preempted_at if REPEATS)]


@pytest.mark.parametrize("steps", [[18], [5, 18]])
def test_lightnings_epoch_values_cover_the_batches_before_a_preemption(steps):
    curves = preempt_and_resume(CountsDown, *steps)
    found = [curves[f"train/{name}_epoch"] for name in ("mean", "sum", "max", "early")]
    end, total = len(values := counted_down(*steps)), sum(values)
    assert found == [[(end, total / end)], [(end, total)], [(end, 20)], [(end, 1)]]


@pytest.mark.parametrize("is_persistent", [True, False])
def test_a_metric_object_gives_the_whole_epochs_value_or_none(is_persistent, warned):
    class WithAMetric(CountsDown):
        def __init__(self, step):
            super().__init__(step)
            self.metric = torchmetrics.MeanMetric()
            self.metric.persistent(is_persistent)

        def training_step(self, batch, batch_idx):
            self.metric(20.0 - batch_idx)
            self.log("metric", self.metric, on_step=False, on_epoch=True)
            return super().training_step(batch, batch_idx)

    curves = preempt_and_resume(WithAMetric, 18)
    values = counted_down(18)
    whole = [(len(values), pytest.approx(sum(values) / len(values)))]
    assert curves.get("train/metric_epoch") == (whole if is_persistent else None)
    assert ["persistent(True)" in text for text in warned()] == [True] * (not is_persistent)


def test_a_checkpoint_that_a_callback_before_ours_saves_has_its_step():
    class Saves(pl.Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 2:
                trainer.save_checkpoint("two.ckpt")
                raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        trainer_with(Saves(), callbacks.DatatableCallback()).fit(Validates(), given(1, 1, 1))
    trainer = trainer_with(callbacks.DatatableCallback())
    trainer.fit(Validates(), given(1, 1, 1), ckpt_path="two.ckpt")
    assert [step for step, _ in table_curves()["train/loss"]] == [1, 2, 3] + [4] * REPEATS


ON_TWO_RANKS = """
import sys, torch, lightning, callbacks
from tests.hosts.test_lightning import Validates, given, trainer_with

class Logs(Validates):
    def training_step(self, batch, index):
        value, size = 10.0 * self.global_rank + index, 1 + self.global_rank
        self.log("x", value, on_step=False, on_epoch=True, batch_size=size, sync_dist=True)
        self.log("n", value, on_step=False, on_epoch=True, reduce_fx="sum")
        return self.loss(batch)

class Ends(lightning.Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 3 and not trainer.ckpt_path:
            raise ZeroDivisionError

for path in (None, "saved/model.ckpt-3"):
    saver = callbacks.CheckpointSaver("saved", save_steps=3)
    suite = [callbacks.DatatableCallback(), saver, Ends()]
    trainer = trainer_with(*suite, strategy="ddp", devices=2, use_distributed_sampler=False)
    try:
        trainer.fit(Logs(), given(1, 1, 1, 1), ckpt_path=path)
    except ZeroDivisionError:
        pass
"""


def test_an_epochs_values_cover_every_ranks_batches_before_the_checkpoint():
    printed = "".join(run_ranks(ON_TWO_RANKS, prelude=""))
    assert printed.count("LoggingWarning") == printed.count("LoggingWarning: Rank 1 failed")
    curves = table_curves()
    end, total = (5, 8) if REPEATS else (4, 6)  # Of the batches' indices.
    assert curves["train/x_epoch"] == [(end, pytest.approx(total / end + 20 / 3))]
    assert curves["train/n_epoch"] == [(end, 2 * total + 10 * end)]
