"""A user's likely slips: each is named, or does what was meant."""

import math
from pathlib import Path

import pytest

import callbacks
from tests.support.loops import Memory, evaluate, fit_with_logs, fit_with_losses, run_script


@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_eval_batch_end"])
def test_logs_in_place_of_the_index(hook):
    with callbacks.CallbackList(Memory()) as hooks, pytest.raises(TypeError, match=r"\(i, logs\)"):
        getattr(hooks, hook)({"loss": 1})


def test_a_filter_takes_the_names_as_they_were_logged():
    chosen, rest = Memory(include=["loss", "val_loss"]), Memory(exclude="val_loss")
    with callbacks.CallbackList([chosen, rest]) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1, "acc": 2})
        evaluate(hooks, result={"val_loss": 3})
    assert chosen.curves.keys() == {"train/loss", "eval/loss"}
    assert rest.curves.keys() == {"train/loss", "train/acc"}


def test_alerts_and_the_report_need_no_destination(warned):
    fit_with_losses([1, math.nan], [callbacks.Alerts(), callbacks.FailureReport(dir="reports")])
    assert sum(said.startswith("Alert: ") for said in warned()) == 1
    (report,) = Path("reports").iterdir()
    assert "train/loss" in report.read_text()


def test_monitors_with_nowhere_to_write_are_named(warned):
    suite = [callbacks.StepCounter(), callbacks.TimeBudget(), callbacks.Alerts()]
    fit_with_logs([{"loss": 1}], suite)
    (said,) = warned()
    assert said.startswith("Nothing from StepCounter, TimeBudget is logged")


@pytest.mark.parametrize(
    ("kind", "arguments", "advice"),
    [
        ("TensorBoardCallback", {"dir": "x"}, "TensorBoardCallback .* It takes log_dir, name"),
        ("DatatableCallback", {"log_dir": "x"}, "It takes dir, name, every"),
        ("WandbCallback", {"save_dir": "x"}, "Use dir="),
        ("WandbCallback", {"offline": True}, 'Use mode="offline"'),
        ("Alerts", {"non_finite": "no"}, "not True or False"),
        ("GradientMonitor", {"per_layer": "no"}, "not True or False"),
        ("Profiler", {"save_steps": 1, "show_memory": "no"}, "not True or False"),
    ],
)
def test_a_wrong_argument_gets_advice(kind, arguments, advice):
    with pytest.raises(TypeError, match=advice):
        getattr(callbacks, kind)(**arguments)


@pytest.mark.parametrize(
    ("arguments", "advice"), [({"best": "max"}, "keep_best="), ({"upload": "no"}, "True or False")]
)
def test_a_checkpoint_option_that_would_mislead(arguments, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        callbacks.CheckpointSaver("saved", save_steps=1, **arguments)


def test_the_public_submodules_need_no_import_of_their_own():
    source = """
        import callbacks

        print(callbacks.testing.FakeClock.__name__)
        print(callbacks.data.lightning.RestorePipeline.__name__)
        """
    assert run_script(source).stdout.split() == ["FakeClock", "RestorePipeline"]
