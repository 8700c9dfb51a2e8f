"""What counts as a scalar, and that its snapshot is true."""

import decimal
import fractions
import gc
import math
import threading
import weakref

import numpy as np
import pytest
import torch
import torchmetrics
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

import callbacks
from tests.support.loops import Memory, fit_with_logs, fit_with_losses
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import wandb_run

HALVES = {
    "bf16": torch.tensor(0.5, dtype=torch.bfloat16),
    "fp16": torch.tensor(0.5, dtype=torch.float16),
    "fp64": torch.tensor(0.5, dtype=torch.float64),
    "fp8": torch.tensor(0.5).to(torch.float8_e4m3fn),
    "graph": torch.ones((), requires_grad=True) / 2,
    "parameter": torch.nn.Parameter(torch.tensor(0.5)),
    "shape_1": torch.tensor([0.5]),
    "shape_1_1": torch.tensor([[0.5]]),
    "numpy_scalar": np.float32(0.5),
    "numpy_0d": np.array(0.5),
    "list": [0.5],
    "fraction": fractions.Fraction(1, 2),
}
ONES = {
    "bool": True,
    "bool_tensor": torch.tensor(True),
    "numpy_bool": np.True_,
    "uint8": np.uint8(1),
}


def files():
    return [callbacks.TensorBoardCallback(), callbacks.WandbCallback(mode="offline")]


def test_every_kind_of_scalar_is_written_as_its_number_and_none_is_skipped():
    fit_with_logs([{**HALVES, **ONES, "none": None}] * 2, files())
    expected = {f"train/{name}": [(1, 0.5), (2, 0.5)] for name in HALVES}
    expected |= {f"train/{name}": [(1, 1), (2, 1)] for name in ONES}
    assert read_scalars() == wandb_run().curves == expected


@pytest.mark.parametrize("wrap", [int, np.int64, torch.tensor])
def test_integers_stay_exact_in_wandb(wrap):
    with callbacks.CallbackList(callbacks.WandbCallback(mode="offline")) as hooks:
        for updated in (False, True):
            callbacks.log({"tokens": wrap(2**60 + 1)}, reduce="sum")
            logs = {"n": wrap(2**24 + 1), "loss": torch.tensor(0.5)} if updated else {}
            hooks.on_train_batch_end(0, logs, updated=updated)
    assert wandb_run().curves["train/n"] == [(1, 2**24 + 1)]
    assert wandb_run().curves["train/tokens"] == [(1, 2**61 + 2)]
    assert wandb_run().summary["max/train/tokens"] == 2**61 + 2


