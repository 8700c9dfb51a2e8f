import math
import os
from pathlib import Path

import pytest
import torch

import callbacks
from callbacks import CheckpointSaver
from callbacks.testing import FakeClock
from tests.support.hosts import HOSTS
from tests.support.loops import Memory, evaluate, fit_with_losses
from tests.support.regression import (
    LR,
    assert_same_curves,
    batches,
    expected_curves,
    loader,
    mae,
    new_net,
)
from tests.support.tensorboard_files import read_scalars
from tests.support.versions import needs, trainer_resumes
from tests.support.wandb_files import records, wandb_run

TRAIN = batches([4, 2, 3])


def saved(folder="saved"):
    return sorted(name for name in os.listdir(folder) if not name.endswith("index.json"))


def names(*steps):
    return sorted(f"model.ckpt-{step}" for step in steps)


def test_it_saves_at_the_start_on_its_timer_and_at_the_end_and_tells_its_listeners():
    class Listener:
        def __getattr__(self, name):
            return lambda *step: heard.append(
                (name, *step, len([*Path("saved").glob("*-?")]) if step else 0)
            )

    heard = []
    Path("saved").mkdir()
    saver = CheckpointSaver("saved", save_steps=3, listeners=[Listener()])
    fit_with_losses(range(4), saver, model=new_net())
    assert (saved(), saver.last_path.name) == (names(0, 3, 4), "model.ckpt-4")
    assert heard == [
        *[("begin", 0), ("before_save", 0, 0), ("after_save", 0, 1), ("before_save", 3, 1)],
        *[("after_save", 3, 2), ("before_save", 4, 2), ("after_save", 4, 3), ("end", 4, 3)],
    ]


def test_seconds_decide_and_a_listener_can_stop_training():
    class Stops:
        def after_save(self, step):
            return step > 3

    saver = CheckpointSaver("saved", save_secs=25, listeners=[Stops()])
    with FakeClock() as clock, callbacks.CallbackList(saver, model=new_net()) as hooks:
        while not hooks.loop.stop_requested:
            clock.advance(10)
            hooks.on_train_batch_end(0)
    assert saved() == names(0, 3, 6)


@pytest.mark.parametrize(("best", "step"), [("min", 4), ("max", 3)])
def test_only_a_finite_score_wins_and_only_its_own_files_go(best, step):
    Path("saved").mkdir()
    Path("saved/model.ckpt-2").write_text("mine")
    saver = CheckpointSaver("saved", save_steps=99, keep_best="val_loss", best=best, keep_last=2)
    with callbacks.CallbackList(saver, model=new_net()) as hooks:
        for score in (math.nan, -math.inf, 3, 1, math.inf, 2, 2):
            hooks.on_train_batch_end(0)
            evaluate(hooks, result={"loss": score})
    assert (saved(), saver.best_path.name) == (names(2, step, 6, 7), f"model.ckpt-{step}")
    assert Path("saved/model.ckpt-2").read_text() == "mine"


def test_another_fit_never_touches_an_earlier_ones_files_but_a_resumed_one_does():
    def fit(steps, checkpoint=None):
        saver = CheckpointSaver("saved", save_steps=1, keep_last=1)
        hooks = callbacks.CallbackList(saver, model=new_net())
        if checkpoint:
            hooks.load_state_dict(torch.load(checkpoint, weights_only=True)["callbacks"])
        with hooks:
            for _ in range(steps):
                hooks.on_train_batch_end(0)

    fit(2)
    fit(2)
    assert saved() == names(2, "2-v1")
    fit(1, "saved/model.ckpt-2")
    assert saved() == names("2-v1", 3)


def test_a_branch_from_a_finished_fit_leaves_its_files_alone():
    def fit(state=None, **options):
        hooks = callbacks.CallbackList(
            CheckpointSaver("saved", save_steps=1, **options), model=new_net()
        )
        if state:
            hooks.load_state_dict(state)
        with hooks:
            while hooks.loop.step < 3:
                hooks.on_train_batch_end(0)

    fit()
    fit(torch.load("saved/model.ckpt-1")["callbacks"], keep_last=1)
    assert saved() == names(0, 1, 2, 3, "3-v1")


