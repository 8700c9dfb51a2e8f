"""XGBoost and LightGBM, held against their own records."""

import gc
import io
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pytest
import torch
import xgboost
from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import GridSearchCV

import callbacks
from callbacks.testing import HostSuite, MemoryCallback
from tests.support.tensorboard_files import read_hparams, read_scalars, run_folders
from tests.support.trees_and_rl import BOOSTERS, NAMES, TRAIN, VALID


@pytest.fixture(params=BOOSTERS)
def library(request):
    return BOOSTERS[request.param]


def curves_of(record, first_step=1):
    return {
        f"{'train' if name == 'train' else f'eval/{name}'}/{metric}": [*enumerate(v, first_step)]
        for name, metrics in record.items()
        for metric, v in metrics.items()
    }


def steps_of(memory, library):
    return [step for step, _ in memory.curves[f"eval/valid/{library.metric}"]]


class StopsAt(callbacks.Callback):
    def on_update(self):
        if self.loop.step == 2:
            self.loop.request_stop()


class TestSuite(HostSuite):
    has_epochs = False

    @pytest.fixture(autouse=True)
    def use(self, library):
        self.library = library

    def fit(self, callbacks, epochs):
        def loss(predicted, labels):
            return "loss", float(abs(predicted - labels).mean())

        return self.library.train(callbacks, 3 * epochs, metric=loss)[1]["train"]["loss"]

    def test_a_callback_gets_one_reserved_attribute_and_no_other(self):
        """LightGBM writes its `order` straight into each `__dict__`."""
        self.library.train([plain := callbacks.Callback()], 2)
        assert set(vars(plain)) - {"order"} == {"__fit_callbacks__"}


def test_the_curves_are_the_librarys_record_and_the_parameters_the_config(library):
    _, record = library.train([callbacks.TensorBoardCallback(), memory := MemoryCallback()], 5)
    assert memory.curves == curves_of(record)
    assert read_scalars().keys() == memory.curves.keys()
    assert (read_hparams()["learning_rate"], callbacks.read_run("runs").status) == (0.5, "finished")


@pytest.mark.parametrize("place", ["before", "after"])
def test_early_stopping_keeps_the_last_round_marks_the_best_and_finishes(library, place):
    suite = [memory := MemoryCallback(), callbacks.TensorBoardCallback()]
    saver = callbacks.CheckpointSaver("saved", save_steps=100)
    booster, record = library.train([*suite, saver], 50, **{place: [library.early_stopping()]})
    best, last = library.best_step(booster), library.best_step(booster) + 3
    assert memory.curves == curves_of(record) | {"early_stopping/best_step": [(last, best)]}
    assert (steps_of(memory, library)[-1], library.rounds_in(saver.last_path)) == (last, last)
    assert callbacks.read_run("runs").status == "finished"


def test_continued_training_continues_the_run(library):
    booster, first = library.train([memory := MemoryCallback()], 2)
    booster, second = library.train([memory], 50, start=booster, after=[library.early_stopping()])
    curves, later = memory.curves, curves_of(second, 3)
    assert curves.pop("early_stopping/best_step")[0][1] == library.best_step(booster)
    assert curves == {key: curve + later[key] for key, curve in curves_of(first).items()}
    assert len({run.id for run in memory.runs}) == 1


def test_a_loaded_models_old_best_round_is_not_marked_again(library):
    booster, _ = library.train([], 50, after=[library.early_stopping()])
    library.train([memory := MemoryCallback()], 2, start=booster)
    assert "early_stopping/best_step" not in memory.curves


@pytest.mark.parametrize("place", ["before", "after"])
def test_another_callbacks_exception_ends_the_run_at_once_with_its_round(library, place):
    def fail(step):
        callbacks.log({"round": step})
        if step == 3:
            raise KeyError("pruned")

    with pytest.raises(KeyError) as raised:
        library.train([memory := MemoryCallback()], 5, **{place: [library.after_round(fail)]})
    assert (memory.error, steps_of(memory, library)) == (raised.value, [1, 2, 3])
    assert memory.curves["train/round"] == [(1, 1), (2, 2), (3, 3)]


def test_a_fit_that_died_is_failed_by_the_next(library):
    def metric(predicted, labels):
        return "fails", next(left)

    left, suite = iter([1.0] * 4), [callbacks.TensorBoardCallback()]
    with pytest.raises((StopIteration, RuntimeError)):
        library.train(suite, 5, metric=metric)
    library.train(suite, 3)
    runs = {run.status: read_scalars(run.path) for run in callbacks.read_runs("runs")}
    key = f"train/{library.metric}"
    assert {status: len(runs[status][key]) for status in runs} == {"failed": 2, "finished": 3}


