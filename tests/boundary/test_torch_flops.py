"""Without torch's dispatch modes, nothing is counted, and training goes on."""

import contextlib

import pytest
import torch

import callbacks
from callbacks.monitors.flops.private import DISPATCH_MODE
from tests.support.declarations import DeclaredName, check_fallback, names_of
from tests.support.gpt import cpu_named
from tests.support.loops import Memory


class Hidden:
    """torch itself needs the names, so they are hidden only from the declaration."""

    def __init__(self, owner, name):
        self.owner, self.name = owner, name

    def __getattr__(self, name):
        if name == self.name:
            raise AttributeError(name, name=name)
        return Hidden(getattr(self.owner, name), self.name)


@pytest.mark.skipif(not hasattr(torch.compiler, "set_stance"), reason="counting needs torch 2.6")
@pytest.mark.parametrize("name", names_of(DISPATCH_MODE))
def test_a_missing_name_is_one_warning_and_no_mfu(name, warned, monkeypatch):
    def program(folder):
        if folder == "without":
            read = DISPATCH_MODE.read
            hiding = type("Hiding", (), {"read": lambda owner: read(Hidden(owner, name))})
            monkeypatch.setattr("callbacks.monitors.flops.counting.DISPATCH_MODE", hiding)
        net, suite = torch.nn.Linear(2, 2), [memory := Memory(), callbacks.StepCounter()]
        with cpu_named(), callbacks.CallbackList(suite, model=net) as hooks:
            net(torch.ones(1, 2))
            hooks.on_train_batch_end(0, {"loss": 1})
        return {key: [(1, 1)] for key in memory.curves}

    declared = DeclaredName(DISPATCH_MODE, name)
    expected, found = check_fallback(declared, program, warned, contextlib.nullcontext())
    assert expected.keys() - found.keys() == {"throughput/mfu"}
