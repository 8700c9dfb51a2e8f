"""The Trainer's wrapped methods: however the callbacks come and go, and whatever overrides them."""

import contextlib
import copy
import functools
import pickle
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
import transformers

import callbacks
from callbacks.hosts import frames
from callbacks.testing import MemoryCallback
from tests.differential.transformers import assert_has_the_history
from tests.support.loops import Memory
from tests.support.other_hosts import Regressor
from tests.support.regression import new_net
from tests.support.tensorboard_files import read_scalars, run_folders
from tests.support.trainers import (
    EVALUATION,
    MEAN_SIZE,
    AlsoCallsOurLog,
    DiesAt,
    LogsItsBatchSize,
    Quiet,
    new_trainer,
    untimed,
)
from tests.support.versions import trainer_resumes

either_way = pytest.mark.parametrize("added", [False, True])
EXAMPLES = [{"x": x, "labels": y} for batch in EVALUATION for x, y in zip(*batch, strict=True)]


class Heard(callbacks.Callback):
    def __init__(self):
        self.epochs, self.batches, self.failures, self.results = [], [], [], []

    def on_epoch_begin(self, epoch, logs=None):
        self.epochs.append(epoch)

    def on_train_batch_begin(self, step, logs=None):
        self.batches.append(step)

    def on_eval_end(self, logs=None):
        self.results.append(dict(logs))

    def on_failure(self, error):
        self.failures.append(type(error))


def arguments(kind=transformers.TrainingArguments, **options):
    usual = {"use_cpu": True, "disable_tqdm": True, "report_to": [], "optim": "sgd"}
    return kind("trainer", per_device_eval_batch_size=5, **usual, **options)


def test_an_evaluation_outside_a_fit_has_what_its_first_batch_logs():
    trainer = new_trainer([memory := Memory()], AlsoCallsOurLog)
    trainer.evaluate()
    trainer.predict(EXAMPLES, metric_key_prefix="test_b")
    for key in ("eval/size", "eval/direct", "test/b/size", "test/b/direct"):
        assert memory.curves[key] == [(0, pytest.approx(MEAN_SIZE))]


@pytest.mark.parametrize("kind", [LogsItsBatchSize, transformers.Trainer])
@pytest.mark.parametrize("first", ["evaluate", "train"])
def test_callbacks_that_are_added_later_get_the_same_curves(kind, first):
    def curves(added):
        memory, sets = Memory(), {"a": EXAMPLES, "b": EXAMPLES[1:]}
        options = arguments(max_steps=2, save_strategy="no", eval_strategy="epoch")
        trainer = kind(Quiet(), options, None, EXAMPLES, sets, callbacks=[] if added else [memory])
        if added:
            trainer.add_callback(memory)
        if first == "evaluate":
            trainer.evaluate()
        trainer.train()
        trainer.predict(EXAMPLES)
        assert len({run.id for run in memory.runs}) == 1
        return untimed(memory.curves)

    assert (found := curves(added=True)) == curves(added=False)
    assert {"eval/a/loss", "eval/b/loss", "train/total_flos", "test/loss"} <= found.keys()


def test_add_callback_is_noticed_before_the_first_batch():
    (trainer := new_trainer([], AlsoCallsOurLog)).add_callback(memory := Memory())
    trainer.evaluate()
    assert memory.curves["eval/direct"] == [(0, pytest.approx(MEAN_SIZE))]


def test_a_first_batch_that_nothing_announced_is_warned_of(warned):
    trainer = new_trainer([memory := Memory()], AlsoCallsOurLog, added=True)
    trainer.evaluate()
    assert ["may lack the first batch" in said for said in warned()] == [True]
    trainer.predict(EXAMPLES)
    assert memory.curves["test/direct"] == [(0, pytest.approx(MEAN_SIZE))]


def test_removed_callbacks_hear_nothing_more():
    trainer = new_trainer([heard := Heard()])
    trainer.remove_callback(heard)
    trainer.train()
    trainer.evaluate()
    assert heard.epochs == heard.results == []


