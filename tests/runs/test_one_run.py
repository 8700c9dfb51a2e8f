"""One training is one run, however often it restarts or `fit` is called. Two never share one."""

import contextlib
import copy
import itertools
import json
import random
from collections import defaultdict
from pathlib import Path

import pytest

import callbacks
from callbacks.metrics import metrics_pipeline
from tests.support.datatables import table_curves
from tests.support.loops import fit_with_losses, run_script
from tests.support.mlflow_store import mlflow_curves, mlflow_runs
from tests.support.regression import loader
from tests.support.tensorboard_files import read_scalars, run_folders
from tests.support.trainings import DATA, STEPS, TRAININGS
from tests.support.versions import trainer_resumes
from tests.support.wandb_files import wandb_runs


def resuming(host, *more):
    return pytest.param(host, *more, marks=[trainer_resumes] * (host == "transformers"))


class Marks(callbacks.Callback):
    """Logs which fit made each step, and may crash at the second."""

    def __init__(self, number, crashes=False):
        self.number, self.crashes, self.updates = number, crashes, 0

    def on_update(self):
        self.loop.log({"fit": self.number})
        self.updates += 1
        if self.crashes and self.updates == 2:
            raise MemoryError


def local(**options):
    return [callbacks.DatatableCallback(**options), callbacks.TensorBoardCallback(**options)]


def fits_by_run():
    """For each run, the fit that each step shows, once both formats agree and no step lacks."""
    found = {}
    for folder in Path("runs").iterdir():
        curve = table_curves(folder)["train/fit"]
        assert curve == read_scalars(folder)["train/fit"]
        assert [step for step, _ in curve] == [*range(1, len(curve) + 1)]
        found[folder.name] = [number for _, number in curve]
    return found


def each_step(*fits):
    return [number for number in fits for _ in range(STEPS)]


@pytest.mark.parametrize("host", TRAININGS)
def test_four_fits_of_one_model_are_one_run_whose_steps_and_epochs_go_on(host):
    class Totals(callbacks.Monitor):
        def on_train_begin(self, logs=None):
            totals.append(self.running_fit.progress.total_steps)

    training, suite, totals = TRAININGS[host](), [*local(), Totals()], []
    for number in range(4):
        training.fit([*suite, Marks(number)])
    assert list(fits_by_run().values()) == [each_step(0, 1, 2, 3)]
    assert totals == [n * STEPS if training.knows_its_total else None for n in (1, 2, 3, 4)]
    if training.has_epochs:
        epochs = callbacks.read_run("runs").scalars(keys="train/fit")["epoch"].to_pylist()
        assert epochs == each_step(0, 1, 2, 3)


@pytest.mark.parametrize("host", [*map(resuming, TRAININGS)])
def test_a_named_run_is_whole_whichever_checkpoint_its_job_goes_back_to(host):
    def job(checkpoint, *fits, crashes=False):
        training = TRAININGS[host](checkpoint and saved[checkpoint])
        for number in fits:
            with pytest.raises(MemoryError) if crashes else contextlib.nullcontext():
                training.fit([*local(continue_run="r"), Marks(number, crashes)])
                saved[number] = training.save(f"checkpoint{number}")

    saved = {}
    job(None, 1, 2, 3)
    job(2, 4, crashes=True)  # From before the end of a run that had finished.
    job(1, 5, 6)
    job(5, 7)
    job(7, 8)
    assert fits_by_run() == {"r": each_step(1, 5, 7, 8)}
    if TRAININGS[host].has_epochs:
        epochs = callbacks.read_run("runs").scalars(keys="train/fit")["epoch"].to_pylist()
        assert epochs == each_step(0, 1, 2, 3)


def play(host, seed, turns, new_suite):
    """Trainings take turns to begin, go on, crash and restart. Returns the fits that survive."""
    chance, kind, shared = random.Random(seed), TRAININGS[host], new_suite()
    objects, fits, checkpoints = {}, defaultdict(list), defaultdict(list)
    # Those with no name share callbacks, or get new ones.
    names = {0: None, 1: "job", 2: None if kind.keeps_its_model else "other"}
    for number in range(turns):
        which = chance.choice(list(names))
        name, saved = names[which], checkpoints[which]
        if name and saved and (which not in objects or chance.random() < 0.5):
            del saved[chance.randrange(len(saved)) + 1 :]
            del fits[which][len(saved) :]
            objects[which] = kind(saved[-1])
        elif which not in objects:
            objects[which] = kind()
        is_new = name or (kind.keeps_its_model and chance.random() < 0.5)
        suite = new_suite(continue_run=name) if is_new else shared
        if name and saved and chance.random() < 0.3:
            with pytest.raises(MemoryError):
                objects.pop(which).fit([*suite, Marks(-1, crashes=True)])
            objects[which] = kind(saved[-1])
            suite = new_suite(continue_run=name)
        objects[which].fit([*suite, Marks(number)])
        fits[which].append(number)
        saved += [objects[which].save(f"checkpoint{number}")] if name else []
    return sorted(each_step(*numbers) for numbers in fits.values())


@pytest.mark.parametrize(
    ("host", "seed"),
    [*map(resuming, TRAININGS, itertools.count()), *(("hand-written", n) for n in range(100, 110))],
)
def test_trainings_that_take_turns_have_one_whole_run_each(host, seed):
    expected = play(host, seed, 9, local)
    assert sorted(fits_by_run().values()) == expected
    ids = {json.loads(path.read_text())["id"] for path in Path("runs").glob("*/*.json")}
    assert len(ids) == len(expected)


