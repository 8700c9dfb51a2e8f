"""The fast path on a GPU."""

import contextlib

import lightning
import pytest
import torch

import callbacks
from tests.support.gpu import IS_SIMULATED, keep_busy, no_sync, skip_if_simulated
from tests.support.loops import HookLog, Memory, evaluate, eventually
from tests.support.media import Datatables, assert_content, one_of_each

STEPS = 300 if IS_SIMULATED else 1000  # More than a block of calls.
RAMP = [(step, step) for step in range(1, STEPS + 1)]


def test_overwritten_tensors_of_any_dtype_are_logged_with_no_sync():
    memory = Memory()
    total, count = torch.zeros((), device="cuda"), torch.zeros((), dtype=torch.long, device="cuda")
    with callbacks.CallbackList([memory, HookLog()]) as hooks, no_sync():
        for index in range(STEPS):
            keep_busy()
            logs = {"loss": total.add_(1), "count": count.add_(1), "host": torch.tensor(index + 1)}
            hooks.on_train_batch_end(index, {**logs, "half": total.bfloat16(), "batch_size": count})
        evaluate(hooks, [{"loss": total, "batch_size": count}])
    for name in ("loss", "count", "host"):
        assert memory.curves[f"train/{name}"] == RAMP
    assert memory.curves["train/half"][:256] == RAMP[:256]
    assert memory.curves["eval/loss"] == [(STEPS, STEPS)]


def test_a_value_that_moves_from_the_cpu_to_the_gpu_is_no_longer_read():
    memory, places = Memory(), ["cpu", "cpu", "cuda", "cpu", "cuda"]
    losses = [torch.full((), step + 1.0, device=place) for step, place in enumerate(places)]
    with callbacks.CallbackList(memory) as hooks, no_sync():
        for index, loss in enumerate(losses):
            hooks.on_train_batch_end(index, {"loss": loss})
    assert memory.curves["train/loss"] == RAMP[: len(places)]


@pytest.mark.parametrize("device", [0, 1])
def test_values_made_on_a_side_stream(device):
    if device >= torch.cuda.device_count():
        pytest.skip("needs two GPUs")
    memory, stream = Memory(), torch.cuda.Stream(device)
    with callbacks.CallbackList(memory) as hooks:
        for index in range(STEPS):
            with torch.cuda.stream(stream):
                keep_busy()
                callbacks.log({"side": torch.full((), index + 1.0, device=device)})
            hooks.on_train_batch_end(index)
    assert memory.curves["train/side"] == RAMP


def test_the_background_side_does_not_break_a_capture_and_replays_are_logged(warned):
    memory, total, graph = Memory(), torch.zeros((), device="cuda"), torch.cuda.CUDAGraph()
    with callbacks.CallbackList(memory) as hooks:
        hooks.on_train_batch_end(0, {"loss": total.add_(1)})
        with torch.cuda.graph(graph):
            callbacks.log({"captured": total.add_(1)})
            eventually(lambda: memory.rows)
        for index in range(1, STEPS):
            graph.replay()
            hooks.on_train_batch_end(index, {"loss": total})
    assert memory.curves == {"train/loss": RAMP}
    assert ["being captured" in message for message in warned()] == [True]


def test_each_kind_of_typed_value_is_logged_from_the_gpu_with_no_sync():
    made = one_of_each(lambda data: torch.tensor(data, device="cuda"))
    with callbacks.CallbackList(Datatables.make()) as hooks, no_sync():
        keep_busy()
        hooks.on_train_batch_end(0, {kind: value for kind, (value, _) in made.items()})
    for kind, (_, expected) in made.items():
        assert_content(getattr(Datatables(), kind)(f"train/{kind}"), expected)


def test_device_memory_stays_flat():
    memory, loss, used = Memory(), torch.ones((), device="cuda"), []
    with callbacks.CallbackList(memory) as hooks:
        for _ in range(3):
            for index in range(5 * STEPS // 2):
                hooks.on_train_batch_end(index, {"loss": loss})
            eventually(lambda: len(memory.rows) == hooks.loop.step)
            used.append(torch.cuda.memory_allocated())
    assert used[2] - used[0] < 256 * 512


def test_model_fit_trains_on_the_gpu_in_mixed_precision():
    data = torch.utils.data.TensorDataset(torch.randn(64, 4), torch.randn(64, 1))
    model, memory, log = callbacks.Model(torch.nn.Linear(4, 1)), Memory(), HookLog()
    model.prepare(torch.optim.SGD(model.net.parameters(), 0.01), torch.nn.MSELoss())
    model.fit(data, batch_size=8, callbacks=[memory, log], precision="16-mixed")
    losses = [logs["loss"] for _, logs in log.arguments("batch_end")]
    assert all(loss.is_cuda for loss in losses)
    assert memory.curves["train/loss"] == [(n, loss.item()) for n, loss in enumerate(losses, 1)]


def test_an_unchanged_self_log_module_trains_with_no_sync():
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch, batch_idx):
            # The first batch's calls go through Lightning, which copies to the device.
            torch.cuda.set_sync_debug_mode("error" if 0 < batch_idx < STEPS - 1 else "default")
            keep_busy()
            self.log("shown", loss := batch + 0 * self.weight, prog_bar=True)
            self.log("both", loss, on_epoch=True, batch_size=1)
            self.log_dict({"half": loss.bfloat16(), "number": batch_idx + 1.0})
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    memory, batches = Memory(), torch.arange(1.0, STEPS + 1, device="cuda").unbind()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(devices=1, max_epochs=1, callbacks=[memory, *monitors()], **quiet)
    try:
        trainer.fit(Module(), iter(batches))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for name in ("loss", "shown", "both", "number"):
        assert memory.curves[f"train/{name}"] == RAMP
    assert memory.curves["train/both_epoch"] == [(STEPS, (STEPS + 1) / 2)]


