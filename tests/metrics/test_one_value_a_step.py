"""Which value a key has at a step, when several are given."""

import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

import callbacks
from callbacks.cli.main import main
from tests.support.datatables import table_curves
from tests.support.loops import Memory, evaluate, fit_with_losses
from tests.support.tensorboard_files import read_scalars, read_status
from tests.support.wandb_files import wandb_run


@pytest.mark.parametrize("reduce", ["mean", "sum"])
def test_a_loss_logged_by_name_wins_at_its_step_alone(reduce):
    with callbacks.CallbackList(memory := Memory()) as hooks:
        for loss in range(1, 6):
            hooks.on_train_batch_end(0, {"loss": loss}, updated=False)
            if loss == 3:
                callbacks.log({"train/loss": 50}, reduce=reduce)
            hooks.on_train_batch_end(1, {"loss": loss})
    assert memory.curves["train/loss"] == list(enumerate([1, 2, 50, 4, 5], 1))


def test_a_rate_logged_by_name_wins_at_its_step_alone():
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.5)
    with callbacks.CallbackList(memory := Memory(), optimizer=optimizer) as hooks:
        for index, logs in enumerate([{}, {"lr": 9}, {}]):
            hooks.on_train_batch_end(index, logs)
    assert memory.curves["train/lr"] == [(1, 0.5), (2, 9), (3, 0.5)]


def test_a_group_with_no_name_gets_a_curve_once_its_rate_differs():
    optimizer = torch.optim.SGD([{"params": [torch.zeros(1)]} for _ in range(2)], 0.5)
    with callbacks.CallbackList(memory := Memory(), optimizer=optimizer) as hooks:
        for rate in (0.5, 0.25, 0.5):
            optimizer.param_groups[1]["lr"] = rate
            hooks.on_train_batch_end(0)
    assert memory.curves["train/lr_1"] == [(2, 0.25), (3, 0.5)]


def test_an_evaluation_cannot_give_a_training_key_a_second_point(warned):
    with callbacks.CallbackList(memory := Memory()) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        evaluate(hooks, result={"train/loss": 7})
    assert memory.curves == {"train/loss": [(1, 1)]}
    assert ["'train/loss'" in said and "not 7" in said for said in warned()] == [True]


def test_a_second_result_gets_a_key_of_its_own_also_in_another_process(warned):
    def hooks():
        return callbacks.CallbackList(callbacks.DatatableCallback(continue_run="r"))

    with hooks() as fit:
        fit.on_train_batch_end(0)
        evaluate(fit, result={"loss": 2})
    for loss in (2, 3, 3, 4):
        evaluate(hooks(), result={"loss": loss})
    assert table_curves() == {
        "eval/loss": [(1, 2)],
        "eval/loss_2": [(1, 3)],
        "eval/loss_3": [(1, 4)],
    }
    assert ["with 'eval/loss_2'" in message for message in warned()] == [True, False]


def test_an_evaluation_after_a_resume_that_trained_nothing_repeats_no_point():
    suite = [callbacks.DatatableCallback(), callbacks.TensorBoardCallback()]
    with pytest.raises(KeyError), callbacks.CallbackList(suite) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        state = hooks.state_dict()
        evaluate(hooks, result={"loss": 2})
        hooks.on_train_batch_end(1, {"loss": 1})
        evaluate(hooks, result={"loss": 3})
        raise KeyError
    hooks.load_state_dict(state)
    with hooks:
        pass
    evaluate(hooks, result={"loss": 2})
    assert table_curves()["eval/loss"] == read_scalars()["eval/loss"] == [(1, 2)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.one_of(st.none(), st.integers(0, 3)), max_size=12), st.sampled_from([1, 3]))
def test_no_key_has_two_points_at_a_step_and_no_result_is_lost(warned, events, every):
    given_results = set()
    with callbacks.CallbackList(memory := Memory(every=every)) as hooks:
        for result in events:
            if result is None:
                hooks.on_train_batch_end(0, {"loss": 1})
            else:
                evaluate(hooks, result={"x": result})
                given_results.add((hooks.loop.step, result))
    results = [p for key, points in memory.curves.items() if "eval/x" in key for p in points]
    assert sorted(results) == sorted(given_results)
    assert all(len(points) == len(dict(points)) for points in memory.curves.values())
    assert bool(warned()) == (len(given_results) > len(dict(given_results)))


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_a_forward_pass_that_checkpointing_repeats_logs_once(use_reentrant):
    def layer(x):
        with torch.no_grad():
            callbacks.log({"routed": 4}, reduce="sum")
        hidden = x * 2
        if hidden.requires_grad:
            hidden.register_hook(lambda grad: callbacks.log({"gradient": grad.sum()}, reduce="sum"))
        return hidden.sin()

    with callbacks.CallbackList(memory := Memory()) as hooks:
        checkpoint(
            layer, torch.zeros(1, requires_grad=True), use_reentrant=use_reentrant
        ).backward()
        hooks.on_train_batch_end(0)
    assert memory.curves == {"train/routed": [(1, 4)], "train/gradient": [(1, 1)]}


def test_an_evaluation_before_a_fit_is_step_0_of_its_run_in_every_backend():
    hooks = callbacks.CallbackList(
        [*callbacks.standard(mode="offline"), callbacks.MLflowCallback(), Memory()]
    )
    evaluate(hooks, result={"loss": 9})
    with hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        evaluate(hooks, result={"loss": 8})
    folder = callbacks.read_run("runs").path
    for curves in (
        table_curves(),
        read_scalars(folder),
        wandb_run().curves,
        list(hooks)[-1].curves,
    ):
        assert curves["eval/loss"] == [(0, 9), (1, 8)]
    import mlflow

    (run,) = mlflow.search_runs(search_all_experiments=True, output_format="list")
    assert len(mlflow.MlflowClient().get_metric_history(run.info.run_id, "eval/loss")) == 2


@pytest.mark.parametrize("last", [math.nan, 1.0])
def test_a_run_that_ends_with_a_non_finite_loss_says_so(last, capsys):
    import mlflow

    suite = [callbacks.WandbCallback(mode="offline", dir="other"), callbacks.MLflowCallback()]
    suite += [
        callbacks.TensorBoardCallback(),
        callbacks.DatatableCallback(),
        callbacks.StdoutCallback(),
    ]
    fit_with_losses([math.inf, last], suite)
    says = ["with a non-finite loss (nan)" in capsys.readouterr().out]
    for command in (["show", "runs"], ["compare", str(callbacks.read_run("runs").path)]):
        main(command)
        says.append("non-finite" in capsys.readouterr().out)
    (run,) = mlflow.search_runs(search_all_experiments=True, output_format="list")
    says += ["non-finite loss" in tags for tags in (run.data.tags, wandb_run("other").info.tags)]
    assert [*says, read_status() == "failure"] == [math.isnan(last)] * 6
