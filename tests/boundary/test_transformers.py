"""What happens when transformers renames something that is not public."""

import contextlib
import inspect
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from transformers.trainer_callback import CallbackHandler

import callbacks
from tests.support.declarations import check_fallback, each_declared_name
from tests.support.loops import Memory
from tests.support.renaming import renamed
from tests.support.tensorboard_files import read_scalars, run_folders
from tests.support.trainers import (
    EVALUATION,
    AlsoCallsOurLog,
    DiesAt,
    LogsItsBatchSize,
    Quiet,
    new_trainer,
    untimed,
)
from tests.support.versions import trainer_resumes

pytestmark = trainer_resumes

MODULES = ("transformers.trainer", "transformers.trainer_callback")
# The Trainer's local variables and parameters from which a callback could learn what it does.
VARIABLES = (
    *("observed_num_examples", "observed_batch_size", "losses", "metric_key_prefix"),
    *("eval_dataset", "eval_dataset_name", "skip_scheduler", "event", "inner_training_loop"),
    *("num_train_samples", "resume_from_checkpoint", "epoch", "step", "batch_samples", "inputs"),
    *("tr_loss_step", "tr_loss_scalar", "grad_norm", "learning_rate"),
)


def resumed_fit(folder, *others, kind=AlsoCallsOurLog, **options):
    """Evaluates, trains, dies, and resumes from its checkpoint."""

    def trainer(*more):
        usual = {"save_strategy": "steps", "save_steps": 4, "gradient_accumulation_steps": 2}
        usual |= {"eval_strategy": "epoch", "max_grad_norm": 1, "logging_steps": 2}
        suite = [callbacks.TensorBoardCallback(folder), *more]
        sets = {"a": EVALUATION, "b": EVALUATION[1:]}
        return new_trainer(suite, kind, sets=sets, **usual | options)

    shutil.rmtree("trainer", ignore_errors=True)
    (first := trainer(*others, DiesAt(5))).evaluate()
    with pytest.raises(ZeroDivisionError):
        first.train()
    trainer().train(True)
    return untimed(read_scalars(*run_folders(folder)))


class Quietly(LogsItsBatchSize):
    """Its model does not call `callbacks.log`, which would be warned of in a late start."""

    def __init__(self, model, *args, **kwargs):
        super().__init__(Quiet(), *args, **kwargs)


@each_declared_name("transformers")
def test_each_private_name_has_its_fallback(declared, warned):
    def program(folder):
        saver = callbacks.CheckpointSaver(f"{folder}-saved", save_steps=3)
        return resumed_fit(folder, saver, kind=Quietly, added=True)

    taken_away = renamed(MODULES, declared.name, declared.private.variables_of)
    expected, found = check_fallback(declared, program, warned, taken_away)
    assert found["train/loss"] == expected["train/loss"] and len(found["train/loss"]) == 6
    assert (found == expected) == (declared.name != "metric_key_prefix")
    (saved,) = Path("without-saved").glob("model.ckpt-3*")
    assert saved.is_dir() == (declared.name != "_save_checkpoint")
    assert saved.is_dir() or torch.load(saved)["callbacks"]["step"] == 3


@pytest.fixture(scope="module")
def usual_curves():
    return {}


def functions_with(variable):
    members = (*vars(transformers.Trainer).values(), *vars(CallbackHandler).values())
    codes = (inspect.unwrap(one).__code__ for one in members if inspect.isfunction(one))
    return [code.co_name for code in codes if variable in code.co_varnames]


@pytest.mark.parametrize("variable", VARIABLES)
def test_a_renamed_variable_gives_the_same_curves(variable, usual_curves):
    if not usual_curves:
        usual_curves |= resumed_fit("usual")
        assert {"eval/a/size", "eval/b/direct", "train/size", "train/grad_norm"} <= {*usual_curves}
    if not (functions := functions_with(variable)):
        pytest.skip("This version has no such variable.")
    with contextlib.ExitStack() as stack:
        for function in functions:
            stack.enter_context(renamed(MODULES, variable, function))
        assert resumed_fit("renamed") == usual_curves


def test_a_version_below_the_oldest_is_named_once(monkeypatch, warned):
    trainer = new_trainer([Memory()])
    monkeypatch.setattr("transformers.__version__", "4.45.2")
    trainer.evaluate()
    trainer.train()
    assert ["transformers 4.45.2 is older than 4.46" in said for said in warned()] == [True]
