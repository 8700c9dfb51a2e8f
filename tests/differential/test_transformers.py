"""A Trainer with our callbacks, beside its own `log_history` and `report_to="wandb"`."""

import itertools

import pytest
import torch
import transformers
import wandb

import callbacks
from tests.differential.transformers import (
    LOGS_THE_NEXT_RATE,
    ROUNDING,
    assert_has_the_history,
    key_of,
)
from tests.support.loops import Memory
from tests.support.tensorboard_files import read_scalars, run_folders
from tests.support.versions import is_older
from tests.support.wandb_files import wandb_run, wandb_runs


def trainer_of(suite, kind=transformers.Trainer, sets=(), **options):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1, n_positions=8)
    data = [{"input_ids": text, "labels": text} for text in torch.randint(9, (16, 8))]
    defaults = {
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 2,
        "max_steps": 4,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "disable_tqdm": True,
        "learning_rate": 0.01,
        "lr_scheduler_type": "constant" if LOGS_THE_NEXT_RATE else "linear",
        "report_to": [],
    }
    return kind(
        transformers.GPT2LMHeadModel(config),
        transformers.TrainingArguments("trainer", **defaults | options),
        train_dataset=data,
        eval_dataset={name: data[at : at + 4] for at, name in enumerate(sets)} or data[:4],
        callbacks=suite,
    )


class AddsToItsLogs(transformers.Trainer):
    def log(self, logs, *args):
        is_eval = any(name.startswith("eval_") for name in logs)
        reward = {"eval_reward" if is_eval else "reward": self.state.global_step * 1.5}
        super().log({**logs, **reward} if "train_loss" not in logs else logs, *args)


class EvaluatesMore(transformers.Trainer):
    def evaluate(self, *args, **kwargs):
        metrics = super().evaluate(*args, **kwargs)
        self.log({**metrics, "eval_bleu": self.state.global_step / 8})
        return metrics


class EvaluatesByItself(transformers.Trainer):
    def evaluate(self, eval_dataset=None, ignore_keys=None, metric_key_prefix="eval"):
        output = self.evaluation_loop(self.get_eval_dataloader(), "Evaluation", True)
        self.log(metrics := {**output.metrics, "eval_f1": self.state.global_step / 8})
        return metrics


class EvaluatesWithNoLoop(transformers.Trainer):
    def evaluate(self, *args, **kwargs):
        self.log(metrics := {"eval_score": self.state.global_step / 8})
        self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics


class ScalesItsLoss(transformers.Trainer):
    def log(self, logs, *args):
        super().log({**logs, "loss": logs["loss"] * 8} if "loss" in logs else logs, *args)


class OwnStep(transformers.Trainer):
    def training_step(self, *args, **kwargs):
        return super().training_step(*args, **kwargs) * 2


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (transformers.Trainer, {"eval_on_start": True, "gradient_accumulation_steps": 2}),
        (transformers.Trainer, {"sets": ("a", "b_c"), "include_num_input_tokens_seen": "all"}),
        (AddsToItsLogs, {}),
        (ScalesItsLoss, {}),
        (EvaluatesMore, {}),
        (EvaluatesByItself, {}),
        (EvaluatesWithNoLoop, {}),
        (OwnStep, {"gradient_accumulation_steps": 3, "eval_strategy": "epoch"}),
    ],
)
def test_all_that_a_trainer_logs_before_in_and_after_its_fit_is_one_run(kind, options):
    trainer = trainer_of([memory := Memory()], kind, **options)
    trainer.evaluate()
    trainer.train()
    trainer.evaluate()
    trainer.log({"final_bleu": 0.25})
    history = trainer.state.log_history
    baseline = trainer_of([], kind, **options)
    baseline.evaluate()
    if not options.get("eval_on_start"):
        history = [*baseline.state.log_history, *history]
    untimed = [{n: v for n, v in row.items() if not is_timing(n)} for row in history]
    for row in (row for row in untimed if not row["step"]):
        row.pop("num_input_tokens_seen", None)  # It is a training value.
    curves = {key: points for key, points in memory.curves.items() if not is_timing(key)}
    assert_has_the_history(curves, untimed, options.get("sets", ()))
    timings = {key_of(n, options.get("sets", ())) for row in history for n in row if is_timing(n)}
    assert {key for key in memory.curves if is_timing(key)} == timings
    assert len({run.id for run in memory.runs}) == 1


def is_timing(name):
    return name.endswith(("runtime", "_per_second", "_time"))


def test_what_compute_loss_logs_is_in_the_phase_that_calls_it():
    class LogsInItsLoss(transformers.Trainer):
        def compute_loss(self, model, *args, **kwargs):
            value = self.state.global_step + (0 if model.training else 100)
            self.log({"aux": value, "train_named": value})
            return super().compute_loss(model, *args, **kwargs)

    trainer = trainer_of([memory := Memory()], LogsInItsLoss, gradient_accumulation_steps=2)
    trainer.train()
    for name in ("aux", "named"):
        assert memory.curves[f"train/{name}"] == [(1, 0), (2, 1), (3, 2), (4, 3)]
        assert memory.curves[f"eval/{name}"] == [(2, 102), (4, 104)]


