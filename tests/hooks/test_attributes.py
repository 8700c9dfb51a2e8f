"""A callback's attributes are its user's."""

import copy
import dataclasses
import pickle

import pytest
import torch

import callbacks
from tests.support.hosts import HOSTS
from tests.support.loops import Memory, fit_with_losses
from tests.support.regression import batches, new_net

NAMES = ("_driver", "_watcher", "_outlet", "_only_logs", "_fit", "_hooks", "works_when", "fit")


@dataclasses.dataclass
class Counts(callbacks.Callback):
    updates: torch.Tensor

    def on_update(self):
        self.updates += 1


@pytest.mark.parametrize("host", HOSTS)
def test_dataclass_callbacks_with_a_tensor_field_run(host):
    suite = [Counts(torch.zeros(2)), Counts(torch.zeros(2))]
    saver = callbacks.CheckpointSaver("saved", save_steps=9)
    HOSTS[host]().fit(new_net(), [*suite, Memory(), saver], batches([2, 2]))
    assert [one.updates.tolist() for one in suite] == [[2, 2], [2, 2]]


@pytest.mark.parametrize("host", ["hand-written", "lightning", "keras"])
@pytest.mark.parametrize("base", [callbacks.Callback, Memory])
def test_any_attribute_name_is_the_users(host, base):
    class Mine(base):
        def __init__(self):
            super().__init__()
            for name in (*NAMES, "loop"):
                setattr(self, name, "mine")

        def on_update(self):
            seen.append({getattr(self, name) for name in (*NAMES, "loop")})

    seen, memory = [], Memory()
    HOSTS[host]().fit(new_net(), [Mine(), memory], batches([2, 2]))
    assert (seen, len(memory.curves["train/loss"])) == ([{"mine"}] * 2, 2)


def test_a_name_that_only_looks_like_a_hook_is_not_there():
    class Asks(callbacks.Callback):
        def on_update(self):
            answers.append(getattr(self, "on_gpu", False))

    answers = [getattr(Asks(), "on_gpu", False)]
    HOSTS["lightning"]().fit(new_net(), [Asks()], batches([2]))
    assert answers == [False, False]


class OwnState(callbacks.Callback):
    def __getstate__(self):
        return dict(vars(self))


def test_a_callback_with_its_own_getstate_can_be_copied_in_a_fit():
    with callbacks.CallbackList([Memory(), mine := OwnState()]) as hooks:
        hooks.on_train_batch_end(0)
        copies = [copy.deepcopy(mine), pickle.loads(pickle.dumps(mine))]
    assert [fit_with_losses([1, 2], one).loop.step for one in copies] == [2, 2]


def test_a_hosts_hook_in_a_later_base_class_is_still_called_and_the_class_can_be_listed():
    class Theirs:
        def on_after_backward(self, trainer, module):
            calls.append(trainer.global_step)

    calls, mine = [], type("Mine", (callbacks.Callback, Theirs), {})()
    HOSTS["lightning"]().fit(new_net(), [Memory(), mine], batches([2, 2]))
    assert calls == [0, 1]
    assert all(hasattr(callbacks.Callback, n) for n in dir(callbacks.Callback))