@pytest.mark.parametrize("removes_all", [False, True])
def test_a_callback_that_is_removed_in_a_fit_leaves_the_run_whole(removes_all):
    class Removes(transformers.TrainerCallback):
        def on_epoch_end(self, *_, **__):
            for callback in ours[: 1 + removes_all]:
                trainer.pop_callback(callback)

    ours = [callbacks.Callback(), callbacks.TensorBoardCallback()]
    (trainer := new_trainer([*ours, Removes()], None)).train()
    status, losses = callbacks.read_run("runs").status, read_scalars()["train/loss"]
    assert (status, len(losses)) == ("finished", 6 if removes_all else 12)


def test_a_step_is_as_it_was_once_the_fit_has_ended():
    trainer = new_trainer([Memory()])
    before = {*vars(trainer), *vars(trainer.accelerator)}
    trainer.train()
    added = {*vars(trainer), *vars(trainer.accelerator)} - before
    assert not added & {"training_step", "log", "save_model", "clip_grad_norm_"}


def test_a_step_reads_no_frames_variables(monkeypatch):
    def reads(epochs):
        found = []
        with monkeypatch.context() as patch:
            patch.setattr(frames, "variables_of", lambda f: found.append(0) or variables_of(f))
            options = {"num_train_epochs": epochs, "eval_strategy": "epoch", "logging_steps": 1}
            new_trainer([Memory()], AlsoCallsOurLog, **options).train()
        return len(found)

    variables_of = frames.variables_of
    assert reads(3) == reads(1) > 0


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_copy_of_a_trainer_runs_its_own_methods(duplicate):
    model, suite = Regressor(new_net()), [MemoryCallback()]
    trainer = AlsoCallsOurLog(model, arguments(), eval_dataset=EXAMPLES, callbacks=suite)
    other = duplicate(trainer)
    other = pickle.loads(other) if isinstance(other, bytes) else other
    other.eval_dataset = EXAMPLES[:3]
    loss = other.evaluate()["eval_loss"]
    curves = other.pop_callback(MemoryCallback).curves
    assert (curves["eval/direct"], curves["eval/loss"]) == ([(0, 3)], [(0, pytest.approx(loss))])


def test_a_callback_may_evaluate_with_a_shallow_copy():
    class Evaluates(transformers.TrainerCallback):
        def on_epoch_end(self, *_, **__):
            other = copy.copy(trainer)
            other.eval_dataset = EXAMPLES[:6]
            other.evaluate()

    (trainer := new_trainer([memory := Memory(), Evaluates()], AlsoCallsOurLog)).train()
    assert memory.curves["eval/direct"] == [(step, pytest.approx(26 / 6)) for step in (6, 12)]


def test_a_method_that_is_patched_on_the_class_later_is_called(monkeypatch):
    trainer = new_trainer([Memory()])
    monkeypatch.setattr(transformers.Trainer, "evaluate", lambda self: self)
    assert trainer.evaluate() is trainer


class Fails(LogsItsBatchSize):
    sizes = ()

    def compute_loss(self, model, inputs, *args, **kwargs):
        if len(inputs["x"]) in self.sizes:
            raise KeyboardInterrupt
        return super().compute_loss(model, inputs, *args, **kwargs)


@either_way
def test_an_evaluation_that_raises_writes_nothing_and_may_be_repeated(added, warned):
    trainer = new_trainer([memory := Memory(), heard := Heard()], Fails, added=added)
    trainer.sizes = [2]
    with pytest.raises(KeyboardInterrupt):
        trainer.evaluate()
    assert heard.failures == ([] if added else [KeyboardInterrupt])
    trainer.sizes = []
    trainer.evaluate()
    assert memory.curves["eval/size"] == [(0, pytest.approx(MEAN_SIZE))]
    assert (len(heard.results), len(warned())) == (1, added)


@either_way
def test_a_trainer_that_has_raised_trains_on_in_its_run(added):
    suite = [callbacks.TensorBoardCallback(), heard := Heard()]
    trainer = new_trainer(suite, Fails, added=added, auto_find_batch_size=True)
    trainer.sizes = [2]
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert heard.failures == ([] if added else [KeyboardInterrupt])
    trainer.sizes = []
    trainer.train()
    assert (len(heard.failures), len(run_folders())) == (1, 1)


def test_a_subclass_that_catches_an_error_and_trains_again_has_one_run():
    class TriesTwice(Fails):
        def train(self):
            self.sizes = [2]
            with contextlib.suppress(KeyboardInterrupt):
                super().train()
            self.sizes = []
            super().train()

    new_trainer([callbacks.TensorBoardCallback(), heard := Heard()], TriesTwice).train()
    assert (len(heard.failures), len(run_folders())) == (1, 1)