def test_a_fit_on_another_thread_leaves_busy_callbacks_alone(library, warned):
    def train_beside(step):
        if step == 1:
            with ThreadPoolExecutor() as pool:
                pool.submit(library.train, [memory], 7).result()

    memory = MemoryCallback()
    _, record = library.train([memory], 3, after=[library.after_round(train_beside)])
    assert (memory.curves, memory.error) == (curves_of(record), None)
    assert ["in a fit on another thread" in warning for warning in warned()] == [True]


def test_the_booster_is_freed_without_the_garbage_collector(library):
    gc.disable()
    try:
        booster = weakref.ref(library.train([memory := MemoryCallback()], 2)[0])
        assert (booster(), len(memory.rows)) == (None, 2)
    finally:
        gc.enable()


def test_a_custom_metric_with_a_built_in_ones_name_gets_a_key_of_its_own(library):
    library.train([memory := MemoryCallback()], 2, metric=lambda *_: (library.metric, 7.0))
    assert memory.curves[f"eval/valid/{library.metric}_2"] == [(1, 7), (2, 7)]
    assert min(value for _, value in memory.curves[f"eval/valid/{library.metric}"]) > 7


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_score_that_another_callback_adds_to_the_record_is_its_rounds(library, place):
    class Adds(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            evals_log["valid"].setdefault("gini", []).append(epoch / 2)

    def add(env):
        results = env.evaluation_result_list
        score, kind = ("valid", "gini", env.iteration / 2, True), type(results[0])
        results.append(score if kind is tuple else kind(*score))

    adds = Adds() if library.label == "XGBoost" else add
    _, record = library.train([memory := MemoryCallback(strict=True)], 3, **{place: [adds]})
    assert memory.curves == curves_of(record)
    assert memory.curves["eval/valid/gini"] == [(1, 0), (2, 0.5), (3, 1)]


def test_an_estimators_own_objective_is_named():
    def squared(labels, predicted):
        return predicted - labels, np.ones_like(labels)

    model, keywords = BOOSTERS["xgboost"].estimator([memory := MemoryCallback()], objective=squared)
    model.fit(*TRAIN, **keywords)
    assert memory.config["obj"] == squared.__qualname__


def test_hooks_hear_of_each_evaluation_set(library):
    class Hears(callbacks.Callback):
        def on_eval_begin(self, logs=None):
            heard.append(logs)

        on_eval_end = on_eval_begin

    heard = []
    _, record = library.train([Hears()], 1)
    assert heard == [{"name": "valid"}, {library.metric: record["valid"][library.metric][0]}]


def test_an_alert_stops_the_fit(library, warned):
    class Settles(callbacks.Monitor):
        def on_train_batch_begin(self, step, logs=None):
            self.running_fit.settle()

    suite = [memory := MemoryCallback(), callbacks.Alerts(stop_on="non_finite"), Settles()]
    library.train(suite, 50, metric=lambda *_: ("bad", float("nan")))
    assert (steps_of(memory, library)[-1] <= 2, memory.error) == (True, None)
    assert "bad is nan at step 1. Training stops." in warned()[0]


def test_feature_importance_is_the_boosters_and_comes_at_the_end_too(library):
    booster, _ = library.train(
        [memory := MemoryCallback(), callbacks.FeatureImportance(None, 2)], 5
    )
    for chart, expected in zip(("usage_counts", "gains"), library.importance(booster), strict=True):
        curves = [memory.curves[f"feature_importance/{chart}/{name}"] for name in NAMES]
        assert [step for step, _ in curves[0]] == [2, 4, 5]
        assert [curve[-1][1] for curve in curves] == pytest.approx(expected, rel=1e-5)


def test_feature_importance_says_when_the_model_has_none(warned):
    suite = [MemoryCallback(), callbacks.FeatureImportance()]
    BOOSTERS["xgboost"].train(suite, 2, booster="gblinear")
    with callbacks.CallbackList(suite) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1.0})
    assert ["Pass importance_fn=" in warning for warning in warned()] == [True, True]


def test_the_best_checkpoint_is_the_librarys_file_and_carries_the_run(library):
    key = f"eval/valid/{library.metric}"
    saver = callbacks.CheckpointSaver("saved", save_steps=100, keep_best=key)
    _, record = library.train([first := MemoryCallback(), saver], 8)
    assert library.rounds_in(saver.best_path) == np.argmin(record["valid"][library.metric]) + 1 < 8
    state = torch.load(saver.last_path.with_suffix(".fit_callbacks.pt"))
    callbacks.CallbackList(second := MemoryCallback()).load_state_dict(state)
    library.train([second], 2, start=str(saver.last_path))
    assert (steps_of(second, library), second.runs[0].id) == ([9, 10], first.runs[0].id)


