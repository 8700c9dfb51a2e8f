"""Unchanged objectives under the real Optuna."""

import io
import json
import pickle
import threading
from pathlib import Path

import lightning
import optuna
import pytest
import torch
from torch.utils.data import DataLoader

import callbacks
from callbacks.cli.main import main
from callbacks.hooks import turns
from callbacks.testing import MemoryCallback
from tests.support.hosts import HOSTS
from tests.support.loops import evaluate, fit_with_losses
from tests.support.mlflow_store import mlflow_runs
from tests.support.regression import batches, new_net
from tests.support.sweeps import losses, results, statuses, stored
from tests.support.trees_and_rl import BOOSTERS
from tests.support.versions import needs
from tests.support.wandb_files import wandb_runs
from tests.support.warm import run_warm

PRUNED = optuna.trial.TrialState.PRUNED


def new_study(*trials, **options):
    study = optuna.create_study(study_name="study", **options)
    for params in trials:
        study.enqueue_trial(params)
    return study


def train(trial, suite):
    lr = trial.suggest_float("lr", 0, 1)
    fit_with_losses([1, lr], suite)
    return lr


def prune_after_the_fit(trial, suite):
    if (lr := train(trial, suite)) > 0.5:
        raise optuna.TrialPruned
    return lr


def test_what_the_objective_returns_is_written_to_every_backend_unless_it_was_pruned():
    suite = [callbacks.DatatableCallback(), callbacks.TensorBoardCallback("board")]
    suite += [callbacks.WandbCallback(mode="offline"), others := MemoryCallback(include="train/*")]
    study = new_study({"lr": 0.25}, {"lr": 0.75})
    study.optimize(lambda trial: -prune_after_the_fit(trial, suite), n_trials=2)
    for folder in ("runs", "board", "wandb"):
        found = [results(run) for run in stored(folder).values()]
        assert found == [{"sweep/objective": (2, -0.25)}, {}]
    assert wandb_runs()[0].summary["sweep/objective"] == -0.25
    assert list(others.curves) == ["train/loss"]
    table = callbacks.compare("runs", best="sweep/objective", direction="min")
    assert table["run"][0].as_py() == "study-0"


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("names", [None, ["error", "size"]])
def test_several_objectives_that_are_told_get_a_key_each(names):
    study = new_study(directions=["minimize"] * 2)
    if names:
        study.set_metric_names(names)
    train(trial := study.ask(), callbacks.DatatableCallback())
    study.tell(trial, [3, 4])
    first, second = names or ["objective_0", "objective_1"]
    assert results(stored()["study-0"]) == {f"sweep/{first}": (2, 3), f"sweep/{second}": (2, 4)}


def test_the_value_goes_to_the_last_fold_also_where_a_with_block_has_finished_its_run():
    def objective(trial):
        for _ in range(2):
            with callbacks.DatatableCallback() as tables:
                fit_with_losses([1, 2], tables)
        return 5

    new_study().optimize(objective, n_trials=1)
    assert [results(run) for run in stored().values()] == [{}, {"sweep/objective": (2, 5)}]
    assert set(statuses().values()) == {"finished"}


def test_reused_callbacks_give_each_trial_a_run_with_its_own_parameters():
    def objective(trial):
        if trial.number == 0:
            trial.suggest_int("depth", 3, 3)
        evaluate(callbacks.CallbackList(suite), result={"loss": trial.number})
        return train(trial, suite)

    suite = callbacks.DatatableCallback(config={"lr": 9, "width": 8})
    new_study({"lr": 0.25}, {"lr": 0.5}).optimize(objective, n_trials=2)
    assert {name: (run.status, run.config, losses(run)) for name, run in stored().items()} == {
        "study-0": ("finished", {"lr": 0.25, "width": 8, "depth": 3}, [1, 0.25]),
        "study-1": ("finished", {"lr": 0.5, "width": 8}, [1, 0.5]),
    }
    assert stored()["study-1"].scalars(keys="eval/loss")["value"].to_pylist() == [1]
    record = json.loads(Path("runs/study-1/tables.json").read_text())
    assert record["notes"]["trial"] == {"sweep": "study", "name": "1"}