def test_a_subclass_may_pass_the_wrappers_by():
    class Passes(AlsoCallsOurLog):
        def evaluate(self, *args, **kwargs):
            loader = self.get_eval_dataloader()
            output = super().evaluation_loop(loader, "", metric_key_prefix="eval_own")
            self.log(output.metrics)
            return output.metrics

    (trainer := new_trainer([memory := Memory()], Passes, eval_strategy="epoch")).train()
    trainer.predict(EXAMPLES)
    assert memory.curves["eval/own/direct"] == [(s, pytest.approx(MEAN_SIZE)) for s in (6, 12)]
    assert [step for step, _ in memory.curves["eval/own/loss"]] == [6, 12]
    assert [step for step, _ in memory.curves["train/direct"]] == list(range(1, 13))


def test_results_that_a_callback_adds_reach_ours():
    class Adds(transformers.TrainerCallback):
        def on_evaluate(self, *_, metrics, **__):
            metrics["eval_a_score"] = 3

    new_trainer([Adds(), memory := Memory(), heard := Heard()], sets={"a": EVALUATION}).evaluate()
    assert (memory.curves["eval/a/score"], heard.results[0]["score"]) == ([(0, 3)], 3)


def test_seq2seq_trainer_generates_in_its_evaluations():
    torch.manual_seed(0)
    sizes = {"d_model": 4, "d_kv": 2, "d_ff": 4, "num_layers": 1, "num_heads": 1}
    config = transformers.T5Config(vocab_size=9, decoder_start_token_id=0, **sizes)
    data = [{"input_ids": text, "labels": text} for text in torch.randint(2, 9, (7, 4))]
    options = {"max_steps": 2, "logging_steps": 1, "eval_strategy": "steps", "save_strategy": "no"}
    options |= {"predict_with_generate": True, "lr_scheduler_type": "constant"}
    trainer = transformers.Seq2SeqTrainer(
        transformers.T5ForConditionalGeneration(config),
        arguments(transformers.Seq2SeqTrainingArguments, generation_max_length=4, **options),
        train_dataset=data,
        eval_dataset=data,
        compute_metrics=lambda result: {"length": result.predictions.shape[1]},
        callbacks=[memory := Memory()],
    )
    trainer.train()
    assert_has_the_history(memory.curves, trainer.state.log_history)
    metrics = trainer.predict(data, max_length=6).metrics
    assert memory.curves["test/length"] == [(2, metrics["test_length"])]


class FindsItsCheckpoint(LogsItsBatchSize):
    def train(self, resume_from_checkpoint=None):
        return super().train(resume_from_checkpoint and "elsewhere")


@trainer_resumes
@pytest.mark.parametrize(
    ("kind", "added"),
    [(LogsItsBatchSize, False), (LogsItsBatchSize, True), (FindsItsCheckpoint, False)],
)
def test_a_fit_resumes_its_run_and_its_place_from_any_folder(kind, added):
    def trainer(*suite):
        options = {"save_strategy": "steps", "save_steps": 4, "gradient_accumulation_steps": 2}
        return new_trainer(suite, kind, added=added, **options)

    trainer(whole := Memory()).train()
    shutil.rmtree("trainer")
    with pytest.raises(ZeroDivisionError):
        trainer(callbacks.TensorBoardCallback(), DiesAt(5)).train()
    shutil.move("trainer/checkpoint-4", "elsewhere")
    given = "elsewhere" if kind is LogsItsBatchSize else "the latest"
    trainer(callbacks.TensorBoardCallback(), heard := Heard()).train(given)
    assert (heard.epochs, heard.batches, len(run_folders())) == ([1], [2, 3, 4, 5], 1)
    for key in ("train/loss", "train/size"):
        assert read_scalars()[key] == [(s, pytest.approx(v)) for s, v in whole.curves[key]]


