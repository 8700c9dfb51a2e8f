"""XGBoost without each name that we read, and with other names for the variables that we do not."""

import contextlib

import numpy as np
import pytest
import xgboost

import callbacks
from callbacks.testing import MemoryCallback
from tests.support.declarations import check_fallback, each_declared_name
from tests.support.renaming import renamed
from tests.support.trees_and_rl import BOOSTERS, TRAIN

PARAMS = {"nthread": 1, "eta": 0.1, "max_depth": 2}


def squared(predicted, data):
    return predicted - data.get_label(), np.ones_like(predicted)


def fit(function):
    data, memory = xgboost.DMatrix(*TRAIN, nthread=1), MemoryCallback()
    options = {"obj": squared, "early_stopping_rounds": 5, "verbose_eval": False}
    options["callbacks"] = [callbacks.XGBoostCallback(memory)]
    if function == "train":
        xgboost.train(PARAMS, data, 3, evals=[(data, "valid")], **options)
    else:
        xgboost.cv(PARAMS, data, 3, nfold=2, metrics="mae", as_pandas=False, **options)
    return memory


@each_declared_name("xgboost")
def test_without_the_name_only_that_hyperparameter_is_missing(declared, warned):
    def program(folder):
        configs.append((memory := fit(declared.private.variables_of)).config)
        return memory.curves

    configs = []
    expected, found = check_fallback(declared, program, warned)
    assert (found, configs[0].pop("obj"), configs[1]) == (expected, "squared", configs[0])


@pytest.mark.parametrize("function", ["train", "cv"])
def test_the_names_of_the_other_arguments_do_not_matter(function):
    config = PARAMS | {"num_boost_round": 3, "early_stopping_rounds": 5, "obj": "squared"}
    if function == "cv":
        config |= {"nfold": 2, "eval_metric": ["mae"]}
    expected = fit(function)
    for name in config.keys() - {*PARAMS, "obj", "eval_metric"} | {"params"}:
        with renamed(["xgboost"], name, function):
            found = fit(function)
        assert (found.config, found.curves) == (expected.config, expected.curves)
    assert expected.config == config


def test_another_callbacks_exception_is_heard_whatever_the_containers_variables_are_named():
    library, memory = BOOSTERS["xgboost"], MemoryCallback()
    with contextlib.ExitStack() as stack:
        stack.enter_context(renamed(["xgboost"], "c", "before_training"))
        raised = stack.enter_context(pytest.raises(ZeroDivisionError))
        library.train([memory], 3, after=[library.after_round(lambda step: 1 / 0)])
    assert memory.error is raised.value


def test_a_loop_of_the_users_own_gets_the_parameters_that_the_booster_has():
    data, memory = xgboost.DMatrix(*TRAIN, nthread=1), MemoryCallback()
    container = xgboost.callback.CallbackContainer([callbacks.XGBoostCallback(memory)])
    booster = container.before_training(xgboost.Booster(PARAMS, [data]))
    container.before_iteration(booster, 0, data, [])
    booster.update(data, 0)
    container.after_iteration(booster, 0, data, [(data, "train")])
    container.after_training(booster)
    wanted = {"eta": 0.1, "max_depth": 2, "objective": "reg:squarederror"}
    assert {name: memory.config[name] for name in wanted} == wanted
    assert memory.curves == {"train/rmse": [(1, *container.history["train"]["rmse"])]}
