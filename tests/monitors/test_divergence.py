"""Planted faults, each traced to its step, its layer and its batch."""

import copy
import io
import math
import re
import threading
from collections import OrderedDict
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.checkpoint import checkpoint

import callbacks
from callbacks.monitors.divergence import judge
from tests.support.datatables import table_curves
from tests.support.hosts import HOSTS
from tests.support.loops import Memory
from tests.support.ranks import run_ranks
from tests.support.regression import batches, new_net


class Root(nn.Module):
    """Its gradient at zero is not finite."""

    def forward(self, x):
        return x.abs().sqrt()


class Checkpointed(nn.Sequential):
    reentrant = False

    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=self.reentrant)


def network(middle=None):
    torch.manual_seed(0)
    layers = {"first": nn.Linear(3, 8, bias=False), "middle": middle or nn.ReLU()}
    return nn.Sequential(OrderedDict(**layers, last=nn.Linear(8, 1)))


def data(count, bad=None, value=math.nan):
    """`bad` is the number of the batch whose second example is all `value`."""
    inputs = torch.randn(count, 4, 3, generator=torch.Generator().manual_seed(1))
    targets = inputs.sum(2, keepdim=True)
    if bad is not None:
        inputs[bad, 1] = value
    return list(zip(inputs, targets, strict=True))


def train(
    net, loader, *suite, accumulate=1, scaler=None, half=False, clip=False, fused=False, **options
):
    monitor, optimizer = (
        callbacks.DivergenceMonitor(**options),
        torch.optim.SGD(net.parameters(), 0.01, fused=fused),
    )
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    train.monitor, suite = monitor, [*suite, callbacks.DatatableCallback(name="run"), monitor]
    with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
        for index, (inputs, targets) in enumerate(loader):
            with torch.autocast("cpu", torch.float16, half):
                loss = mse_loss(net(inputs).float(), targets)
            scaler.scale(loss).backward()
            if updated := (index + 1) % accumulate == 0:
                if clip:
                    nn.utils.clip_grad_norm_(net.parameters(), 1, error_if_nonfinite=True)
                scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
            hooks.on_train_batch_end(index, {"loss": loss}, updated=updated)
    return monitor.findings


def saved(finding):
    return torch.load(finding.batch_path, weights_only=True)


def assert_traced(findings, kind, step, layer, inputs):
    (finding,) = findings
    assert (finding.kind, finding.step, finding.layer, finding.rank) == (kind, step, layer, 0)
    torch.testing.assert_close(saved(finding)[0], inputs, equal_nan=True)


@pytest.mark.parametrize("stop_on", [(), "non_finite"])
def test_one_nan_is_one_notice_beside_alerts(stop_on, warned):
    told = []
    alerts = callbacks.Alerts(notify=told.append, stop_on=stop_on)
    (finding,) = train(network(), data(12, bad=6), alerts)
    keys = [item.key for item in callbacks.read_run("runs").items()]
    assert keys == ["alerts/divergence"]
    for (notice,) in (warned(), told):
        assert finding.cause + (" Training stops.\n" if stop_on else "\n") in notice


@pytest.mark.parametrize(("accumulate", "step"), [(1, 7), (4, 2)])
def test_one_bad_example_reaches_the_alert_and_both_reports(accumulate, step, warned):
    loader, others = data(12, bad=6), [callbacks.Alerts(), callbacks.FailureReport()]
    (finding,) = findings = train(network(), loader, *others, accumulate=accumulate)
    assert_traced(findings, "loss", step, "first", loader[6][0])
    assert finding.batch_path == Path(f"runs/run/artifacts/batch-step{step}.pt").absolute()
    assert "The batch itself holds NaN or inf, first at batch[0][1, 0]." in finding.cause
    assert [one.step for one in finding.history] == list(range(1, step + 1))
    assert finding.history[0].loss == pytest.approx(table_curves()["train/loss"][0][1])
    assert (finding.history[0].lr, finding.history[0].grad_norm > 0) == (0.01, True)
    assert sum(finding.cause in message for message in warned()) == 1
    assert str(finding) in Path("runs/run/artifacts/failure.txt").read_text()
    assert f"alerts/divergence at step {step}" in callbacks.report("runs").html


