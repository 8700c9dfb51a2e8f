import math

import lightning
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from torch.utils._python_dispatch import TorchDispatchMode

import callbacks
from callbacks.monitors.parameters import squares_of
from tests.support.hosts import QUIET
from tests.support.loops import Memory, fit_with_losses


def one_update(net, monitor, grads):
    optimizer, memory = torch.optim.SGD(net.parameters(), 0.5), Memory(exclude="train/*")
    with callbacks.CallbackList([monitor, memory], model=net, optimizer=optimizer) as hooks:
        for parameter, grad in zip(net.parameters(), grads, strict=True):
            parameter.grad = grad
        hooks.on_gradients()
        optimizer.step()
        hooks.on_train_batch_end(0)
    return {key: value for key, ((_, value),) in memory.curves.items()}, memory.items


def two_layers(dtype=torch.float32):
    net = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)).to(dtype)
    for parameter in net.parameters():
        torch.nn.init.constant_(parameter, 2)
    return net


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_norms_and_the_update_ratio(dtype):
    net = two_layers(dtype)
    grads = [torch.full_like(p, g) for p, g in zip(net.parameters(), (3, 4, 12, 0), strict=True)]
    values, _ = one_update(net, callbacks.GradientMonitor(1), grads)
    norms = {"grad/norm": 13, "grad_norm/0": 5, "grad_norm/1": 12}
    assert values == pytest.approx({**norms, "grad/non_finite": 0, "grad/update_ratio": 6.5 / 4})


@pytest.mark.parametrize("gradient", [0, 3])
def test_weights_that_start_at_zero_have_a_finite_ratio(gradient):
    net = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(net.weight)
    values, _ = one_update(net, callbacks.GradientMonitor(1), [torch.full((1, 1), 1.0 * gradient)])
    assert values["grad/update_ratio"] == bool(gradient)


def test_non_finite_values_are_counted_in_dense_and_sparse_gradients():
    net = torch.nn.ModuleList([torch.nn.Embedding(9, 2), torch.nn.Linear(2, 1)])
    sparse = torch.sparse_coo_tensor([[3]], [[math.inf, 1.0]], (9, 2))
    monitor = callbacks.GradientMonitor(1, per_layer=False, update_ratio=False)
    values, _ = one_update(net, monitor, [sparse, torch.tensor([[math.nan, -math.inf]]), None])
    assert (values.keys(), values["grad/non_finite"]) == ({"grad/norm", "grad/non_finite"}, 3)


def test_the_number_of_operations_does_not_grow_with_the_tensors():
    def operations(layers):
        class Count(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                # Values on the CPU are read one by one. tests/cuda holds that none on a GPU is.
                if not (func.is_view or func is torch.ops.aten._local_scalar_dense.default):
                    found.append(func)
                return func(*args, **(kwargs or {}))

        found, net = [], torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(layers)))
        net(torch.ones(2)).sum().backward()
        suite = [callbacks.GradientMonitor(1), Memory()]
        with callbacks.CallbackList(suite, model=net) as hooks, Count():
            hooks.on_gradients()
            hooks.on_train_batch_end(0)
        return found

    assert operations(80) == operations(2) != []


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaled_and_clipped_gradient_is_logged_as_it_truly_is(fused):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch, batch_idx):
            return 2 * self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1, fused=fused)

    memory = Memory()
    lightning.Trainer(
        callbacks=[callbacks.GradientMonitor(1), memory],
        plugins=MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=1024)),
        gradient_clip_val=None if fused else 1,
        max_epochs=1,
        **QUIET,
    ).fit(Module(), [torch.ones(1)])
    assert memory.curves["grad/norm"] == [(1, 2)]


def test_a_loop_that_shows_no_gradients_gets_one_warning(warned):
    fit_with_losses(range(9), [callbacks.GradientMonitor(2), Memory()], model=two_layers())
    assert ["Call your CallbackList's on_gradients()" in message for message in warned()] == [True]


def test_the_weight_summary_covers_the_trainable_parameters():
    net = two_layers()
    net[1].requires_grad_(False)
    values, items = one_update(net, callbacks.WeightSummary(1), [None] * 4)
    names = {"weight_norm/0.weight": 2, "weight_norm/0.bias": 2}
    assert values == pytest.approx({**names, "weight_norm/all": 8**0.5})
    assert [(item.key, item.value.counts.sum()) for item in items] == [
        *[("weights/0.weight", 1), ("weights/0.bias", 1)]
    ]


def test_a_model_partly_on_the_cpu_is_summed_on_its_device():
    assert squares_of([torch.ones(2), torch.ones(2, device="meta")], None).is_meta
