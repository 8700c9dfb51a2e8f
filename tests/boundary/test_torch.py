"""Each private name of torch is taken away, and its fallback does the work."""

import contextlib
import functools
import multiprocessing
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.distributed.algorithms._checkpoint import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_sharded_data_parallel

import callbacks
from callbacks._utils.libraries import Private
from callbacks._utils.tensors import private
from callbacks._utils.tensors.uncompiled import uncompiled
from callbacks.data import Pipeline
from callbacks.metrics.ranks.layout import Layout
from callbacks.metrics.ranks.transport import open_transport
from tests.support.declarations import DeclaredName, check_fallback, names_of
from tests.support.hosts import HOSTS
from tests.support.loops import Memory, eventually, fit_with_losses
from tests.support.regression import batches, new_net

DECLARED = {
    name: DeclaredName(one, name)
    for one in vars(private).values()
    if isinstance(one, Private)
    for name in names_of(one)
}


def forget_what_was_verified():
    private._has_scaler_marks.cache_clear()
    private._is_compiler_elsewhere.cache_clear()


@pytest.fixture(autouse=True)
def verifies_anew():
    yield
    forget_what_was_verified()
    torch.compiler.reset()


def train(net, *monitors):
    HOSTS["hand-written"]().fit(net, [*monitors, memory := Memory()], batches([4] * 3))
    return memory


def norms(wrap=lambda layer: layer):
    net = nn.Sequential(wrap(new_net()))
    return train(net, callbacks.GradientMonitor(1), callbacks.WeightSummary(1, bins=None)).curves


def traces():
    memory = train(new_net(), callbacks.Profiler(save_steps=9))
    return memory.curves | {item.key: [(item.step, 1)] for item in memory.items}


@contextlib.contextmanager
def process_group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


def messages_between_ranks():
    with process_group():
        first = open_transport(0, Layout(2), True, 0)
        with mock.patch("callbacks.metrics.ranks.transport._counts", {}):  # As in another process.
            second = open_transport(1, Layout(2), True, 0)
        second.send(b"7")
        eventually(lambda: first.hurry() or first.inbox)
        second.close(), first.close()
    return {"received": [(0, int(first.inbox[0]))]}


def meshes():
    with process_group():
        whole = init_device_mesh("cpu", (1, 1), mesh_dim_names=("pp", "tp"))
        return {"ranks": [(0, private.root_mesh(whole["tp"]).size())]}


def large_batches():
    examples = [np.full(2**16, n, np.float32) for n in range(4)]
    before = set(multiprocessing.active_children())
    with_workers = Pipeline(examples, batch_size=2, shuffle=False, num_workers=1)
    sums = [(n, batch.sum().item()) for n, batch in zip(range(2), with_workers, strict=False)]
    with_workers.close()
    return {"sums": sums, "workers": [(0, len(set(multiprocessing.active_children()) - before))]}


def batches_beside_a_saver():
    saver = callbacks.CheckpointSaver("saved", save_steps=9)
    with callbacks.CallbackList([saver, memory := Memory()], model=new_net()) as hooks:
        for index, batch in enumerate(torch.utils.data.DataLoader(range(2), num_workers=1)):
            hooks.on_train_batch_end(index, {"loss": batch.sum()})
    return memory.curves


def compiled_wrapper():
    compiled = torch.compile(net := new_net(), backend="eager")
    assert private.uncompiled_module(compiled) is net and private.is_compiled(compiled)
    return norms(functools.partial(torch.compile, backend="eager"))


def sharded_wrapper():
    options = {"device_id": torch.device("cpu"), "use_orig_params": True}
    with process_group():
        return norms(functools.partial(FullyShardedDataParallel, **options))


def layer_statistics():
    return train(nn.Sequential(new_net()), callbacks.DivergenceMonitor(1)).curves


def steps_that_a_scaler_skips():
    net, scaler = new_net(), torch.amp.GradScaler("cpu", 2.0**18)
    optimizer = torch.optim.SGD(net.parameters(), 0.01, fused=True)
    suite = [memory := Memory(), monitor := callbacks.DivergenceMonitor()]
    with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
        for index, (inputs, targets) in enumerate(batches([4] * 8)):
            with torch.autocast("cpu", torch.float16):
                loss = nn.functional.mse_loss(net(inputs).float(), targets)
            scaler.scale(loss).backward()
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
            hooks.on_train_batch_end(index, {"loss": loss})
    assert scaler.get_scale() < 2**18 and not monitor.findings
    assert private.unscales_in_its_step(optimizer)
    assert not private.unscales_in_its_step(torch.optim.SGD(net.parameters()))
    return memory.curves


def logs(compile=lambda step: step):
    with callbacks.CallbackList(memory := Memory()) as hooks:
        log = uncompiled(callbacks.log.__wrapped__)  # It looks at torch in its first call.
        step = compile(lambda x: log({"doubled": x * 2}))
        for index in range(3):
            step(torch.tensor(1.0 * index))
            hooks.on_train_batch_end(index)
    assert memory.curves == {"train/doubled": [(1, 0), (2, 2), (3, 4)]}
    return memory.curves


def compiled_logs():
    return logs(functools.partial(torch.compile, backend=CompileCounter()))