@needs("wandb", "0.19.10", "a process holds one run at a time before it")
def test_trials_on_several_threads_keep_their_own_parameters_and_verdicts():
    def objective(trial):
        lr = trial.suggest_float("lr", 0, 1)
        suite = [callbacks.DatatableCallback(), callbacks.WandbCallback(mode="offline")]
        with callbacks.CallbackList(suite) as hooks:
            together.wait(60)
            hooks.on_train_batch_end(0, {"loss": lr})
        if trial.number % 2:
            raise optuna.TrialPruned
        return lr

    study, together = new_study(), threading.Barrier(3)
    study.optimize(objective, n_trials=6, n_jobs=3)
    Path("wandb/gone.log").symlink_to("nowhere")  # W&B may leave such a link.
    for folder in ("runs", "wandb"):
        assert {n: (run.status, run.config, losses(run)) for n, run in stored(folder).items()} == {
            f"study-{t.number}": (["finished", "pruned"][t.number % 2], t.params, [t.params["lr"]])
            for t in study.trials
        }


@pytest.mark.parametrize("host", ["hand-written", "lightning-self.log"])
def test_trials_on_several_threads_take_turns_with_shared_callbacks(host, monkeypatch):
    class WaitsForTheOther(callbacks.Callback):
        def on_train_begin(self, logs):
            is_first.set()
            assert has_warned.wait(60)

    def objective(trial):
        steps = trial.suggest_int("steps", 1, 9)
        assert trial.number == 0 or is_first.wait(60)
        HOSTS[host]().fit(new_net(), suite, batches([2] * steps))
        raise optuna.TrialPruned

    is_first, has_warned = threading.Event(), threading.Event()
    monkeypatch.setattr(turns, "warn", lambda message: has_warned.set())
    suite = [callbacks.DatatableCallback(), WaitsForTheOther()]
    study = optuna.create_study()
    study.optimize(objective, n_trials=2, n_jobs=2)
    assert [(run.status, run.config["steps"], len(losses(run))) for run in stored().values()] == [
        ("pruned", trial.params["steps"], trial.params["steps"]) for trial in study.trials
    ]


@pytest.mark.parametrize("library", BOOSTERS)
def test_boosting_trials_take_turns_too_and_keep_theirs_between_folds(library, monkeypatch):
    def hold(rounds):
        is_first.set()
        assert has_warned.wait(60)

    def objective(trial):
        assert trial.number == 0 or is_first.wait(60)
        for _ in range(2):
            booster.train(suite, trial.number + 1, after=[booster.after_round(hold)])
        return 0

    is_first, has_warned = threading.Event(), threading.Event()
    monkeypatch.setattr(turns, "warn", lambda message: has_warned.set())
    booster, suite = BOOSTERS[library], [callbacks.DatatableCallback()]
    optuna.create_study().optimize(objective, n_trials=2, n_jobs=2)
    assert [max(run.scalars()["step"].to_pylist()) for run in stored().values()] == [1, 1, 2, 2]


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("hook", ["on_validation_epoch_end", "on_validation_end"])
def test_lightning_keeps_the_evaluation_that_a_trial_is_pruned_for(hook, is_first):
    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            return self.weight

        def validation_step(self, batch):
            self.log("val_loss", self.weight * batch.mean())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.25)

    def objective(trial):
        def report(self, trainer, module):
            trial.report(trainer.callback_metrics["val_loss"].item(), trainer.current_epoch)
            if trainer.current_epoch == 1:
                raise optuna.TrialPruned

        suite = [type("Pruner", (lightning.Callback,), {hook: report})(), memory]
        options = {"num_sanity_val_steps": 0, "logger": False, "enable_checkpointing": False}
        trainer = lightning.Trainer(callbacks=suite[:: 1 if is_first else -1], **options)
        trainer.fit(Net(), [torch.ones(1)], DataLoader(torch.tensor([1.0, 3.0])))

    memory = MemoryCallback()
    (study := new_study()).optimize(objective, n_trials=1)
    assert study.trials[0].intermediate_values == {0: 1.5, 1: 1}
    assert memory.curves["eval/loss"] == [(1, 1.5), (2, 1)]


