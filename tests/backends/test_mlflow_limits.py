import math
import os
import time
from pathlib import Path
from unittest import mock

import pytest
from werkzeug.wrappers import Response

import callbacks
from callbacks.backends.mlflow import opening
from tests.support.loops import fit_with_logs, fit_with_losses
from tests.support.mlflow_server import strict_mlflow
from tests.support.mlflow_store import client, mlflow_curves, mlflow_run, mlflow_runs


@pytest.fixture
def refused(monkeypatch):
    with strict_mlflow("store") as (url, refusals):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        yield refusals


def test_batches_shrink_to_what_the_server_takes(refused):
    fit_with_losses(range(1000, 4000), callbacks.MLflowCallback())
    assert mlflow_curves() == {"train/loss": [(n + 1, 1000 + n) for n in range(3000)]}
    assert mlflow_run().info.status == "FINISHED" and 0 < len(refused) < 15


def test_many_keys_arrive(refused):
    fit_with_logs([{f"k{n}": n for n in range(120)}] * 2, callbacks.MLflowCallback())
    assert mlflow_run().data.metrics == {f"train/k{n}": n for n in range(120)}


def test_what_is_refused_is_found_named_and_given_up_alone(refused, warned):
    logs = [{"loss": n, "refused": 1, "z": 0} for n in range(600, 800)]
    fit_with_logs(logs, callbacks.MLflowCallback(config={"a": 1, "refused": 2, "z": 3}))
    curves = mlflow_curves()
    assert [value for _, value in curves["train/loss"]] == [n for n in range(600, 800) if n != 666]
    assert (curves.keys(), len(curves["train/z"])) == ({"train/loss", "train/z"}, 200)
    assert mlflow_run().data.params == {"a": "1", "z": "3"}
    assert [message.partition(" (")[0] for message in warned()] == [
        "MLflow refused the hyperparameter 'refused'",
        "MLflow refused 'train/loss' at step 67",
        "MLflow refused 'train/refused' at step 1",
    ]
    assert len(refused) < 120


@pytest.mark.parametrize(("status", "requests"), [(400, 1), (400, 4), (200, 1), (429, 1)])
def test_a_gateways_bad_moment_costs_no_point(status, requests, monkeypatch, warned):
    def gateway(path):
        if times or path.endswith("/log-batch"):
            times.append(time.monotonic())
        if 0 < len(times) <= requests:
            return Response("<html>Try later</html>", status, {"Retry-After": "1"})

    times = []
    with strict_mlflow("store", gateway) as (url, _):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        fit_with_losses([5], callbacks.MLflowCallback())
        assert mlflow_curves() == {"train/loss": [(1, 5)]}
    assert all("kept and retried" in message for message in warned())
    assert status != 429 or times[1] - times[0] >= 1


def test_what_the_table_shows_of_an_abandoned_attempt_gets_a_tag_and_a_warning(warned):
    def go_on(losses):
        hooks = callbacks.CallbackList(callbacks.MLflowCallback())
        hooks.load_state_dict(state)
        with hooks:
            for loss in losses:
                hooks.on_train_batch_end(0, {"loss": loss})

    with pytest.raises(KeyError), callbacks.CallbackList(callbacks.MLflowCallback()) as hooks:
        for step in range(1, 34):
            hooks.on_train_batch_end(0, {"loss": math.nan if step == 33 else 1})
            if step == 10:
                state = hooks.state_dict()
        raise KeyError
    go_on([2] * 9 + [0.5])
    run, said = mlflow_run(), "train/loss shows step 33, and was 0.5 at step 20"
    assert (run.info.status, run.data.tags["abandoned values"]) == ("FINISHED", said)
    assert math.isnan(run.data.metrics["train/loss"]) and "non-finite loss" not in run.data.tags
    assert [said in message for message in warned()] == [True]

    go_on([0.25] * 23)
    run = mlflow_run()
    assert (run.data.metrics, "abandoned values" in run.data.tags) == ({"train/loss": 0.25}, False)


@pytest.mark.parametrize("is_resumed", [True, False])
def test_an_empty_file_that_a_kill_has_left_in_the_store_stops_no_later_fit(is_resumed):
    state = fit_with_losses([1], callbacks.MLflowCallback()).state_dict()
    store = Path(os.environ["MLFLOW_TRACKING_URI"].removeprefix("file://"))
    (loss,) = store.glob("*/*/metrics/train/loss")
    loss.with_name("accuracy").touch()
    hooks = callbacks.CallbackList(callbacks.MLflowCallback(close_timeout=10))
    if is_resumed:
        hooks.load_state_dict(state)
    with hooks:
        hooks.on_train_batch_end(0, {"loss": 2})
    curves = [mlflow_curves(run=run)["train/loss"] for run in mlflow_runs()]
    assert curves == ([[(1, 1), (2, 2)]] if is_resumed else [[(1, 1)], [(1, 2)]])


def test_a_deleted_run_is_resumed_in_a_new_one(warned):
    state = fit_with_losses([1], callbacks.MLflowCallback()).state_dict()
    client().delete_run(deleted := mlflow_run().info.run_id)
    hooks = callbacks.CallbackList(callbacks.MLflowCallback())
    hooks.load_state_dict(state)
    with hooks:
        hooks.on_train_batch_end(0, {"loss": 2})
    assert [run.info.run_id != deleted for run in mlflow_runs()] == [True]
    assert mlflow_curves() == {"train/loss": [(2, 2)]}
    assert ["was deleted" in message for message in warned()] == [True]


def test_databricks_gets_the_notebooks_experiment_or_says_what_to_pass():
    databricks = mock.Mock(["tracking_uri"], tracking_uri="databricks")
    assert "MLFLOW_EXPERIMENT_NAME" not in os.environ
    with pytest.raises(ValueError, match='experiment="/Shared/name"'):
        opening._experiment_id(databricks, None, None)
    registry = "mlflow.tracking.default_experiment.registry.get_experiment_id"
    with mock.patch(registry, return_value="1234"):
        assert opening._experiment_id(databricks, None, None) == "1234"