def test_they_have_one_run_each_in_the_services_too():
    def services(**options):
        return [
            callbacks.WandbCallback(mode="offline", **options),
            callbacks.MLflowCallback(**options),
        ]

    def surviving(curve):
        """A service keeps the abandoned points too. Later fits have higher numbers."""
        by_step = dict(sorted(curve, key=lambda point: point[1]))
        return [by_step[step] for step in sorted(by_step)]

    expected = play("hand-written", 103, 6, services)
    in_wandb = [run.curves["train/fit"] for run in wandb_runs()]
    in_mlflow = [mlflow_curves(run=run)["train/fit"] for run in mlflow_runs()]
    for curves in (in_wandb, in_mlflow):
        found = sorted(map(surviving, curves))
        assert [got[: len(want)] for got, want in zip(found, expected, strict=True)] == expected


def test_an_optimizer_that_was_reset_or_continue_run_false_begins_a_new_training():
    training, suite = TRAININGS["hand-written"](), local(name="fold")
    untrained = copy.deepcopy(training.optimizer.state_dict())
    training.fit([*suite, Marks(0)])
    training.optimizer.load_state_dict(untrained)
    training.fit([*suite, Marks(1)])
    training.fit([*local(name="fold", continue_run=False), Marks(2)])
    assert fits_by_run() == {"fold": each_step(0), "fold-2": each_step(1), "fold-3": each_step(2)}


def test_paddle_says_so_where_the_weights_are_none_of_the_named_runs(warned):
    training = TRAININGS["paddle"]()
    training.fit([*local(continue_run="r"), Marks(0)])
    (weight, _) = training.model.parameters()
    weight.set_value(weight + 1)
    training.fit([*local(continue_run="r"), Marks(1)])
    assert fits_by_run() == {"r": each_step(0, 1)}
    assert ["their step is not known" in message for message in warned()] == [True]


def test_a_name_whose_folder_another_tool_has_filled_still_means_one_run(warned):
    (theirs := Path("runs/r/events.out.tfevents.1")).parent.mkdir(parents=True)
    theirs.write_text("theirs")
    for step in range(3):
        fit_with_losses([step], callbacks.TensorBoardCallback(continue_run="r"), step=step)
    assert read_scalars("runs/r-2") == {"train/loss": [(1, 0), (2, 1), (3, 2)]}
    assert ["holds another run" in message for message in warned()] == [True]


def test_a_named_run_that_starts_over_after_a_crash_says_so_on_stderr():
    source = """
        import contextlib, callbacks

        for _ in range(2):
            suite = callbacks.DatatableCallback(continue_run="r", strict=True)
            with contextlib.suppress(MemoryError), callbacks.CallbackList(suite) as hooks:
                hooks.on_train_batch_end(0, {"loss": 1})
                raise MemoryError
        """
    (line,) = run_script(source).stderr.splitlines()
    assert line.startswith("Run 'r' starts over at step 0")


def test_the_standard_suite_counts_on_through_keras_fits_of_one_epoch():
    training, suite = TRAININGS["keras"](), callbacks.standard(mode="offline")
    for _ in range(4):
        training.fit(suite)
    (folder,) = run_folders()
    (run,) = wandb_runs()
    for curves in (table_curves(folder), run.curves):
        assert curves["throughput/total_samples"] == [(n, 2 * n) for n in range(1, 4 * STEPS + 1)]


@pytest.mark.parametrize("host", ["keras", "paddle", "xgboost", "lightgbm", "stable-baselines"])
def test_a_named_run_has_its_steps_on_disk_before_the_hosts_own_checkpoint_is(host, monkeypatch):
    class Saves(callbacks.Callback):
        def on_train_batch_begin(self, step, logs=None):
            if step:
                training.booster = self.loop.model  # The libraries return it only at the end.
                saved.append(training.save(f"checkpoint{step}"))
                on_disk.append(len(table_curves()["train/fit"]))

    monkeypatch.setattr(metrics_pipeline, "_SECONDS_AT_A_CHECKPOINT", 60)
    training, saved, on_disk = TRAININGS[host](), [], []
    training.fit([*local(continue_run="r"), Marks(0), Saves()])
    assert on_disk == [1, 2]
    if host != "stable-baselines":  # Whose step is ahead of ours in this hook.
        TRAININGS[host](saved[0]).fit([*local(continue_run="r"), Marks(1)])
        assert fits_by_run() == {"r": [0, 1, 1, 1]}
    else:
        assert "save" not in vars(TRAININGS[host](saved[0]).agent)


def test_keras_goes_on_from_its_backup_in_the_named_run():
    import keras

    def restarted(marks):
        suite = [
            *local(continue_run="r"),
            marks,
            keras.callbacks.BackupAndRestore("backup"),
            Dies(),
        ]
        TRAININGS["keras"]().model.fit(loader(DATA), epochs=3, callbacks=suite, verbose=0)

    class Dies(callbacks.Callback):
        def on_update(self):
            if self.loop.step in deaths:
                deaths.remove(self.loop.step)
                raise MemoryError

    deaths = [5, 8]
    for number in range(3):
        with contextlib.suppress(MemoryError):
            restarted(Marks(number))
    assert fits_by_run() == {"r": each_step(0, 1, 2)}


def test_folds_with_their_own_names_leave_the_run_of_their_checkpoint_alone():
    def fit(number, name, state=None):
        hooks = callbacks.CallbackList([Marks(number), *local(name=name)])
        if state:
            hooks.load_state_dict(state)
        with hooks:
            hooks.on_train_batch_end(0, {"loss": 1})
            return hooks.state_dict()

    state = fit(0, "base")
    for number in (1, 2):
        fit(number, f"fold{number}", state)
    fit(3, "base", state)
    assert {
        folder.name: table_curves(folder)["train/fit"] for folder in Path("runs").iterdir()
    } == {
        "base": [(1, 0), (2, 3)],
        "fold1": [(2, 1)],
        "fold2": [(2, 2)],
    }
