import pytest

import callbacks
from tests.support.hosts import HOSTS
from tests.support.loops import Memory, eventually, fit_with_losses
from tests.support.regression import batches, new_net


@pytest.mark.parametrize("host", ["hand-written", "lightning", "keras"])
def test_a_misspelt_hook_names_the_real_one(host, warned):
    class Mine(callbacks.Callback):
        def on_trian_batch_end(self, step, logs=None):
            raise AssertionError

        def on_step_end(self):
            raise AssertionError

        def on_gpu(self):
            return False

        def on_test_end(self, *args, **kwargs):
            pass

    HOSTS[host]().fit(new_net(), [Mine(), Memory()], batches([2]))
    meant = {said.split()[0]: said.split()[-1] for said in warned()}
    assert meant.pop("Mine.on_test_end", None) == (
        "on_eval_end?" if host == "hand-written" else None
    )
    assert meant == {
        "Mine.on_trian_batch_end": "on_train_batch_end?",
        "Mine.on_step_end": "on_update?",
    }


@pytest.mark.parametrize(
    ("make", "meant"),
    [
        (lambda: callbacks.Alerts(spike="train/los"), "train/loss"),
        (lambda: callbacks.WandbCallback(mode="offline", x_axis="train/los"), "train/loss"),
        (lambda: Memory(include=["los", "test/*"]), "train/loss"),
        (lambda: Memory(include="trian/*"), "train/*"),
    ],
)
def test_a_misspelt_key_names_the_real_one(make, meant, warned):
    fit_with_losses([1, 2], [make(), Memory()])
    assert [message.rpartition("Did you mean ")[2] for message in warned()] == [f"{meant!r}?"]


def test_keys_that_are_right_or_may_come_later_give_no_warning(warned):
    suite = [callbacks.Alerts(spike="loss"), Memory(include=["loss", "test/*", "eval/loss"])]
    fit_with_losses([1, 2], [*suite, callbacks.WandbCallback(mode="offline", x_axis="epoch")])
    assert warned() == []


def test_a_long_fit_hears_of_it_after_its_second_epoch(warned):
    with callbacks.CallbackList(Memory(include="train/los")) as hooks:
        for epoch in range(2):
            hooks.on_train_batch_end(0, {"loss": 1})
            hooks.on_epoch_end(epoch)
        eventually(warned)