def test_a_trial_pruned_after_its_fit_is_grouped_and_pruned_in_every_backend():
    suite = [
        callbacks.StdoutCallback(stream := io.StringIO()),
        callbacks.WandbCallback(mode="offline"),
        callbacks.TensorBoardCallback("events"),
        callbacks.DatatableCallback(),
        callbacks.MLflowCallback(),
    ]
    study = new_study({"lr": 0.75}, {"lr": 0.25})
    study.optimize(lambda trial: prune_after_the_fit(trial, suite), n_trials=2)
    for folder in ("runs", "events", "wandb"):
        assert statuses(folder) == {"study-0": "pruned", "study-1": "finished"}
    assert sorted(
        (run.config["lr"], run.info.run_group, list(run.info.tags), run.exit_code, len(run.paths))
        for run in wandb_runs()
    ) == [(0.25, "study", [], 0, 1), (0.75, "study", ["pruned"], 0, 1)]
    assert [
        (run.info.status, *map(run.data.tags.get, ("sweep", "trial", "pruned")))
        for run in mlflow_runs()
    ] == [("KILLED", "study", "0", "true"), ("FINISHED", "study", "1", None)]
    assert "Run study-0 was pruned at step 2" in stream.getvalue()
    assert stream.getvalue().count("Run study-") == 2
    assert main(["replay", "runs/study-0", "--to", "tensorboard", "--dir", "copy"]) == 0
    assert statuses("copy") == {"study-0": "pruned"}


@pytest.mark.parametrize("hook", ["on_train_begin", "on_eval_end", "on_epoch_end", "on_train_end"])
@pytest.mark.parametrize("host", ["model", "lightning", "keras"])
def test_pruning_from_a_hook_is_no_failure(host, hook):
    def prune(self, *arguments):
        raise optuna.TrialPruned

    def objective(trial):
        pruner = type("Pruner", (callbacks.Callback,), {hook: prune})()
        suite = [callbacks.DatatableCallback(), callbacks.FailureReport(), pruner]
        HOSTS[host]().fit(new_net(), suite, batches([2, 2]), batches([2]))

    (study := new_study()).optimize(objective, n_trials=1)
    assert (study.trials[0].state, statuses()) == (PRUNED, {"study-0": "pruned"})
    assert not list(Path().rglob("*failure*"))


@pytest.mark.parametrize(("error", "status"), [(optuna.TrialPruned, "pruned"), (OSError, "failed")])
def test_a_fit_that_dies_without_a_word_ends_with_its_trial(error, status, warned):
    import keras

    def stop(epoch, logs):
        raise error("no more")

    def objective(trial):
        theirs = keras.callbacks.LambdaCallback(on_epoch_end=stop)
        suite = [callbacks.DatatableCallback(), callbacks.FailureReport(), theirs]
        HOSTS["keras"]().fit(new_net(), suite, batches([2, 2]), epochs=2)

    new_study().optimize(objective, n_trials=1, catch=OSError)
    assert (statuses(), len(losses(stored()["study-0"]))) == ({"study-0": status}, 2)
    assert [text[:16] for text in warned()] == ["OSError: no more"] * (status == "failed")


@pytest.mark.parametrize("library", BOOSTERS)
def test_boosting_that_another_callback_prunes_keeps_its_last_round(library):
    def prune(rounds):
        if rounds == 2:
            raise optuna.TrialPruned

    def objective(trial):
        booster, depth = BOOSTERS[library], trial.suggest_int("depth", 2, 2)
        booster.train(suite, 5, after=[booster.after_round(prune)], max_depth=depth)

    suite = [callbacks.DatatableCallback(), callbacks.FailureReport()]
    new_study().optimize(objective, n_trials=2)
    assert statuses() == {"study-0": "pruned", "study-1": "pruned"}
    for run in stored().values():
        assert (run.config["depth"], {*run.scalars()["step"].to_pylist()}) == (2, {1, 2})


@pytest.mark.parametrize("tells_of_ends", [False, True])
def test_nobody_is_told_that_a_pruned_trial_has_failed(tells_of_ends):
    def objective(trial):
        alerts = callbacks.Alerts(notify=told.append, notify_at_end=tells_of_ends)
        with callbacks.CallbackList([callbacks.DatatableCallback(), alerts]):
            raise optuna.TrialPruned

    told = []
    new_study().optimize(objective, n_trials=1)
    assert told == ["Run study-0 was pruned at step 0."] * tells_of_ends


def test_an_objective_that_fails_after_its_fit_leaves_the_run_finished():
    def objective(trial):
        train(trial, callbacks.DatatableCallback())
        trial.suggest_int("threshold", 2, 2)
        callbacks.log_config({"note": "late"})
        raise OSError

    new_study({"lr": 0.5}).optimize(objective, n_trials=1, catch=OSError)
    (run,) = stored().values()
    assert (run.status, run.config) == ("finished", {"lr": 0.5, "threshold": 2, "note": "late"})