def test_a_save_that_fails_leaves_no_half_and_training_goes_on(warned):
    class FailsOnce:
        def __reduce__(self):
            if faults:
                raise faults.pop()
            return dict, ()

        def state_dict(self):
            return self

    faults = [OSError("no space")]
    saver = CheckpointSaver("saved", save_steps=2, extra={"scheduler": FailsOnce()})
    fit_with_losses(range(2), saver, model=new_net())
    assert (saved(), ["no space" in message for message in warned()]) == (names(2), [True])
    assert torch.load("saved/model.ckpt-2", weights_only=False)["scheduler"] == {}


def test_each_checkpoint_can_go_to_wandb_though_it_is_soon_removed():
    saver = CheckpointSaver("saved", save_steps=1, keep_last=1, upload=True)
    fit_with_losses(range(2), [saver, callbacks.WandbCallback(mode="offline")], model=new_net())
    sent = [r.artifact for r in records(wandb_run().paths[0]) if r.HasField("artifact")]
    assert [a.manifest.contents[0].path for a in sent] == names(0, 1, 2)
    assert "weight" in torch.load(sent[0].manifest.contents[0].local_path)["model"]


def test_a_damaged_index_is_named():
    Path("saved").mkdir()
    Path("saved/model.ckpt.index.json").write_text("{")
    with pytest.raises(ValueError, match=r"index\.json is damaged"):
        fit_with_losses([1], CheckpointSaver("saved", save_steps=1), model=new_net())


def resume_hand_written(host, suite):
    checkpoint, net = torch.load("saved/model.ckpt-3", weights_only=True), new_net()
    net.load_state_dict(checkpoint["model"])
    optimizer = torch.optim.SGD(net.parameters(), 9)
    optimizer.load_state_dict(*checkpoint["optimizers"])
    hooks = callbacks.CallbackList(suite, model=net, optimizer=optimizer)
    hooks.load_state_dict(checkpoint["callbacks"])
    with hooks:
        host.train(hooks, net, optimizer, TRAIN, None, 1, 1, torch.Tensor.backward)


def resume_model(host, suite):
    model = callbacks.Model(net := new_net())
    model.prepare(torch.optim.SGD(net.parameters(), LR), torch.nn.functional.mse_loss, mae)
    options = {"ckpt_path": "saved/model.ckpt-3", "accelerator": "cpu"}
    model.fit(loader(TRAIN), epochs=2, callbacks=suite, **options)


def load_state(suite):
    state = torch.load("saved/model.ckpt-3.fit_callbacks.pt", weights_only=True)
    callbacks.CallbackList(suite).load_state_dict(state)


def resume_keras(host, suite):
    import keras

    load_state(suite)
    model = keras.saving.load_model("saved/model.ckpt-3.keras")
    model.fit(loader(TRAIN), epochs=2, initial_epoch=1, callbacks=suite, shuffle=False, verbose=0)


def resume_paddle(host, suite):
    load_state(suite)
    model = host.model(new_net())
    model.load("saved/model.ckpt-3.pdparams")
    model.fit(host.data(TRAIN), callbacks=suite, verbose=0)


def resume_transformers(host, suite):
    host.trainer(new_net(), suite, TRAIN, num_train_epochs=2).train("saved/model.ckpt-3")


@pytest.mark.parametrize(
    "name",
    [
        "hand-written",
        pytest.param("model", marks=needs("lightning", "2.5", "before it, a batch is repeated")),
        "keras",
        "paddle",
        pytest.param("transformers", marks=trainer_resumes),
    ],
)
def test_each_host_resumes_the_run_and_its_totals_from_its_own_format(name):
    class Dies(callbacks.Callback):
        def on_update(self):
            if self.loop.step == 5:
                raise ZeroDivisionError

    def suite():
        board = callbacks.TensorBoardCallback(include="train/*")
        return [board, memory, callbacks.StepCounter(), CheckpointSaver("saved", save_steps=3)]

    host, memory = HOSTS[name](), Memory()
    with pytest.raises(ZeroDivisionError):
        host.fit(new_net(), [*suite(), Dies()], TRAIN, epochs=2)
    memory = Memory()
    globals()[f"resume_{name.replace('-', '_')}"](host, suite())
    assert_same_curves(read_scalars(), expected_curves(TRAIN, None, 2, 1, host), host)
    assert memory.curves["throughput/total_samples"] == [(4, 13), (5, 15), (6, 18)]
    assert {name.partition(".ckpt-")[2][0] for name in saved()} == set("036")
    assert not any("-v" in name for name in saved())
