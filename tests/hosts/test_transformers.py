import functools

import pytest
import torch
import transformers

import callbacks
from callbacks.testing import FakeClock
from tests.differential.transformers import LOGS_THE_NEXT_RATE, ROUNDING
from tests.support.loops import Memory
from tests.support.other_hosts import Transformers
from tests.support.regression import assert_same_curves, batches, expected_curves, new_net
from tests.support.tensorboard_files import read_scalars
from tests.support.versions import trainer_resumes

TRAIN, EVALUATION = batches([4, 4, 2, 4, 3]), batches([5, 2], seed=1)


def reported(trainer, name):
    rows = trainer.state.log_history
    close = {"rel": 1e-6, "abs": ROUNDING if name == "loss" else 0}
    points = [(row["step"], pytest.approx(row[name], **close)) for row in rows if name in row]
    if name == "learning_rate" and LOGS_THE_NEXT_RATE:
        return [(1, trainer.args.learning_rate), *((step + 1, v) for step, v in points[:-1])]
    return points


def language_model(suite, kind=transformers.Trainer, extras=None, **options):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1, n_positions=8)
    texts = torch.randint(9, (14, 8))
    # Texts of unequal length, so that the Trainer weighs the micro-batches by their tokens.
    data = [
        {"input_ids": t, "labels": t.masked_fill(torch.arange(8) > 2 + i % 5, -100)}
        for i, t in enumerate(texts)
    ]
    arguments = transformers.TrainingArguments(
        "trainer",
        per_device_train_batch_size=2,
        gradient_accumulation_steps=3,
        num_train_epochs=2,
        save_strategy="no",
        use_cpu=True,
        report_to=[],
        **options,
    )
    model = transformers.GPT2LMHeadModel(config)
    return kind(model, arguments, train_dataset=data, callbacks=suite, **extras or {})


class OwnLoss(transformers.Trainer):
    def compute_loss(self, *args, **kwargs):
        return super().compute_loss(*args, **kwargs) * 3 + 1


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"kind": OwnLoss},
        {"label_smoothing_factor": 0.2},
        {"extras": {"compute_loss_func": lambda outputs, *_, **__: outputs.logits.square().sum()}},
    ],
)
def test_every_step_is_what_the_trainer_reports_with_logging_steps_1(variant):
    reference = language_model([], logging_steps=1, **variant)
    reference.train()
    memory = Memory()
    language_model([memory], logging_steps=4, hub_token="secret", **variant).train()
    assert len(memory.curves["train/loss"]) == reference.state.global_step >= 4
    for ours, theirs in {"loss": "loss", "grad_norm": "grad_norm", "lr": "learning_rate"}.items():
        assert memory.curves[f"train/{ours}"] == reported(reference, theirs)
    assert memory.curves.keys() - {*Transformers.extra_keys} == {"train/loss", "train/lr"}
    assert (memory.config["num_train_epochs"], memory.config["model/n_embd"]) == (2, 8)
    assert "secret" not in str(memory.config)


def test_an_update_has_the_loss_of_all_its_batches_wherever_an_epoch_ends():
    """transformers 4.46 carries an epoch's last batches over, and later versions do not."""

    def trained(*suite, **options):
        options |= {"max_steps": 5, "gradient_accumulation_steps": 3}
        (trainer := Transformers().trainer(new_net(), suite, TRAIN, **options)).train()
        return trainer

    trained(memory := Memory(), logging_steps=2)
    assert memory.curves["train/loss"] == reported(trained(logging_steps=1), "loss")
    assert len(memory.curves["train/loss"]) == 5


def test_a_loop_that_hides_its_loss_gives_the_trainers_own_logs(warned):
    class Hides(transformers.Trainer):
        @property
        def training_step(self):  # A property comes before a wrapper on the instance.
            return functools.partial(transformers.Trainer.training_step, self)

    trainer = language_model([memory := Memory()], kind=Hides, logging_steps=2)
    trainer.train()
    assert memory.curves["train/loss"] == reported(trainer, "loss") != []
    assert ["logging_steps=1" in message for message in warned()] == [True]


def test_clipped_gradients_are_never_shown_as_true_ones(warned):
    class Monitor(callbacks.Callback):
        def on_gradients(self):
            raise AssertionError

    language_model([Monitor()]).train()
    (message,) = warned()
    assert "Monitor.on_gradients is never called in transformers" in message
    assert "max_grad_norm=0" in message


def test_each_evaluation_set_has_its_keys_and_the_epoch_ends_after_the_last():
    memory, sets, order = Memory(), {"a": EVALUATION, "b_c": EVALUATION[:1]}, []

    class Order(callbacks.Callback):
        def on_eval_begin(self, logs=None):
            order.append(logs.get("name"))

        def on_epoch_end(self, epoch, logs=None):
            order.append(epoch)

    options = {"num_train_epochs": 1, "eval_strategy": "epoch"}
    trainer = Transformers().trainer(new_net(), [memory, Order()], TRAIN, sets, **options)
    trainer.train()
    trainer.predict(trainer.eval_dataset["a"])
    for name in sets:
        assert memory.curves[f"eval/{name}/loss"] == reported(trainer, f"eval_{name}_loss") != []
    assert memory.curves["test/loss"] == memory.curves["eval/a/loss"]
    assert memory.curves["test/mae"] == memory.curves["eval/a/mae"]
    assert (order, len({run.id for run in memory.runs})) == (["a", "b_c", 0, None], 1)


def test_what_the_user_gives_to_trainer_log_is_written():
    class Logs(transformers.Trainer):
        def log(self, logs, *args):
            super().log({**logs, "reward": 7}, *args)

    language_model([memory := Memory()], kind=Logs, logging_steps=3, max_steps=6).train()
    assert memory.curves["train/reward"] == [(3, 7), (6, 7)]


@trainer_resumes
def test_the_trainers_checkpoint_carries_the_run():
    class Dies(callbacks.Callback):
        def on_update(self):
            if self.loop.step == 9:
                raise ZeroDivisionError

    def trainer(*others):
        options = {"num_train_epochs": 2, "save_strategy": "steps", "save_steps": 7}
        suite = [callbacks.TensorBoardCallback(), *others]
        return Transformers().trainer(new_net(), suite, TRAIN, **options)

    with pytest.raises(ZeroDivisionError):
        trainer(Dies()).train()
    trainer().train(resume_from_checkpoint=True)
    expected = expected_curves(TRAIN, None, 2, 1, Transformers)
    assert_same_curves(read_scalars(), expected, Transformers)


def test_the_trainers_own_saves_count_as_saving():
    class SlowSaves(transformers.Trainer):
        def save_model(self, *args, **kwargs):
            clock.advance(9)
            super().save_model(*args, **kwargs)

    suite, options = [memory := Memory(), callbacks.TimeBudget()], {"save_strategy": "epoch"}
    with FakeClock() as clock:
        Transformers().trainer(new_net(), suite, TRAIN, kind=SlowSaves, **options).train()
    assert memory.curves["time/saving"] == [(15, 1)]