@pytest.mark.parametrize("kind", ["loss", "gradient"])
def test_the_failure_report_waits_for_the_values_of_the_bad_step(kind, monkeypatch, warned):
    observe, report = callbacks.FailureReport.observe_own_rows, callbacks.FailureReport()

    def one_step_at_a_time(self, rows):
        train.monitor.settle()
        for step in np.unique(rows.steps):
            observe(self, rows.where((rows.steps == step).repeat(np.diff(rows.starts))))

    monkeypatch.setattr(callbacks.FailureReport, "observe_own_rows", one_step_at_a_time)
    net, loader = (network(), data(8, 6)) if kind == "loss" else (network(Root()), data(8, 6, 0))
    train(net, loader, report)
    text = Path("runs/run/artifacts/failure.txt").read_text()
    assert "at step 7" in text.splitlines()[0] and re.search("step 7: .*train/loss=", text)
    assert text.startswith("train/loss is nan") == (kind == "loss")
    assert len(warned()) == 2


def test_an_overflow_in_half_precision(warned):
    loader = data(6, bad=3, value=1e4)
    net = network(nn.Linear(8, 8))
    with torch.no_grad():
        net.middle.weight.mul_(300), net.last.weight.mul_(0.01)
    net.requires_grad_(False).middle.bias.requires_grad_()
    scaler = torch.amp.GradScaler("cpu", 1.0)
    assert_traced(train(net, loader, half=True, scaler=scaler), "loss", 4, "middle", loader[3][0])
    assert len(warned()) == 1


@pytest.mark.parametrize("way", ["plain", "accumulated", "checkpointed", "reentrant", "last step"])
def test_a_nan_that_is_born_in_the_backward_pass(way, warned):
    middle, layer = Root(), "middle"
    if way in ("checkpointed", "reentrant"):
        middle, layer = Checkpointed(nn.Tanh(), Root()), "middle.1"
        middle.reentrant = way == "reentrant"
    loader, accumulate = data(5 if way == "last step" else 9, 4, 0), 1 + 2 * (way == "accumulated")
    findings = train(network(middle), loader, callbacks.FailureReport(), accumulate=accumulate)
    assert_traced(findings, "gradient", 2 if accumulate > 1 else 5, layer, loader[4][0])
    assert str(findings[0]) in Path("runs/run/artifacts/failure.txt").read_text()
    assert len(warned()) == 2


def test_a_module_that_is_called_by_keyword_is_blamed_and_not_its_parent(warned):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.root = Root()

        def forward(self, x):
            return self.root(x=x.tanh())

    loader = data(5, 4, 0)
    assert_traced(train(network(Block()), loader), "gradient", 5, "middle.root", loader[4][0])
    assert len(warned()) == 1


def test_a_bad_target_in_a_model_that_returns_its_loss_blames_no_layer(warned):
    loader, monitor = batches([4] * 3), callbacks.DivergenceMonitor()
    loader[1][1][2] = math.nan
    HOSTS["transformers"]().fit(new_net(), [monitor], loader)
    (finding,) = monitor.findings
    assert (finding.step, finding.layer, len(warned())) == (2, None, 1)
    assert "or in its targets" in finding.cause and "batch['labels'][2" in finding.cause


def test_a_fit_that_raises_at_the_bad_step(warned):
    loader = data(9, 4, 0)
    with pytest.raises(RuntimeError, match="non-finite"):
        train(network(Root()), loader, callbacks.FailureReport(), clip=True)
    assert_traced(train.monitor.findings, "gradient", 5, "middle", loader[4][0])
    report = Path("runs/run/artifacts/failure.txt").read_text()
    assert "backward pass of 'middle'" in report and "Traceback" in report
    assert warned()


@pytest.mark.parametrize(("accumulate", "steps"), [(1, [3, 7]), (2, [2, 4])])
def test_a_nan_that_spares_the_gradients_does_not_hide_the_real_one(accumulate, steps, warned):
    net, loader, monitor = network(), data(10, bad=6), callbacks.DivergenceMonitor()
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    with callbacks.CallbackList([monitor], model=net, optimizer=optimizer) as hooks:
        for index, (inputs, _) in enumerate(loader):
            labels = torch.full((4,), -100 if index in (2, 4) else 0)
            (loss := cross_entropy(net(inputs), labels)).backward()
            if updated := (index + 1) % accumulate == 0:
                optimizer.step(), optimizer.zero_grad()
            hooks.on_train_batch_end(index, {"loss": loss}, updated=updated)
    harmless, real = monitor.findings
    assert (harmless.step, harmless.layer, len(warned())) == (steps[0], None, 2)
    assert_traced([real], "loss", steps[1], "first", loader[6][0])
    assert [one.step for one in real.history] == list(range(1, real.step + 1))


