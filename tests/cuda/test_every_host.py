"""Each host that uses torch, with every monitor and typed value. The fixtures check the rest."""

import pytest
import torch

import callbacks
from tests.support.gpu import counting_syncs, forked_worker_lives, ours
from tests.support.gpu_hosts import GPU_HOSTS
from tests.support.hosts import HOSTS
from tests.support.loops import Memory
from tests.support.media import Datatables, assert_content, one_of_each
from tests.support.regression import assert_same_curves, batches, expected_curves, new_net

TRAIN, EVALUATION = batches([4] * 6), batches([5, 2], seed=1)
WAITING = (callbacks.CheckpointSaver, callbacks.Profiler)  # For a checkpoint, and for a trace.


def monitors(gpu, has_gradients=True):
    weights = torch.ones(2, device=gpu)
    flops = None if has_gradients else 10  # Otherwise it counts them, on a copy of the model.
    return [
        callbacks.StepCounter(2, flops_per_sample=flops, peak_flops=1e5),
        *(kind(2) for kind in (callbacks.TimeBudget, callbacks.Goodput, callbacks.WeightSummary)),
        *(kind() for kind in (callbacks.SystemMonitor, callbacks.Alerts)),
        *(kind() for kind in (callbacks.FailureReport, callbacks.RunInfo)),
        callbacks.SummarySaver(lambda: {"x": weights[0]}, 2),
        callbacks.EpisodeSummarySaver(lambda: {"x": weights[0]}, 2),
        callbacks.FeatureImportance(lambda: ("ab", weights, weights), 2),
        *[callbacks.DivergenceMonitor(2), callbacks.GradientMonitor(2)] * has_gradients,
    ]


class LogsAndForks(callbacks.Callback):
    """The worker begins while the values are on their way."""

    def __init__(self, gpu):
        self.values = one_of_each(lambda data: torch.tensor(data, device=gpu))
        self.has_lived = None

    def on_update(self):
        if self.loop.step == 3:
            self.loop.log({kind: value for kind, (value, _) in self.values.items()})
            self.has_lived = forked_worker_lives()


def test_no_host_or_monitor_is_left_out(gpu):
    assert HOSTS.keys() - GPU_HOSTS.keys() == {"paddle"}
    exported = (getattr(callbacks, name) for name in callbacks.__all__)
    kinds = {k for k in exported if isinstance(k, type) and issubclass(k, callbacks.Monitor)}
    assert kinds <= {*map(type, monitors(gpu)), *WAITING, callbacks.Monitor}


@pytest.mark.parametrize("name", GPU_HOSTS)
def test_a_fit_has_true_curves_no_sync_of_ours_and_workers_that_live(name, gpu):
    host = GPU_HOSTS[name]()
    data = [[tuple(t.to(gpu) for t in batch) for batch in part] for part in (TRAIN, EVALUATION)]

    def syncs_with(*suite):
        net = new_net().to(gpu)
        with counting_syncs() as syncs:
            host.fit(net, list(suite), *data)
        return syncs

    memory, forks = Memory(), LogsAndForks(gpu)
    syncs = syncs_with(memory, Datatables.make(), *monitors(gpu, host.has_gradients), forks)
    assert forks.has_lived and forked_worker_lives()
    for kind, (_, content) in forks.values.items():
        assert_content(getattr(Datatables(), kind)(f"train/{kind}"), content)
    expected = expected_curves(TRAIN, EVALUATION, 1, 1, host)
    assert_same_curves({key: memory.curves[key] for key in expected}, expected, host)
    assert memory.curves["throughput/total_samples"][-1] == (6, 24)
    assert memory.curves["throughput/mfu"][-1][1] > 0
    assert memory.curves["weight_norm/all"][-1][1] > 0

    # Also those that the host makes because of us.
    added = {**(syncs - syncs_with()), **ours(syncs)}
    assert sum(added.values()) <= host.reads_at_the_start, added


def test_stable_baselines(gpu):
    from stable_baselines3 import PPO

    def syncs_with(suite):
        model = PPO("MlpPolicy", "CartPole-v1", 0.01, 8, 8, n_epochs=1, seed=0, device=gpu)
        with counting_syncs() as syncs:
            model.learn(24, callback=suite)
        return syncs

    syncs = syncs_with([memory := Memory(), *monitors(gpu, has_gradients=False)])
    assert not syncs - syncs_with(None) and forked_worker_lives()
    assert len(memory.curves["train/value_loss"]) == 3


def test_the_monitors_that_wait(gpu):
    data = [tuple(tensor.to(gpu) for tensor in batch) for batch in TRAIN]
    saver, net = callbacks.CheckpointSaver("saved", save_steps=3), new_net().to(gpu)
    suite = [
        memory := Memory(),
        saver,
        callbacks.Profiler(100, show_dataflow=False),
        forks := LogsAndForks(gpu),
    ]
    HOSTS["hand-written"]().fit(net, suite, data)
    saved = torch.load("saved/model.ckpt-6", weights_only=False)
    assert saved["model"]["weight"].tolist() == net.weight.tolist()
    assert forks.has_lived and "profile/top_operators" in {item.key for item in memory.items}


def test_tokens_are_counted_from_a_mask_with_no_sync(gpu):
    ids = torch.ones(2, 8, dtype=torch.long, device=gpu)
    mask = (torch.arange(8, device=gpu) < 3).expand(2, 8)
    counter = callbacks.StepCounter(2, flops_per_token=10, peak_flops=1e5)
    suite, net = [memory := Memory(), counter], new_net().to(gpu)
    with callbacks.CallbackList(suite, model=net) as hooks, counting_syncs() as syncs:
        for index in range(4):
            batch = {"input_ids": ids, "attention_mask": mask}
            hooks.on_train_batch_begin(index, {"batch": batch})
            hooks.on_train_batch_end(index)
    assert not syncs and memory.curves["throughput/total_tokens"][-1] == (4, 24)
    assert memory.curves["throughput/mfu"][-1][1] > 0
