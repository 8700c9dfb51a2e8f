"""torch's own pipeline schedules, in torchtitan's habits, give the figures of the whole model."""

import pytest
import torch

from tests.support.datatables import table_curves
from tests.support.gpt import GPT, PEAKS, usual_flops
from tests.support.ranks import run_ranks
from tests.support.versions import needs

SCHEDULES = """
from torch import nn
from torch.distributed import pipelining
from callbacks.testing import FakeClock
from tests.support.gpt import GPT, cpu_named

ids = torch.arange(64).view(4, 16)

def loss_of(logits, targets):
    return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

def train(name, schedule, own):
    net, count = GPT().eval(), 2 * len(own)
    layers = [[net.embed, net.blocks[0]], [net.blocks[1], net.head]]
    if count == 4:
        nn.init.eye_((same := nn.Linear(64, 64, bias=False).requires_grad_(False)).weight)
        layers = [layers[0], [same, net.blocks[1]], [nn.Identity()], [net.head]]
    parts = [nn.Sequential(*layers[n]) for n in own]
    cpu = torch.device("cpu")
    stages = [pipelining.PipelineStage(part, n, count, cpu) for part, n in zip(parts, own)]
    schedule = schedule(stages if count == 4 else stages[0], 2, loss_fn=loss_of)
    suite = [callbacks.DatatableCallback(name), callbacks.StepCounter(1)]
    suite += [callbacks.GradientMonitor(1), callbacks.WeightSummary(1, bins=None)]
    hooks = callbacks.CallbackList(suite, model=parts, mesh={"pp": 2})
    with FakeClock() as clock, cpu_named(), hooks:
        for step in range(2):
            losses = []
            ending = {"target": ids, "losses": losses} if count - 1 in own else {}
            schedule.step(*[ids] * (0 in own), **ending)
            hooks.on_gradients()
            hooks.loop.model.zero_grad()
            clock.advance(1)
            loss = torch.stack(losses).mean() if losses else torch.tensor([-1.0])
            logs = {"loss": loss, "lm_loss": loss, "aux_loss": RANK + 1, "tokens": ids.numel()}
            hooks.on_train_batch_end(step, logs)
    return parts

train("straight", pipelining.Schedule1F1B, [RANK])
parts = train("v", pipelining.ScheduleZBVZeroBubble, [RANK, 3 - RANK])
try:
    saver = callbacks.CheckpointSaver("saved", save_steps=1)
    callbacks.CallbackList(saver, model=parts, mesh={"pp": 2}).on_train_begin()
except ValueError as error:
    print(error)
"""


def norm(module, of=lambda parameter: parameter.grad):
    values = torch.cat([of(parameter).flatten() for parameter in module.parameters()])
    return pytest.approx(values.norm().item(), rel=1e-4)


@needs("torch", "2.13", "pipeline stages that infer their shapes")
def test_a_straight_and_a_v_shaped_schedule():
    outputs = run_ranks(SCHEDULES)
    assert "LoggingWarning" not in "".join(outputs)
    assert all("would save only rank 0's stages" in output for output in outputs)
    (loss := (net := GPT().eval())(torch.arange(64).view(4, 16))).backward()
    straight, v = table_curves("straight"), table_curves("v")
    for curves, frozen_flops in ((straight, 0), (v, 4 * 64**3)):
        assert curves["train/loss"] == [(n, pytest.approx(loss.item())) for n in (1, 2)]
        assert curves["train/lm_loss"] == curves["train/loss"]
        assert curves["train/aux_loss"] == [(1, 1.5), (2, 1.5)]
        assert curves["throughput/total_tokens"] == [(1, 64), (2, 128)]
        assert curves["grad/norm"][-1] == (2, norm(net))
        mfu = (usual_flops(4, 16) + frozen_flops) / 2 / PEAKS["float32"]
        assert curves["throughput/mfu"] == [(2, pytest.approx(mfu, rel=0.02, abs=0))]
    # Only the names that both ranks have are told apart.
    assert straight["grad_norm/0"][-1] == (2, norm(net.embed))
    assert straight["weight_norm/all"][-1] == (2, norm(net, of=lambda parameter: parameter))
    assert v["grad_norm/stage0/0.1.up"][-1] == (2, norm(net.blocks[0].up))
    assert v["grad_norm/stage1/0.1.up"][-1] == (2, norm(net.blocks[1].up))
    assert "grad_norm/0.1.up" not in v