def test_a_spike(warned):
    loader = data(40, bad=30, value=100)
    findings = train(network(), loader[:31])
    assert_traced(findings, "spike", 31, "first", loader[30][0])
    assert (len(warned()), train(network(), loader[:31], spike_deviations=None)) == (1, [])


@pytest.mark.parametrize(("max_mib", "has_batch"), [(1, True), (3 * 48 / 2**20, False)])
def test_a_late_verdict_is_of_the_bad_step_and_memory_has_a_cap(
    max_mib, has_batch, monkeypatch, warned
):
    add, go_on = judge.Judge.add, threading.Event()
    monkeypatch.setattr(judge.Judge, "add", lambda *given: go_on.wait(60) and add(*given))
    loader, buffer = data(20, bad=6), torch.zeros(4, 3)

    def in_one_buffer():
        yield from ((buffer.copy_(inputs), targets) for inputs, targets in loader)
        go_on.set()

    findings = train(network(), in_one_buffer(), max_mib=max_mib)
    if has_batch:
        assert_traced(findings, "loss", 7, "first", loader[6][0])
    assert ["raise max_mib" in message for message in warned()] == [not has_batch]


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_that_the_scaler_skips_is_no_finding(fused):
    scaler = torch.amp.GradScaler("cpu", 2.0**24)
    assert train(network(), data(20), half=True, scaler=scaler, fused=fused) == []
    assert scaler.get_scale() < 2**20


def test_a_masks_minus_inf_is_neither_a_finding_nor_to_blame(warned):
    class Mask(nn.Module):
        def forward(self, x):
            return x.masked_fill(torch.arange(8) == 0, -math.inf)

    net = network(nn.Sequential(Mask(), nn.Softmax(1)))
    assert train(net, data(5), callbacks.Alerts(), every=1) == []
    net.last.bias.data.fill_(math.nan)
    assert ([one.layer for one in train(net, data(5))], len(warned())) == (["last"], 1)


def test_a_healthy_run_of_5000_steps_gives_no_finding_and_the_same_weights():
    from sklearn.datasets import load_digits

    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    pixels, monitor = pixels.float() / 16, callbacks.DivergenceMonitor(every=100)

    def weights_after(steps, suite):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Dropout(0.05), nn.Linear(32, 10))
        optimizer = torch.optim.SGD(net.parameters(), 0.2)
        with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
            for step in range(steps):
                chosen = torch.randint(len(labels), (16,))
                (loss := cross_entropy(net(pixels[chosen]), labels[chosen])).backward()
                optimizer.step(), optimizer.zero_grad()
                hooks.on_train_batch_end(step, {"loss": loss})
                if step == 200:
                    kept = copy.deepcopy(net)
                    torch.save(net, io.BytesIO())
        assert not net[0]._forward_hooks
        return kept[0].weight

    assert torch.equal(weights_after(5000, monitor), weights_after(201, []))
    assert monitor.findings == []


def test_each_layers_scale_and_dead_units_are_logged():
    net = network()
    net.first.weight.data[:2] = 0
    loader = [(torch.cat([torch.eye(3), -torch.eye(3)]), torch.zeros(6, 1))] * 2
    scale = net.first(loader[0][0]).square().mean().sqrt().item()
    train(net, loader, every=1)
    curves = table_curves()
    assert curves["dead_units/middle"] == [(1, 0.25), (2, 0.25)]
    assert curves["activation_scale/first"][0] == (1, pytest.approx(scale))


@pytest.mark.parametrize(
    "name", ["model", "lightning", "transformers", "accelerate", "keras", "paddle"]
)
def test_a_bad_example_is_traced_in_each_host(name, warned):
    loader, monitor = batches([4] * 6), callbacks.DivergenceMonitor()
    loader[3][0][1] = math.nan
    HOSTS[name]().fit(
        new_net(), [monitor, Memory()], loader, batches([2], 1), accumulate=1 + (name != "keras")
    )
    (finding,) = monitor.findings
    batch = saved(finding)
    inputs = batch["x"] if isinstance(batch, dict) else batch[0]
    torch.testing.assert_close(inputs, loader[3][0], equal_nan=True)
    assert (finding.step, finding.layer is None) == (4 if name == "keras" else 2, name == "paddle")
    assert len(warned()) == 1 + (name == "paddle")