@contextlib.contextmanager
def deleted(owner, name):
    """For a name that is defined in C, or that the program reaches only through us."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(owner, name)
        yield


@contextlib.contextmanager
def moved_compiler():
    """As if the package were elsewhere, with the public calls still reaching it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.compiler, "disable", torch._dynamo.disable)
        patch.setattr(torch, "_lazy_modules", set())
        for owner in (torch, torch._C):
            patch.delattr(owner, "_dynamo")
        patch.setitem(sys.modules, "torch._dynamo", None)
        yield


@contextlib.contextmanager
def renamed_with_its_constants(declared, module):
    """torch also keeps that name in constants."""
    new = f"{declared.name}_renamed"
    with declared.taken_away(), pytest.MonkeyPatch.context() as patch:
        for name, value in list(vars(module).items()):
            if type(value) is str and value.rstrip(".") == declared.name:
                patch.setattr(module, name, value.replace(declared.name, new))
            elif type(value) is set and declared.name in value:
                patch.setattr(module, name, value - {declared.name} | {new})
        yield


@contextlib.contextmanager
def renamed_but_in_the_kernel(declared):
    def kernel(*args, found_inf_renamed, **kwargs):
        return original(*args, found_inf=found_inf_renamed, **kwargs)

    original = torch._fused_sgd_
    with declared.taken_away(), mock.patch.object(torch, "_fused_sgd_", kernel):
        yield


def without(owner):
    return lambda declared: deleted(owner, declared.name)


def in_constants_of(module):
    return lambda declared: renamed_with_its_constants(declared, module)


LAYER_KEYS = ("grad_norm/0", "weight_norm/0.weight", "weight_norm/0.bias")
RENAMED = DeclaredName.taken_away
# For each name: a program that needs it, how to take it away, and the keys that it then lacks.
CASES = {
    "_foreach_norm": (norms, without(torch), ()),
    "_foreach_mul": (norms, without(torch), ()),
    "_foreach_sub_": (norms, without(torch), ()),
    "_utils": (norms, without(torch), ()),
    "_flatten_dense_tensors": (norms, without(torch._utils), ()),
    "_profiler_enabled": (traces, without(torch.autograd), ("profile/top_operators",)),
    "_get_default_store": (messages_between_ranks, RENAMED, ()),
    "_get_root_mesh": (meshes, RENAMED, ()),
    "_mesh_resources": (meshes, RENAMED, ()),
    "_new_shared": (large_batches, RENAMED, ()),
    "_shutdown_workers": (large_batches, RENAMED, ()),
    "_set_worker_signal_handlers": (batches_beside_a_saver, RENAMED, ()),
    "_orig_mod": (compiled_wrapper, in_constants_of(torch._dynamo.OptimizedModule), LAYER_KEYS),
    "_fsdp_wrapped_module": (
        sharded_wrapper,
        in_constants_of(fully_sharded_data_parallel),
        LAYER_KEYS,
    ),
    "_checkpoint_wrapped_module": (
        lambda: norms(checkpoint_wrapper.checkpoint_wrapper),
        in_constants_of(checkpoint_wrapper),
        LAYER_KEYS,
    ),
    "_compiled_call_impl": (layer_statistics, RENAMED, ()),
    "_step_supports_amp_scaling": (steps_that_a_scaler_skips, RENAMED, ()),
    "found_inf": (steps_that_a_scaler_skips, renamed_but_in_the_kernel, ()),
    "_dynamo": (logs, lambda declared: moved_compiler(), ()),
    "skip_code": (compiled_logs, RENAMED, ()),
    "_C": (logs, RENAMED, ()),
    "get_eval_frame_callback": (logs, without(torch._C._dynamo.eval_frame), ()),
}


@pytest.mark.parametrize("name", DECLARED)
def test_a_missing_name_is_one_warning_and_its_fallback(name, warned, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    declared, (program, take_away, lacking) = DECLARED[name], CASES[name]
    is_recent = declared.private in (private.FRAME_COMPILER, private.ROOT_MESH)
    if is_recent and private.TORCH.is_older_than("2.13"):
        pytest.skip("older versions may lack it, with no warning")
    if name == "_mesh_resources" and hasattr(DeviceMesh, "_get_root_mesh"):
        pytest.skip("only older versions need it")
    if name == "_get_default_store" and not hasattr(
        torch.distributed.ProcessGroup, "get_group_store"
    ):
        pytest.skip("the fallback is for later versions, and this one has the name")

    def run(folder):
        forget_what_was_verified()
        return program()

    expected, found = check_fallback(declared, run, warned, take_away(declared))
    assert expected.keys() - found.keys() == set(lacking)
    assert all(dict(found[k]).keys() == dict(expected[k]).keys() for k in found.keys() & expected)


def test_an_operation_that_takes_other_arguments_falls_back_too(warned, monkeypatch):
    expected = norms()
    monkeypatch.setattr(torch, "_foreach_norm", lambda tensors: tensors)
    assert norms() == expected
    assert ["has changed inside (TypeError" in message for message in warned()] == [True]


def test_a_version_below_the_oldest_is_named_once_and_a_newer_one_is_used(warned, monkeypatch):
    for version in ("9.0.0", "2.3.1", "2.3.1"):
        monkeypatch.setattr(torch, "__version__", version)
        fit_with_losses([1], memory := Memory())
        assert memory.curves == {"train/loss": [(1, 1)]}
    assert ["torch 2.3.1 is older than 2.4" in message for message in warned()] == [True]
