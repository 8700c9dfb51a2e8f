import os
import re

import pytest
import torch

import callbacks
from tests.support.datatables import table_curves
from tests.support.ranks import run_ranks
from tests.support.regression import assert_same_curves
from tests.support.versions import needs

TRAINING = """
def train(suite, net, steps, before_step=lambda hooks: None, state=None):
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    hooks = callbacks.CallbackList(suite, model=net, optimizer=optimizer)
    if state:
        hooks.load_state_dict(state)
    with hooks:
        while hooks.loop.step < steps and not hooks.loop.stop_requested:
            hooks.on_train_batch_begin(0)
            before_step(hooks)
            inputs = (torch.arange(24.0).reshape(8, 3) + hooks.loop.step).sin()[RANK::WORLD]
            loss = net(inputs).square().mean()
            loss.backward()
            hooks.on_gradients()
            optimizer.step()
            optimizer.zero_grad()
            hooks.on_train_batch_end(0, {"loss": loss, "batch_size": len(inputs)})
    print("stopped at", hooks.loop.step)

torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Linear(5, 1))
"""


def stops(outputs):
    return [re.findall(r"stopped at (\d+)", output) for output in outputs]


def test_a_stop_and_a_timed_checkpoint_are_agreed_by_all_ranks():
    outputs = run_ranks(
        f"""{TRAINING}
net = torch.nn.parallel.DistributedDataParallel(net)

def stop_on(*ranks):
    return lambda hooks: hooks.loop.step == 4 and RANK in ranks and hooks.loop.request_stop()

class Together:
    def after_save(self, step):
        dist.all_gather_object(steps := [None] * WORLD, step)
        assert steps == [step] * WORLD
        return len(os.listdir("saved")) > 4 and RANK == 0

train([tables], net, 10**6, stop_on(0, 1, 2))
train([tables], net, 10**6, stop_on(2))
train([callbacks.CheckpointSaver("saved", save_secs=0.05, listeners=[Together()])], net, 10**6)
""",
        3,
    )
    (everyone, one, timed), *others = stops(outputs)
    assert others == [[everyone, one, timed]] * 2
    assert (everyone, one in ("5", "6")) == ("5", True)
    assert f"model.ckpt-{timed}" in os.listdir("saved")


def test_throughput_is_the_whole_jobs_and_the_straggler_is_named():
    run_ranks(
        f"""{TRAINING}
net = torch.nn.parallel.DistributedDataParallel(net)
train([tables, callbacks.StepCounter(3)], net, 6, lambda hooks: time.sleep(0.3 * (RANK == 1)))
"""
    )
    curves = table_curves()
    assert curves["throughput/total_samples"] == [(step, 8 * step) for step in range(1, 7)]
    assert curves["ranks/slowest"][-1] == (6, 1)
    assert curves["ranks/slowest_step_time"][-1][1] >= 0.3
    samples, steps = (curves[k][-1][1] for k in ("throughput/samples_per_sec", "global_step/sec"))
    assert samples == pytest.approx(8 * steps)


@needs("torch", "2.6", "fully_shard")
def test_sharded_parameters_give_the_figures_of_one_process():
    source = f"""{TRAINING}
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

if WORLD > 1:  # Two replicas, each of two shards.
    fully_shard(net, mesh=init_device_mesh("cpu", (2, 2), mesh_dim_names=("copy", "shard")))
suite = [callbacks.GradientMonitor(1), callbacks.WeightSummary(2, bins=4)]
if WORLD > 1:  # Copies must not add their sums to those of the first.
    suite += [callbacks.GradientMonitor(2), callbacks.WeightSummary(2, bins=4)]
suite += [callbacks.CheckpointSaver(f"saved-{{WORLD}}", save_steps=9)]
train([*suite, callbacks.DatatableCallback(f"runs-{{WORLD}}")], net, 4)
"""
    for world_size in (1, 4):
        assert "LoggingWarning" not in str(run_ranks(source, world_size))
    assert_same_curves(table_curves("runs-4"), table_curves("runs-1"))
    assert {"grad/norm", "grad/update_ratio", "weight_norm/all"} <= table_curves("runs-4").keys()
    one, four = (
        [item.value.counts.tolist() for item in callbacks.read_run(f"runs-{n}").items()]
        for n in (1, 4)
    )
    assert one == four != []
    torch.testing.assert_close(*(torch.load(f"saved-{n}/model.ckpt-4")["model"] for n in (1, 4)))


def test_a_run_is_resumed_with_another_number_of_ranks():
    source = f"""{TRAINING}
state = torch.load("saved/model.ckpt-3") if WORLD == 1 else {{}}
if state:
    net.load_state_dict(state["model"])
net = torch.nn.parallel.DistributedDataParallel(net)
suite = [tables, callbacks.StepCounter(), callbacks.CheckpointSaver("saved", save_steps=3)]
dies = lambda hooks: WORLD > 1 and hooks.loop.step == 4 and os._exit(0)
train(suite, net, 6, dies, state.get("callbacks"))
"""
    run_ranks(source, 2)
    run_ranks(source, 1)
    curves = table_curves()
    assert curves["throughput/total_samples"] == [(step, 8 * step) for step in range(1, 7)]
    assert [step for step, _ in curves["train/loss"]] == [*range(1, 7)]
