"""What is Trackio's own. The shared suites have the rest."""

import io
import math
import sqlite3
import sys
from datetime import datetime
from pathlib import Path

import optuna
import pytest
import trackio
from trackio import fragments

import callbacks
from callbacks.testing import FakeClock
from tests.support.loops import fit_with_logs, fit_with_losses
from tests.support.trackio_store import (
    storage,
    trackio_config,
    trackio_curves,
    trackio_names,
    trackio_rows,
)


def test_rows_are_stored_byte_for_byte_as_its_own_log_stores_them():
    rows = [
        {'a/"é",\\': 0.1, "a/b": 2**63 - 1, "a/c": -1e-300},
        {"a/b": 3},
        {'a/"é",\\': math.nan, "a/b": 1, "a/c": -math.inf},
    ]
    fit_with_logs(rows, callbacks.TrackioCallback(name="ours"))
    run = trackio.Run(None, "default", None, name="theirs")
    for step, row in enumerate(rows, 1):
        run.log(row, step)
    run.finish()
    query = "SELECT step, metrics FROM metrics WHERE run_name = ? AND length(metrics) > 2"
    database = sqlite3.connect("trackio/default.db")
    ours, theirs = (database.execute(query, [name]).fetchall() for name in ("ours", "theirs"))
    database.close()
    assert (len(ours), ours) == (3, theirs)


def test_a_row_has_the_time_of_its_step():
    with FakeClock() as clock, callbacks.CallbackList(callbacks.TrackioCallback()) as hooks:
        for index in range(2):
            clock.advance(60.5)
            hooks.on_train_batch_end(index, {"loss": 1})
    first, second = (
        datetime.fromisoformat(row["timestamp"]) for row in trackio_rows() if "train/loss" in row
    )
    assert ((second - first).total_seconds(), first.utcoffset().seconds) == (60.5, 0)


def test_runs_of_one_name_stay_apart_and_the_summary_says_how_to_open_them():
    suite = [callbacks.TrackioCallback("a b", "../base", "mine")]
    fit_with_losses([1], suite)
    fit_with_losses([2], [*suite, callbacks.StdoutCallback(stream := io.StringIO())])
    assert trackio_names("a b") == ["../base", "../base-2"]
    assert trackio_curves("../base-2", "a b") == {"train/loss": [(1, 2)]}
    assert trackio_config("../base", "a b")["_Group"] == "mine"
    assert "TRACKIO_DIR=trackio trackio show --project 'a b'" in stream.getvalue()


def test_a_continued_run_stays_in_its_group():
    fit_with_losses([1], callbacks.TrackioCallback(name="one", group="mine"))
    with callbacks.CallbackList(callbacks.TrackioCallback(continue_run="one"), step=1) as hooks:
        hooks.on_train_batch_end(0, {"loss": 2})
    assert trackio_curves() == {"train/loss": [(1, 1), (2, 2)]}
    assert trackio_config()["_Group"] == "mine"


def test_a_sweep_is_a_group_and_a_pruned_trial_says_so():
    def objective(trial):
        fit_with_losses([trial.suggest_int("_depth", 3, 3)], callbacks.TrackioCallback())
        raise optuna.TrialPruned

    optuna.create_study(study_name="study").optimize(objective, n_trials=1)
    config = trackio_config("study-0")
    assert [config[key] for key in ("config/_depth", "_Group", "_Status")] == [3, "study", "pruned"]


def test_a_key_that_trackio_reserves_is_renamed_as_its_own_log_does():
    with callbacks.MetricWriter("runs", backends=[callbacks.TrackioCallback()]) as writer:
        writer.write_scalars(4, {"step": 9, "time": 0.5})
    assert trackio_curves() == {"__step": [(4, 9)], "__time": [(4, 0.5)]}


def test_an_alert_and_a_failure_report_arrive(warned):
    suite = [callbacks.TrackioCallback(name="run"), callbacks.Alerts(), callbacks.FailureReport()]
    fit_with_losses([1, math.nan], suite)
    (alert,) = storage().get_alerts("default")
    assert (alert["step"], "train/loss is nan" in alert["text"]) == (2, True)
    assert Path("trackio/media/default/files/run/failure.txt").read_text().startswith("train/loss")
    assert trackio_config()["_Status"] == "finished with a non-finite loss (nan)"
    assert len(warned()) == 2


def test_on_a_network_disk_it_writes_files_that_trackio_imports(monkeypatch):
    monkeypatch.setenv("TRACKIO_STORAGE_MODE", "jsonl")
    fit_with_logs([{"loss": 1, "mae": 0.5}] * 2, callbacks.TrackioCallback(config={"lr": 0.5}))
    assert not list(Path("trackio").glob("*.db"))
    fragments.import_inbox_dir()
    assert trackio_curves() == {"train/loss": [(1, 1), (2, 1)], "train/mae": [(1, 0.5), (2, 0.5)]}
    assert (trackio_config()["lr"], trackio_config()["_Status"]) == (0.5, "finished")


def test_a_write_that_fails_is_retried_and_not_repeated(monkeypatch, warned):
    def fail_once(**arguments):
        if any(arguments["metrics_list"]):
            monkeypatch.setattr(storage(), "bulk_log", real)
            raise sqlite3.OperationalError("database is locked")
        real(**arguments)

    real = storage().bulk_log
    monkeypatch.setattr(storage(), "bulk_log", fail_once)
    fit_with_losses([1, 2], callbacks.TrackioCallback())
    assert trackio_curves() == {"train/loss": [(1, 1), (2, 2)]}
    assert all("database is locked" in text for text in warned())


def test_a_project_that_trackio_refuses_is_named_and_training_goes_on(warned):
    assert fit_with_losses([1], callbacks.TrackioCallback("my_system")).loop.step == 1
    assert "Choose a different project name" in warned()[0]


def test_a_variable_that_names_a_space_is_not_passed_over_in_silence(monkeypatch, warned):
    monkeypatch.setenv("TRACKIO_SPACE_ID", "user/space")
    fit_with_losses([1], callbacks.TrackioCallback())
    assert trackio_curves() == {"train/loss": [(1, 1)]}
    assert "though TRACKIO_SPACE_ID is set" in warned()[0]


def test_without_trackio_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "trackio", None)
    callbacks.TrackioCallback(mode="disabled")
    with pytest.raises(ModuleNotFoundError, match="pip install trackio"):
        callbacks.TrackioCallback()
