"""Our lists of each host's hooks, held against the host's base class."""

import importlib

import pytest

import callbacks
from callbacks.hooks.binding import binding_of
from tests.support.hosts import HOSTS
from tests.support.loops import Memory
from tests.support.regression import batches, new_net

BASES = {
    "lightning": ("lightning.adapter", "lightning.pytorch", "Callback"),
    "pytorch_lightning": ("lightning.adapter", "pytorch_lightning", "Callback"),
    "keras": ("keras.adapter", "keras.callbacks", "Callback"),
    "paddle": ("paddle.adapter", "paddle.callbacks", "Callback"),
    "transformers": ("transformers.adapter", "transformers", "TrainerCallback"),
}
# A function in the host's own module, from which a later version could call a new hook.
CALLERS = {
    "lightning": "lightning.pytorch.trainer.call",
    "keras": "keras.src.callbacks.callback_list",
    "paddle": "paddle.hapi.callbacks",
    "transformers": "transformers.trainer_callback",
}


def hooks_of(kind):
    return {name for name in dir(kind) if name.startswith(("on_", "set_", "setup", "teardown"))}


@pytest.mark.parametrize("host", BASES)
def test_each_hook_of_the_host_is_handled_or_ignored_on_purpose(host):
    module, package, base = BASES[host]
    adapter = getattr(
        importlib.import_module(f"callbacks.hosts.{module}"), f"{module.split('.')[0].title()}Host"
    )
    theirs = hooks_of(getattr(importlib.import_module(package), base))
    assert sorted([*hooks_of(adapter), *adapter.ignores]) == sorted(theirs)


@pytest.mark.parametrize("host", CALLERS)
def test_a_hook_that_we_do_not_know_is_harmless(host):
    memory, results = Memory(), []
    call = eval(
        "lambda self, callback, *args: callback.on_novelty(*args)", {"__name__": CALLERS[host]}
    )

    class Novelty(callbacks.Callback):
        def on_update(self):
            adapter = binding_of(self).attached[0].host
            first = getattr(adapter, "trainer", None)
            results.append(call(getattr(adapter, "dispatcher", None), self, first, None, None))

    HOSTS[host]().fit(new_net(), [Novelty(), memory], batches([2, 2]))
    assert (results, len(memory.curves["train/loss"])) == ([None, None], 2)