@pytest.mark.parametrize("comes_first", [True, False])
def test_beside_a_callback_that_evaluates_logs_and_stops(comes_first):
    class Busy(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 1:
                trainer.evaluate(trainer.train_dataset[:6], metric_key_prefix="test")
            trainer.log({"seen": state.global_step * 4})
            control.should_log, control.should_training_stop = True, state.global_step == 3

    memory = Memory()
    trainer = trainer_of([Busy(), memory] if comes_first else [memory, Busy()])
    trainer.train()
    assert_has_the_history(memory.curves, trainer.state.log_history)


def forwarder(*ours, leaves_out=()):
    def passing(name):
        return lambda self, *args, **kwargs: next(
            filter(None, [getattr(one, name)(*args, **kwargs) for one in self.ours]), None
        )

    names = {n for n in dir(transformers.TrainerCallback) if n.startswith("on_")} - {*leaves_out}
    wrapper = type("Wrapper", (transformers.TrainerCallback,), {n: passing(n) for n in names})()
    wrapper.ours = list(ours)
    return wrapper


def test_a_callback_may_forward_its_hooks_to_ours(warned):
    trainer = trainer_of([forwarder(first := Memory(), second := Memory())])
    trainer.train()
    assert_has_the_history(first.curves, trainer.state.log_history)
    assert (first.curves, first.runs) == (second.curves, second.runs)

    trainer_of([forwarder(Memory(), leaves_out=["on_step_end"])]).train()
    assert any("but not on_step_end" in message for message in warned())


def test_the_run_says_all_that_report_to_wandb_records(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    suite = [callbacks.WandbCallback(dir="ours")]
    for given in ({"suite": [], "report_to": "wandb"}, {"suite": suite}):
        trainer = trainer_of(**given, run_name="named")
        trainer.args.logging_dir = "logs"  # In version 4 the default has the time in it.
        trainer.model.peft_config = {
            "default": transformers.GenerationConfig(top_k=7, do_sample=True)
        }
        trainer.train()
        wandb.finish()
    theirs, ours = wandb_run(), wandb_run("ours")
    assert ours.name == theirs.name == "named"

    def leaves(tree, path=""):
        is_branch = isinstance(tree, dict) and tree
        parts = (leaves(v, f"{path}/{k}") for k, v in tree.items()) if is_branch else ()
        return itertools.chain(*parts) if is_branch else [(path[1:], tree)]

    absent = object()
    left_out = ("report_to", "hub_token", "push_to_hub_token", "peft_config/default")
    for name, value in leaves(theirs.config):
        if name not in left_out and value != {}:
            assert ours.config.get(name, ours.config.get(f"model/{name}", absent)) == value, name
    assert ours.config["peft_config/default/top_k"] == 7
    for name in ("train/loss", "train/grad_norm", "train/learning_rate", "eval/loss"):
        points = [(row["train/global_step"], row[name]) for row in theirs.history if name in row]
        found = ours.curves[name.replace("learning_rate", "lr")]
        close = {"rel": 1e-6, "abs": ROUNDING if name == "train/loss" else 0}
        assert found == [(step, pytest.approx(value, **close)) for step, value in points]
    for name in ("train_loss", "total_flos"):
        assert ours.summary[key_of(name)] == pytest.approx(theirs.summary[name])
    assert "train/lr_1" not in ours.curves


def test_the_users_name_wins_and_the_trainers_stays_inside_the_folder():
    suite = [callbacks.TensorBoardCallback("a", "mine"), callbacks.TensorBoardCallback("b")]
    trainer_of(suite, run_name="../lr=0.1").train()
    assert [folder.name for folder in run_folders("a")] == ["mine"]
    assert [folder.name[:6] for folder in run_folders("b")] == ["lr=0.1"]


@pytest.mark.parametrize("fits_steps", [0, 2])
def test_a_trainer_that_looks_for_its_batch_size_writes_one_run(fits_steps):
    class RunsOutOfMemory(transformers.Trainer):
        def compute_loss(self, model, inputs, *args, **kwargs):
            is_too_large = model.training and self._train_batch_size > 4
            if is_too_large and self.state.global_step >= fits_steps:
                raise RuntimeError("CUDA out of memory.")
            return super().compute_loss(model, inputs, *args, **kwargs)

    suite = [*callbacks.standard(mode="offline"), memory := Memory()]
    too_large = 8 if is_older("accelerate", "1.8") else 8 - fits_steps  # An older one halves it.
    options = {"auto_find_batch_size": True, "per_device_train_batch_size": too_large}
    trainer = trainer_of(suite, RunsOutOfMemory, **options)
    trainer.train()
    stored = callbacks.read_run("runs")
    assert (stored.status, stored.config["per_device_train_batch_size"]) == ("finished", 4)
    losses = [
        (r["step"], pytest.approx(r["loss"], rel=1e-6, abs=ROUNDING))
        for r in trainer.state.log_history
        if "loss" in r
    ]
    assert read_scalars(stored.path)["train/loss"] == losses
    assert ([run.exit_code for run in wandb_runs()], memory.error) == ([0], None)


def test_the_best_model_that_is_loaded_at_the_end_is_evaluated_at_its_own_step():
    options = {"load_best_model_at_end": True, "save_strategy": "steps", "save_steps": 2}
    trainer = trainer_of([memory := Memory()], **options)
    trainer.train()
    during = memory.curves["eval/loss"]
    trainer.evaluate()
    trainer.predict(trainer.eval_dataset)
    assert trainer.state.best_model_checkpoint.endswith("-2")
    assert memory.curves["eval/loss"] == during
    assert memory.curves["eval/loss_restored"] == memory.curves["test/loss"] == during[:1]