def test_nan_and_inf_are_written_as_they_are():
    fit_with_losses([math.nan, torch.tensor(math.inf), -math.inf], files())
    for curves in (read_scalars(), wandb_run().curves):
        assert str(curves["train/loss"]) == "[(1, nan), (2, inf), (3, -inf)]"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (torch.zeros(2), "Histogram"),
        (np.zeros((2, 2)), "Histogram"),
        ([1, 2], "Histogram"),
        (torch.zeros(0), "shape (0,)"),
        ("fine", "log_config"),
        (1j, "not a real number"),
        (torch.tensor(1j), ".abs()"),
        (torch.zeros((), device="meta"), "meta tensor"),
        (torch.zeros(1).to_sparse(), "dense"),
        (torchmetrics.MeanMetric(), "on_epoch_end"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_bad_value_warns_once_and_the_others_are_written(value, words, warned):
    memory = Memory()
    fit_with_logs([{"bad": value, "loss": torch.tensor(1.0)}] * 3, memory)
    assert memory.curves == {"train/loss": [(1, 1), (2, 1), (3, 1)]}
    (message,) = warned()
    assert "'bad' was not logged" in message
    assert words in message


def test_a_decimal_is_a_number():
    memory = Memory()
    fit_with_losses([decimal.Decimal("0.5")], memory)
    assert memory.curves == {"train/loss": [(1, 0.5)]}


@pytest.mark.parametrize("size", ["four", -1, math.nan, torch.zeros(2)])
def test_a_bad_batch_size_warns_and_the_values_are_written(size, warned):
    memory = Memory()
    fit_with_logs([{"loss": 1.0, "batch_size": size}] * 2, memory)
    assert memory.curves == {"train/loss": [(1, 1), (2, 1)]}
    assert ["batch_size" in message for message in warned()] == [True]


def test_logs_that_are_no_dict_warn(warned):
    fit_with_logs([torch.tensor(1.0)] * 2, Memory())
    assert ["Pass a dict" in message for message in warned()] == [True]


def test_a_tensor_that_the_loop_overwrites_keeps_each_steps_value():
    memory, total, weight = Memory(), torch.zeros(()), torch.zeros(())
    with callbacks.CallbackList(memory) as hooks:
        for index in range(600):
            callbacks.log({"early": total.add_(1)}, weight=weight.fill_(1))
            callbacks.log({"early": total.add_(4)}, weight=weight.fill_(3))
            hooks.on_train_batch_end(index, {"late": total.add_(5)})
    assert memory.curves["train/early"] == [(n + 1, 10 * n + 4) for n in range(600)]
    assert memory.curves["train/late"] == [(n + 1, 10 * n + 10) for n in range(600)]


def test_no_autograd_graph_is_kept_alive():
    with callbacks.CallbackList(Memory(every=1000)) as hooks:
        for index in range(3):
            saved = torch.ones(5)
            alive = weakref.ref(saved)
            loss = (torch.ones(5, requires_grad=True) * saved).sum()
            callbacks.log({"inner": loss}, weight=loss)
            hooks.on_train_batch_end(index, {"loss": loss})
            del saved, loss
            gc.collect()
            assert alive() is None


@pytest.mark.parametrize(
    ("read_at_once", "expected"), [((), ["stack"] * 2), (("cpu",), ["item"] * 20)]
)
def test_a_devices_scalars_take_one_operation_for_each_dtype_and_the_cpus_are_read(
    read_at_once, expected, monkeypatch
):
    monkeypatch.setattr("callbacks._utils.tensors.devices.READ_AT_ONCE", read_at_once)
    operations = []

    class Operations(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ != "__get__":  # A tensor's dtype or shape.
                operations.append(func.__name__)
            return func(*args, **(kwargs or {}))

    logs = {f"m{n}": torch.tensor(n if n % 2 else n / 2) for n in range(20)}
    with callbacks.CallbackList(Memory()) as hooks:
        hooks.on_train_batch_end(0, logs)
        with Operations():
            hooks.on_train_batch_end(1, logs)
    assert operations == expected


@pytest.mark.parametrize(
    "context", [torch.inference_mode, lambda: torch.autocast("cpu", torch.bfloat16)]
)
def test_autocast_and_inference_mode_change_no_value(context):
    memory = Memory()
    with context():
        logs = {"a": torch.tensor(1.001), "b": torch.tensor(1.001, dtype=torch.float16)}
        fit_with_logs([logs] * 300, memory)
    assert memory.curves == {
        f"train/{name}": [(step, value.item()) for step in range(1, 301)]
        for name, value in logs.items()
    }


def test_sums_are_taken_in_float64():
    memory = Memory(every=1000)
    with callbacks.CallbackList(memory) as hooks:
        for index in range(1000):
            callbacks.log({"sum": torch.ones((), dtype=torch.bfloat16)}, reduce="sum")
            hooks.on_train_batch_end(index)
    assert memory.curves == {"train/sum": [(1000, 1000)]}


def test_no_value_is_lost_when_several_threads_log():
    def count():
        for _ in range(2000):
            callbacks.log({"count": 1}, reduce="sum")

    memory, threads = Memory(), [threading.Thread(target=count) for _ in range(3)]
    with callbacks.CallbackList(memory) as hooks:
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            hooks.on_train_batch_end(0)
        hooks.on_train_batch_end(0)
    assert sum(value for _, value in memory.curves["train/count"]) == 6000


KINDS = [
    int,
    float,
    np.int64,
    torch.tensor,
    lambda n: torch.tensor(n, dtype=torch.float64),
    lambda n: torch.tensor([n]),
    lambda n: [n],
]
scalar = st.tuples(st.integers(2**24, 2**25), st.sampled_from(KINDS))


@given(st.lists(st.dictionaries(st.sampled_from("abc"), scalar), max_size=12))
def test_names_and_kinds_may_change_from_step_to_step(steps):
    memory, expected = Memory(), {}
    fit_with_logs([{name: kind(n) for name, (n, kind) in logs.items()} for logs in steps], memory)
    for step, logs in enumerate(steps, 1):
        for name, (number, _) in logs.items():
            expected.setdefault(f"train/{name}", []).append((step, number))
    assert memory.curves == expected
