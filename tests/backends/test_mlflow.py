import contextlib
import math
import os
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import mlflow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

import callbacks
from callbacks.backends.shared.names import safe_name
from tests.support.loops import evaluate, eventually, fit_with_logs, fit_with_losses, run_script
from tests.support.mlflow_store import client, mlflow_curves, mlflow_run, mlflow_runs
from tests.support.ranks import free_port


@contextlib.contextmanager
def serving():
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += ["--workers=1", "--backend-store-uri=sqlite:///server.db"]
    url = f"http://127.0.0.1:{port}"

    def answers():
        assert server.poll() is None
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
            return True

    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(command, env=environment, start_new_session=True) as server:
        try:
            eventually(answers, 200)
            yield url
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.parametrize("store", ["sqlite", "server"])
def test_a_run_reaches_a_real_store(store, capsys):
    database = contextlib.nullcontext(f"sqlite:///{Path('mlflow.db').absolute()}")
    with serving() if store == "server" else database as uri:
        config = {f"p{n}": n for n in range(150)} | {"long": "x" * 7000}
        callback = callbacks.MLflowCallback("digits", "one", uri, config=config)
        logs = [{"loss": n, "acc@1": 1, "acc_1": 2} for n in range(1, 501)]
        logs[0] |= {"nan": math.nan, "note": callbacks.Text("hello")}
        fit_with_logs(logs, [callback, callbacks.StdoutCallback()])

        run, curves = mlflow_run(uri), mlflow_curves(uri)
        assert (run.info.run_name, run.info.status) == ("one", "FINISHED")
        assert client(uri).get_experiment(run.info.experiment_id).name == "digits"
        assert (len(run.data.params), len(run.data.params["long"])) == (151, 6000)
        assert curves["train/loss"] == [(n, n) for n in range(1, 501)]
        assert (curves[safe_name("train/acc@1")][0], curves["train/acc_1"][0]) == ((1, 1), (1, 2))
        assert math.isnan(curves["train/nan"][0][1])
        path = client(uri).download_artifacts(run.info.run_id, "media/train/note/step-00000001.txt")
        assert Path(path).read_text() == "hello"
        assert run.info.run_id in capsys.readouterr().out


@given(
    st.lists(
        st.text(st.sampled_from("a_@./ é\n:"), max_size=5) | st.text(min_size=200),
        unique=True,
        max_size=6,
    )
)
def test_safe_names_are_allowed_and_never_collide(keys):
    names = list(map(safe_name, keys))
    assert len(set(names)) == len(keys)
    for name in names:
        _validate_metric_name(name)


def test_the_file_store_gets_a_key_and_one_below_it():
    fit_with_logs([{"train/a": 1, "train/a/x": 2}], callbacks.MLflowCallback())
    assert sorted(mlflow_curves().values()) == [[(1, 1)], [(1, 2)]]


def test_a_changed_hyperparameter_keeps_both_values():
    callback = callbacks.MLflowCallback(config={"lr": 1})
    fit_with_losses([1], callback)
    with callbacks.CallbackList(callback, step=1):
        callbacks.log_config({"lr": 2})
    assert mlflow_run().data.params == {"lr": "1", "lr.2": "2"}


def test_runs_are_new_continued_and_marked_as_everywhere():
    callback = callbacks.MLflowCallback(name="one")
    evaluate(fit_with_losses([1], callback), result={"loss": 2})
    with pytest.raises(ZeroDivisionError):
        fit_with_losses((1 / n for n in (1, 0)), callback)
    first, second = mlflow_runs()
    assert mlflow_curves(run=first) == {"train/loss": [(1, 1)], "eval/loss": [(1, 2)]}
    assert [(run.info.run_name, run.info.status) for run in (first, second)] == [
        ("one", "FINISHED"),
        ("one-2", "FAILED"),
    ]


def test_continue_run_finds_the_run_in_the_store():
    for first in (0, 1, 0):
        fit_with_losses([first], callbacks.MLflowCallback(continue_run="job"), step=first)
    assert [mlflow_curves(run=run)["train/loss"] for run in mlflow_runs()] == [
        [(1, 0), (2, 1)],
        [(1, 0)],
    ]


def test_the_users_run_is_joined_and_left_open(warned):
    with mlflow.start_run(run_name="theirs"):
        fit_with_losses([1], callbacks.MLflowCallback(name="ours"))
        assert mlflow_run().info.status == "RUNNING"
    assert mlflow_curves() == {"train/loss": [(1, 1)]}
    assert ["ignores name='ours'" in message for message in warned()] == [True]


def test_in_an_azure_job_the_aml_writer_joins_the_jobs_run(monkeypatch):
    run_id = client().create_run(client().create_experiment("job")).info.run_id
    monkeypatch.setenv("AZUREML_RUN_ID", run_id)
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id)
    fit_with_losses([1], callbacks.build_writer("aml"))
    assert (mlflow_curves(), mlflow_run().info.status) == ({"train/loss": [(1, 1)]}, "RUNNING")


def test_offline_sends_nothing_to_a_server_and_shows_no_password(warned, wandb_server):
    uri = wandb_server.url.replace("//", "//user:secret@")
    fit_with_losses([1], callbacks.MLflowCallback(tracking_uri=uri, mode="offline"))
    assert mlflow_curves(f"sqlite:///{Path('mlflow.db').absolute()}") == {"train/loss": [(1, 1)]}
    assert wandb_server.requests == 0
    assert [("mlflow.db" in message, "secret" in message) for message in warned()] == [
        (True, False)
    ]


def test_a_server_that_is_down_leaves_the_run_for_a_replay(refusing_url, warned, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    fit_with_losses([1, 2], callbacks.MLflowCallback(tracking_uri=refusing_url, close_timeout=2))
    command = warned()[-1].partition("run: python ")[2].split()
    subprocess.run([sys.executable, *command], check=True)
    assert mlflow_curves() == {"train/loss": [(1, 1), (2, 2)]}


def test_without_the_extra_the_error_names_it():
    done = run_script(
        """
        import sys, callbacks

        sys.modules["mlflow"] = None
        callbacks.MLflowCallback(mode="disabled")
        print("disabled")
        callbacks.MLflowCallback()
        """,
        check=False,
    )
    assert done.stdout == "disabled\n"
    assert "needs the mlflow extra" in done.stderr


def test_a_relative_store_stays_where_it_is_after_a_change_of_directory(tmp_path, monkeypatch):
    destination = callbacks.MLflowCallback(tracking_uri="store")
    for job in ("0", "1"):
        (tmp_path / job).mkdir()
        monkeypatch.chdir(tmp_path / job)
        fit_with_losses([1], destination)
    assert len(mlflow_runs((tmp_path / "store").as_uri())) == 2