def test_the_history_has_the_rate_that_a_step_used_and_the_norm_before_clipping(warned):
    loader, monitor = batches([4] * 4), callbacks.DivergenceMonitor()
    loader[3][0][1] = math.nan
    options = {"lr_scheduler_type": "linear", "max_grad_norm": 1e-3, "num_train_epochs": 1}
    suite = [monitor, callbacks.DatatableCallback(name="run")]
    HOSTS["transformers"]().trainer(new_net(), suite, loader, **options).train()
    history, curves = monitor.findings[0].history, table_curves()
    for name in ("lr", "grad_norm"):
        logged = [value for _, value in curves[f"train/{name}"]]
        assert [getattr(one, name) for one in history] == pytest.approx(logged, nan_ok=True)
    assert len(warned()) == 1


@pytest.mark.parametrize("way", ["by hand", "filtered", "mixed", "lightning"])
def test_a_pipeline_gives_the_examples_indices(way, warned):
    examples = [(inputs[1], targets[1]) for inputs, targets in data(40, bad=27)]
    options = {"batch_size": 4, "num_epochs": 1, "num_workers": 0, "seed": 3}
    pipeline, bad = callbacks.data.Pipeline(examples, **options), 27
    if way == "filtered":
        import grain

        class Positive(grain.transforms.Filter):
            def filter(self, example):
                return not example[0][0] < 0

        pipeline = callbacks.data.Pipeline(examples, transforms=[Positive()], **options)
    if way == "mixed":
        members = [callbacks.data.Pipeline(part) for part in (examples[:20], examples[20:])]
        pipeline, bad = callbacks.data.Mix(members, **options), (1, 7)
    if way == "lightning":

        class Module(lightning.LightningModule):
            def training_step(self, batch):
                return mse_loss(self.net(batch[0]), batch[1])

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.01)

        (module := Module()).net, monitor = network(), callbacks.DivergenceMonitor()
        lightning.Trainer(callbacks=[monitor], max_epochs=1, accelerator="cpu").fit(
            module, pipeline
        )
        (finding,) = monitor.findings
    else:
        (finding,) = train(network(), pipeline)
    inputs, targets = saved(finding)
    assert inputs[finding.indices.index(bad)].isnan().all() and targets.shape == (4, 1)
    assert len(warned()) == 1


@pytest.mark.parametrize("way", ["module", "function"])
def test_compiled_code_has_no_graph_break_and_a_warning_says_what_is_hidden(way, warned):
    torch._dynamo.reset()
    graphs, net, loader = [], network(), data(5, bad=3)
    options = {"backend": lambda graph, _: graphs.append(graph) or graph, "fullgraph": True}
    if way == "module":
        net = torch.compile(net, **options)
    else:
        net.forward = torch.compile(net.forward, **options)
    (finding,) = train(net, loader)
    assert (len(graphs), finding.step) == (1, 4)
    torch.testing.assert_close(saved(finding)[0], loader[3][0], equal_nan=True)
    assert sum("cannot see inside compiled code" in message for message in warned()) == 1


def test_under_ddp_the_finding_is_on_the_rank_with_the_bad_example():
    outputs = run_ranks(
        """
        net = torch.nn.Sequential(torch.nn.Linear(3, 1))
        net, monitor = torch.nn.parallel.DistributedDataParallel(net), callbacks.DivergenceMonitor()
        optimizer, told = torch.optim.SGD(net.parameters(), 0.1), []
        suite = [tables, monitor, callbacks.Alerts(notify=told.append)]
        with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
            for step in range(1, 6):
                loss = net(torch.ones(2, 3) / ((RANK, step) != (1, 3))).square().mean()
                loss.backward(), optimizer.step(), optimizer.zero_grad()
                hooks.on_train_batch_end(step, {"loss": loss})
        print([(f.step, f.rank, f.layer, f.batch_path.exists()) for f in monitor.findings])
        print("told:", any("step 3 on rank 1. The first module" in text for text in told))
        """
    )
    assert outputs[0].endswith("[]\ntold: True\n") and "another rank's finding" in outputs[0]
    assert outputs[1].endswith("[(3, 1, '0', True)]\ntold: False\n")