def test_each_fold_of_a_pruned_trial_is_a_pruned_run():
    def objective(trial):
        train(trial, suite)
        return prune_after_the_fit(trial, suite)

    suite = callbacks.DatatableCallback()
    new_study({"lr": 0.75}).optimize(objective, n_trials=1)
    assert statuses() == {"study-0": "pruned", "study-0-2": "pruned"}


def test_trials_that_start_from_one_checkpoint_leave_its_run_alone():
    def objective(trial):
        hooks = callbacks.CallbackList(callbacks.DatatableCallback())
        hooks.load_state_dict(state)
        with hooks:
            hooks.on_train_batch_end(0, {"loss": trial.number})
        raise optuna.TrialPruned

    state = fit_with_losses([7], callbacks.DatatableCallback(name="pretraining")).state_dict()
    new_study().optimize(objective, n_trials=2)
    found = {name: losses(run) for name, run in stored().items()}
    assert found == {"pretraining": [7], "study-0": [0], "study-1": [1]}


def test_ask_and_tell_in_a_plain_loop():
    study = new_study({"lr": 0.25}, {"lr": 0.75}, storage="sqlite:///study.db")
    for _ in range(2):
        trial = study.ask()
        lr = trial.suggest_float("lr", 0, 1)
        with callbacks.CallbackList(callbacks.DatatableCallback()) as hooks:
            hooks.on_train_batch_end(0, {"loss": 1})
            study.tell(trial, state=PRUNED) if lr > 0.5 else study.tell(trial, lr)
            hooks.on_train_batch_end(1, {"loss": lr})
    assert [(run.status, run.config, losses(run)) for run in stored().values()] == [
        ("finished", {"lr": 0.25}, [1, 0.25]),
        ("pruned", {"lr": 0.75}, [1, 0.75]),
    ]


def test_a_batch_of_trials_is_told_later_and_a_leftover_variable_is_not_trusted():
    study, suite = new_study({"lr": 0.25}, {"lr": 0.75}), callbacks.DatatableCallback()
    trials = [study.ask(), study.ask()]
    for trial in trials:
        train(trial, suite)
    fit_with_losses([1], callbacks.DatatableCallback("other"))
    study.tell(0, state=PRUNED)
    study.tell(1, 0.75)
    assert statuses() == {"study-0": "pruned", "study-1": "finished"}
    assert callbacks.read_run("other").config == {}


def test_a_study_is_left_as_it_was_and_can_be_pickled_in_a_trial():
    def objective(trial):
        lr = train(trial, callbacks.DatatableCallback())
        saved = pickle.dumps(trial.study)
        assert b"callbacks" not in saved
        pickle.loads(saved).tell(trial.number, state=PRUNED)
        return lr

    before = set(vars((study := new_study())._storage))
    study.optimize(objective, n_trials=1)
    assert (statuses(), set(vars(study._storage))) == ({"study-0": "finished"}, before)


def test_a_name_and_a_group_of_the_users_win():
    suite = callbacks.WandbCallback(name="mine", group="ours", mode="offline")
    new_study().optimize(lambda trial: train(trial, suite), n_trials=1)
    (run,) = wandb_runs()
    assert (run.info.display_name, run.info.run_group) == ("mine", "ours")


def test_a_studys_name_is_never_a_path():
    study = optuna.create_study(study_name="../a/b c")
    study.optimize(lambda trial: train(trial, callbacks.DatatableCallback()), n_trials=1)
    assert [path.name for path in Path("runs").iterdir()] == ["_._a_b_c-0"]


def test_compare_ranks_the_trials_and_merges_their_seeds():
    def objective(trial):
        trial.suggest_int("seed", 0, 1)
        return prune_after_the_fit(trial, callbacks.DatatableCallback())

    grid = [{"lr": lr, "seed": seed} for lr in (0.75, 0.25) for seed in (0, 1)]
    new_study(*grid).optimize(objective, n_trials=4)
    table = callbacks.compare("runs", best="loss", over="seed").select(["lr", "status", "count"])
    assert table.to_pydict() == {
        "lr": [0.25, 0.75],
        "status": ["finished", "pruned"],
        "count": [2, 2],
    }


def test_the_example_prunes_some_trials_and_ranks_all():
    done = run_warm([Path(__file__).parents[2] / "examples/optuna_sweep.py"])
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("digits-")]
    assert (len(rows), rows[0][1], rows[-1][1]) == (6, "finished", "pruned"), done.stderr
    assert "LoggingWarning" not in done.stderr