def monitors():
    return [
        *(kind(2) for kind in (callbacks.StepCounter, callbacks.TimeBudget)),
        *(kind(2) for kind in (callbacks.GradientMonitor, callbacks.WeightSummary)),
        *(kind() for kind in (callbacks.SystemMonitor, callbacks.Alerts)),
        *(kind() for kind in (callbacks.FailureReport, callbacks.RunInfo)),
    ]


def train(suite, steps, forward=None):
    net, inputs = torch.nn.Linear(4, 1).cuda(), torch.ones(8, 4, device="cuda")
    optimizer, run = torch.optim.SGD(net.parameters(), 0.01), (forward or (lambda net: net))(net)
    run(inputs).sum().backward()  # Whatever waits only once, such as compiling.
    with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
        for index in range(steps):
            with no_sync() if forward is None else contextlib.nullcontext():
                hooks.on_train_batch_begin(index)
                keep_busy()
                optimizer.zero_grad()
                with torch.autocast("cuda", torch.bfloat16):
                    loss = run(inputs).float().mean()
                loss.backward()
                hooks.on_gradients()
                optimizer.step()
                hooks.on_train_batch_end(index, {"loss": loss, "batch_size": 8})


def test_no_monitor_adds_a_sync():
    weights = torch.ones(2, device="cuda")
    suite = [memory := Memory(), *monitors(), callbacks.SummarySaver(lambda: {"x": weights[0]}, 2)]
    train([*suite, callbacks.FeatureImportance(lambda: ("ab", weights, weights), 2)], 20)
    assert memory.curves["grad/norm"][-1] == (20, pytest.approx(5**0.5))
    assert memory.curves["feature_importance/gains_fraction/a"][-1] == (20, 0.5)
    assert memory.items[-1].value.counts.sum() == 1


def test_gradients_of_a_model_that_is_partly_on_the_cpu():
    net = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1).cuda())
    memory, monitor = Memory(), callbacks.GradientMonitor(1, update_ratio=False)
    with callbacks.CallbackList([memory, monitor], model=net) as hooks, no_sync():
        torch.cuda._sleep(500_000_000)
        for parameter in net.parameters():
            parameter.grad = torch.full_like(parameter, 3)
        hooks.on_gradients()
        hooks.on_train_batch_end(0)
    assert memory.curves["grad/norm"] == [(1, pytest.approx(6))]


def test_throughput_counts_the_devices_finished_work():
    memory, net = Memory(), torch.nn.Linear(1, 1).cuda()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with callbacks.CallbackList([memory, callbacks.StepCounter(10)], model=net) as hooks:
        start.record()
        for index in range(10):
            torch.cuda._sleep(50_000_000)
            if index == 9:
                end.record()
            hooks.on_train_batch_end(index)
    # The counter's events enclose these two.
    assert 0 < memory.curves["global_step/sec"][0][1] <= 10_000 / start.elapsed_time(end) * 1.001


def test_a_model_compiled_with_cuda_graphs_gives_each_steps_own_loss():
    skip_if_simulated("the compiler")
    train([memory := Memory()], 8, lambda net: torch.compile(net, mode="reduce-overhead"))
    losses = torch.tensor([loss for _, loss in memory.curves["train/loss"]])
    torch.testing.assert_close(losses.diff(), torch.full((7,), -0.05), atol=0.02, rtol=0)


def test_a_pinned_buffer_is_not_reused_while_the_device_is_far_behind():
    memory, total = Memory(), torch.zeros((), device="cuda")
    with callbacks.CallbackList(memory) as hooks:
        for index in range(STEPS):
            if index % 100 == 0:
                torch.cuda._sleep(500_000_000)
            hooks.on_train_batch_end(index, {"loss": total.add_(1)})
            torch.empty(256, pin_memory=True).fill_(-1)
    assert memory.curves["train/loss"] == RAMP
