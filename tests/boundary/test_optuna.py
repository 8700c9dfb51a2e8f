"""Optuna with other names inside. We use none of its private ones."""

import contextlib

import optuna
import pytest

import callbacks
from callbacks.testing import MemoryCallback
from tests.support.renaming import renamed
from tests.support.sweeps import losses, stored


def run_trial(ending):
    """Nothing tells this loop of its end, so only the trial can."""

    def objective(trial):
        hooks = callbacks.CallbackList([callbacks.DatatableCallback(), memory])
        hooks.on_train_batch_end(0, {"loss": trial.suggest_int("depth", 2, 2)})
        return ending()

    memory = MemoryCallback()
    optuna.create_study(study_name="study").optimize(objective, n_trials=1, catch=ArithmeticError)
    run = stored()["study-0"]
    assert (run.config, losses(run)) == ({"depth": 2}, [2])
    return run.status, memory.error


@pytest.mark.parametrize("name", [None, "func_err", "_trial_id", "_run_trial"])
def test_an_objective_that_raises_fails_its_run_whatever_optuna_names_things(name):
    with renamed(["optuna"], name) if name else contextlib.nullcontext():
        status, error = run_trial(lambda: 1 / 0)
    assert (status, type(error)) == ("failed", ZeroDivisionError)


@pytest.mark.parametrize(("value", "status"), [(1.0, "finished"), (float("nan"), "failed")])
def test_the_trials_state_decides_where_there_is_no_exception(value, status):
    assert run_trial(lambda: value)[0] == status
