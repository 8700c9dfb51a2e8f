"""What other devices than CUDA and the CPU need. Each is a stand-in, made from its docs."""

import threading
from types import SimpleNamespace

import pynvml
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.profiler import ProfilerActivity, profile

import callbacks
from callbacks._utils.tensors import devices
from callbacks.data import Pipeline
from callbacks.metrics.recording import blocks
from callbacks.values import arrays
from tests.support.loops import HookLog, Memory, evaluate, fit_with_losses


def one_update(net, *suite):
    optimizer = torch.optim.SGD(net.parameters(), 0.5)
    with callbacks.CallbackList([memory := Memory(), *suite], model=net) as hooks:
        hooks.on_gradients()
        optimizer.step()
        hooks.on_train_batch_end(0, {"loss": next(net.parameters()).detach().sum()})
        evaluate(hooks, [{"loss": torch.ones((), device="cpu")}])
    return {key: curve[0][1] for key, curve in memory.curves.items()}


def with_gradients(net):
    for parameter in net.parameters():
        torch.nn.init.constant_(parameter, 2)
        parameter.grad = torch.ones_like(parameter)
    return net


def monitors():
    return callbacks.GradientMonitor(1), callbacks.WeightSummary(1), HookLog()


def test_another_default_device_gets_none_of_our_tensors():
    net, examples = with_gradients(torch.nn.Linear(3, 1)), torch.arange(4.0).expand(2**15, 4).T
    with torch.device("meta"):
        assert one_update(net, *monitors())["grad_norm/weight"] == pytest.approx(3**0.5)
        for workers in (0, 1):
            options = {"batch_size": 4, "shuffle": False, "num_epochs": 1, "num_workers": workers}
            (batch,) = Pipeline(list(examples), **options)
            assert batch[:, 0].tolist() == [0, 1, 2, 3]


def test_a_device_with_no_float64(monkeypatch):
    class RefusesFloat64(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            assert getattr(result, "dtype", None) != torch.float64, function
            return result

    for has_fp64, expected in ((True, torch.float64), (False, torch.float32)):
        properties = SimpleNamespace(has_fp64=has_fp64)
        monkeypatch.setattr(torch.xpu, "get_device_properties", lambda _, p=properties: p)
        assert devices.widest_float(torch.device("xpu")) == expected
    monkeypatch.setattr(devices, "_WITH_FLOAT64", ())
    with RefusesFloat64():
        found = one_update(with_gradients(torch.nn.Linear(3, 1)), *monitors())
    assert (found["grad/norm"], found["eval/loss"]) == (2, 1)


def test_a_device_for_one_thread_is_read_by_the_training_thread(monkeypatch):
    """The meta device stands for MPS. A copy to the CPU gives ones."""
    reading_threads, handed_on = set(), []

    def copied(tensor, *_, **__):
        reading_threads.add(threading.current_thread())
        return torch.ones(tensor.shape)

    monkeypatch.setattr(devices, "ONE_THREAD_ONLY", ("meta",))
    monkeypatch.setattr(torch.Tensor, "is_meta", False)
    for name in ("cpu", "to"):
        original = getattr(torch.Tensor, name)
        monkeypatch.setattr(
            torch.Tensor,
            name,
            lambda t, *a, f=original, **k: copied(t) if t.device.type == "meta" else f(t, *a, **k),
        )
    gather = blocks.joined
    monkeypatch.setattr(blocks, "joined", lambda s, b: handed_on.extend(s) or gather(s, b))
    fit_with_losses([torch.empty((), device="meta")] * 2, memory := Memory())
    assert arrays.Snapshot(torch.empty(2, device="meta")).wait().tolist() == [1, 1]
    assert memory.curves["train/loss"] == [(1, 1), (2, 1)]
    assert reading_threads == {threading.current_thread()}
    assert {tensor.device.type for tensor in handed_on} == {"cpu"}


def test_the_gradient_monitor_takes_a_small_share_of_the_gradients_memory():
    net = torch.nn.ParameterList(torch.empty(2**25, dtype=torch.bfloat16) for _ in range(2))
    with_gradients(net)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as traced:
        found = one_update(net, callbacks.GradientMonitor(1))
    events = (e for e in traced.profiler.kineto_results.events() if e.name() == "[memory]")
    peak = held = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    assert 2**20 < peak < 48 * 2**20
    assert found["grad/norm"] == pytest.approx(2**13, rel=1e-3)
    assert found["grad/update_ratio"] == pytest.approx(0.25, rel=1e-3)


def test_parameters_that_zero_3_has_emptied_are_left_out(warned):
    net = with_gradients(torch.nn.Linear(3, 1, bias=False))
    net.weight.ds_id, net.weight.data, net.weight.grad = 0, torch.empty(0), None
    assert one_update(net, *monitors()).keys() == {"train/loss", "eval/loss"}
    assert ["ZeRO 3" in message for message in warned()] == [True, True]


def test_a_gpu_that_nvml_refuses_costs_no_other_and_the_peak_is_there(monkeypatch):
    def refuse(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)

    fakes = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": lambda number: refuse() if number == 1 else number,
        "nvmlDeviceGetUtilizationRates": refuse,
        "nvmlDeviceGetMemoryInfo": refuse,
        "nvmlDeviceGetPowerUsage": lambda gpu: 1000 * gpu,
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(pynvml, name, fake)
    allocator = SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 2,
        max_memory_allocated=lambda n: n * 2**31,
    )
    loaded = "callbacks.monitors.system_monitor.loaded"
    monkeypatch.setattr(loaded, lambda name: SimpleNamespace(cuda=allocator))
    fit_with_losses([1], [memory := Memory(), callbacks.SystemMonitor()])
    assert {k: v for k, ((_, v),) in memory.curves.items() if k.count("/") == 2} == {
        "system/gpu0/watts": 0,
        "system/gpu2/watts": 2,
        "system/cuda1/peak_memory_gib": 2,
    }