def test_the_standard_suite_runs_and_a_fitted_estimator_can_be_pickled(library):
    suite = [one for one in callbacks.standard() if not isinstance(one, callbacks.WandbCallback)]
    model, keywords = library.estimator([*suite, callbacks.WandbCallback(mode="disabled")])
    copy = pickle.loads(pickle.dumps(model.fit(*TRAIN, **keywords)))
    assert (copy.predict(VALID[0]) == model.predict(VALID[0])).all()
    ((name, metrics),) = model.evals_result_.items()
    written = read_scalars()[f"eval/{name}/{library.metric}"]
    assert [value for _, value in written] == pytest.approx(metrics[library.metric])


@pytest.fixture(scope="module")
def workers():
    yield
    get_reusable_executor().shutdown(kill_workers=True)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_grid_search_has_one_run_a_fit(library, n_jobs, tmp_path, workers):
    model, keywords = library.estimator([callbacks.TensorBoardCallback(tmp_path / "runs")])
    search = GridSearchCV(model, {"max_depth": [1, 2]}, cv=2, n_jobs=n_jobs, error_score="raise")
    search.fit(*TRAIN, **keywords)
    depths = sorted(read_hparams(folder)["max_depth"] for folder in run_folders())
    assert depths == sorted([1, 1, 2, 2, search.best_params_["max_depth"]])
    assert {run.status for run in callbacks.read_runs("runs")} == {"finished"}


def cross_validate(name, suite, stops_early):
    """Returns the library's means and deviations, and our key."""
    params = BOOSTERS[name].params
    if name == "xgboost":
        options = {"early_stopping_rounds": 2 * stops_early, "as_pandas": False}
        ours = [callbacks.XGBoostCallback(suite)]
        found = xgboost.cv(
            params, xgboost.DMatrix(*TRAIN, nthread=1), 20, nfold=2, callbacks=ours, **options
        )
        return found["test-rmse-mean"], found["test-rmse-std"], "eval/test/rmse"
    params = params | ({"early_stopping_round": 2} if stops_early else {})
    data = lightgbm.Dataset(*TRAIN)
    found = lightgbm.cv(params, data, 20, nfold=2, stratified=False, callbacks=suite)
    return found["valid l2-mean"], found["valid l2-stdv"], "eval/valid/l2"


@pytest.mark.parametrize("name", BOOSTERS)
def test_cross_validation_gives_means_deviations_and_every_folds_model(name):
    saver, printed = callbacks.CheckpointSaver("saved", save_steps=100), io.StringIO()
    monitors = [saver, callbacks.FeatureImportance(), callbacks.RunInfo(), callbacks.StepCounter()]
    suite = [memory := MemoryCallback(), callbacks.StdoutCallback(stream=printed), *monitors]
    means, deviations, key = cross_validate(name, suite, stops_early=True)
    curves, best = memory.curves, len(means)  # Both libraries cut their results at the best round.
    assert curves[key][:best] == [*enumerate(means, 1)]
    assert curves[f"{key}_std"][:best] == [*enumerate(deviations, 1)]
    assert curves["early_stopping/best_step"] == [(best + 2, best)]
    assert f"the best round is step {best}." in printed.getvalue()
    assert "epoch" not in printed.getvalue()
    if name == "xgboost":
        files = saver.last_path.parent.glob(f"*-{best + 2}.fold?.ubj")
        rounds = list(map(BOOSTERS[name].rounds_in, files))
    else:
        rounds = lightgbm.CVBooster(saver.last_path).current_iteration()
    assert rounds == [best + 2] * 2


@pytest.mark.parametrize("name", BOOSTERS)
def test_a_requested_stop_ends_cross_validation(name):
    means, _, key = cross_validate(name, [memory := MemoryCallback(), StopsAt()], False)
    assert (memory.curves[key], len(means), memory.error) == ([*enumerate(means, 1)], 2, None)


def test_lightgbms_callbacks_before_a_round_still_run():
    def rates():
        return [lightgbm.reset_parameter(learning_rate=[0.5, 0.1, 0.9])]

    library = BOOSTERS["lightgbm"]
    library.train([memory := MemoryCallback()], 3, after=rates())
    assert memory.curves == curves_of(library.train([], 3, after=rates())[1])


def test_a_callback_that_no_loop_calls_as_a_function_says_where_it_belongs():
    with pytest.raises(TypeError, match="Put it into the loop's own list"):
        BOOSTERS["lightgbm"].train([lambda env: MemoryCallback()(env)], 1)