def test_each_trial_of_a_search_has_a_run_and_its_state_in_its_own_checkpoints():
    trainer = transformers.Trainer(
        model_init=lambda: Regressor(new_net()),
        args=arguments(max_steps=2, save_steps=2, per_device_train_batch_size=2),
        train_dataset=EXAMPLES,
        eval_dataset=EXAMPLES,
        callbacks=[callbacks.TensorBoardCallback()],
    )
    trainer.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 0.01, 0.1)},
        compute_objective=lambda metrics: metrics["eval_loss"],
        n_trials=2,
        backend="optuna",
    )
    states = sorted(path.parent.as_posix() for path in Path("trainer").rglob("fit_callbacks.pt"))
    assert states == ["trainer/run-0/checkpoint-2", "trainer/run-1/checkpoint-2"]
    for curves in map(read_scalars, folders := run_folders()):
        assert (len(curves["train/loss"]), len(curves["eval/loss"])) == (2, 1)
    assert len(folders) == 2


# Each epoch ends on an update of two batches.
STEPS = {"gradient_accumulation_steps": 4, "logging_steps": 1, "eval_strategy": "epoch"}
PROBE = {"x": EVALUATION[0][0][:1] * 9, "labels": EVALUATION[0][1][:1]}


class Shown(callbacks.Callback):
    def __init__(self):
        self.batches = []

    def on_train_batch_end(self, step, logs=None):
        self.batches.append((step, logs["batch_size"], float(logs["loss"])))

    on_eval_batch_end = on_train_batch_end


def outcome(before=(), after=(), kind=transformers.Trainer, **options):
    """The curves, and what callbacks see of each batch. The others get the `trainer`."""
    suite = [*before, memory := Memory(), shown := Shown(), *after]
    trainer = new_trainer(suite, kind, **STEPS | options)
    trainer.model = trainer.model_wrapped = trainer.callback_handler.model = Quiet()
    for other in (*before, *after):
        other.trainer = trainer
    trainer.train()
    assert len(memory.curves["train/loss"]) == trainer.state.global_step > 1
    return untimed(memory.curves), shown.batches


def probe(trainer):
    """It leaves the fit's own gradients as they are."""
    model = copy.deepcopy(trainer.model)
    vars(trainer).setdefault("current_gradient_accumulation_steps", 4)  # Unset before a step.
    trainer.training_step(model, dict(PROBE))
    trainer.accelerator.clip_grad_norm_(model.parameters(), 1.0)
    trainer.prediction_step(model, dict(PROBE), True)


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_callbacks_own_batches_are_not_the_loops(place):
    hooks = [name for name in vars(transformers.TrainerCallback) if name.startswith("on_")]
    hooks.remove("on_init_end")
    methods = dict.fromkeys(hooks, lambda self, *_, **__: probe(self.trainer))
    probes = type("Probes", (transformers.TrainerCallback,), methods)()
    assert outcome(**{place: [probes]}) == outcome()


def test_a_training_step_inside_an_evaluation_is_not_the_loops():
    class Adapts(transformers.Trainer):
        def evaluate(self, *args, **kwargs):
            self.training_step(copy.deepcopy(self.model), dict(PROBE))
            return super().evaluate(*args, **kwargs)

    assert outcome(kind=Adapts) == outcome()


@pytest.mark.parametrize("where", ["class", "instance", "around ours"])
def test_training_step_may_be_patched_and_restored_during_a_fit(where):
    class Own(transformers.Trainer):
        pass

    class Patches(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            trainer = self.trainer
            plain = functools.partial(transformers.Trainer.training_step, trainer)
            inner = trainer.training_step if where == "around ours" else plain
            owner = Own if where == "class" else trainer
            self.patch = mock.patch.object(owner, "training_step", side_effect=inner)
            patches.append(self.patch.start())

        def on_step_end(self, *_, **__):
            self.patch.stop()

    patches, pairs = [], {"gradient_accumulation_steps": 2}
    assert outcome(after=[callback := Patches()], kind=Own, **pairs) == outcome(**pairs)
    assert sum(patch.call_count for patch in patches) == 12
    assert "training_step" not in vars(callback.trainer)


def test_no_curve_depends_on_the_trainers_count_of_an_updates_batches():
    class Hides(transformers.Trainer):
        """Only its own `training_step` finds the attribute."""

        def __setattr__(self, name, value):
            vars(self)["hidden" if name == count else name] = value

        def training_step(self, *args, **kwargs):
            with mock.patch.dict(vars(self), {count: vars(self).get("hidden")}):
                return super().training_step(*args, **kwargs)

    count = "current_gradient_accumulation_steps"
    assert outcome(kind=Hides)[0] == outcome()[0]
