"""LightGBM without each of the variables that we read."""

import lightgbm
import pytest

import callbacks
from callbacks.testing import MemoryCallback
from tests.support.declarations import check_fallback, each_declared_name
from tests.support.renaming import renamed
from tests.support.trees_and_rl import BOOSTERS, TRAIN

LIBRARY = BOOSTERS["lightgbm"]


def fit(function, suite, rounds):
    """Given 50 rounds, it stops early."""
    stopping = {"early_stopping_round": 3} if rounds == 50 else {}
    if function == "train":
        return LIBRARY.train(suite, rounds, **stopping)[0]
    params, data = LIBRARY.params | stopping, lightgbm.Dataset(*TRAIN)
    options = {"nfold": 2, "stratified": False, "eval_train_metric": True}
    return lightgbm.cv(params, data, rounds, callbacks=suite, **options)


@pytest.fixture
def without_lists(warned):
    with renamed(["lightgbm"], "callbacks_after_iter"):
        yield
    assert ["has no variable callbacks_after_iter" in text for text in warned()] == [True]


@each_declared_name("lightgbm")
def test_without_the_name_every_round_is_logged_in_one_finished_run(declared, warned):
    def program(folder):
        suite = [memory := MemoryCallback(), callbacks.FeatureImportance()]
        fit(declared.private.variables_of, [*suite, callbacks.DatatableCallback(folder)], 3)
        assert callbacks.read_run(folder).status == "finished"
        return memory.curves

    expected, found = check_fallback(declared, program, warned)
    assert found == expected and len(found["eval/valid/l2"]) == 3


def test_without_the_lists_early_stopping_ends_train_before_the_model_is_cut(without_lists):
    saver = callbacks.CheckpointSaver("saved", save_steps=100)
    booster = fit("train", [memory := MemoryCallback(), callbacks.DatatableCallback(), saver], 50)
    last = booster.best_iteration + 3
    assert memory.curves["early_stopping/best_step"] == [(last, booster.best_iteration)]
    assert LIBRARY.rounds_in(saver.last_path) == last
    assert (callbacks.read_run("runs").status, "update" in vars(booster)) == ("finished", False)


def test_without_the_lists_the_next_fit_finishes_a_cv_that_stopped_early(without_lists):
    suite = [memory := MemoryCallback(), callbacks.DatatableCallback()]
    best = len(fit("cv", suite, 50)["valid l2-mean"])
    fit("cv", suite, 1)
    assert memory.curves["early_stopping/best_step"] == [(best + 3, best)]
    assert [run.status for run in callbacks.read_runs("runs")] == ["finished"] * 2


def test_without_the_lists_rounds_with_no_set_to_score_are_steps_too(without_lists):
    suite = [memory := MemoryCallback(), callbacks.FeatureImportance(None, 1)]
    lightgbm.train(LIBRARY.params, lightgbm.Dataset(*TRAIN), 3, callbacks=suite)
    assert [step for step, _ in memory.curves["feature_importance/gains/Column_0"]] == [1, 2, 3]


def test_without_the_lists_another_callbacks_evaluation_is_no_round(without_lists):
    _, record = LIBRARY.train(
        [memory := MemoryCallback()], 3, after=[lambda env: env.model.eval_valid()]
    )
    assert memory.curves["eval/valid/l2"] == [*enumerate(record["valid"]["l2"], 1)]


def test_without_the_lists_a_fit_that_another_callback_fails_is_failed_by_the_next(without_lists):
    suite = [callbacks.DatatableCallback()]
    with pytest.raises(ZeroDivisionError):
        LIBRARY.train(suite, 3, after=[lambda env: 1 / 0])
    LIBRARY.train(suite, 1)
    assert sorted(run.status for run in callbacks.read_runs("runs")) == ["failed", "finished"]
