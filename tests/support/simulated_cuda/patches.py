"""Puts the simulation in the place of torch's CUDA functions, in every thread."""

import ctypes
import threading
import types

import torch
import torch._dynamo  # It indexes torch's functions at import, so it must see the real ones.

from . import driver, graphs, kernels, memory, seen, streams, tensors

_PROPERTIES = types.SimpleNamespace(name="Simulated", total_memory=2**34, major=7, minor=0)


def _giving(value):
    return lambda *args, **kwargs: value


def _synchronize(device=None):
    streams.sync("synchronize", *streams.every_stream)


_CUDA = {
    "is_simulated": True,
    "is_available": _giving(True),
    "is_initialized": lambda: driver.process.has_started and not driver.is_forked(),
    "device_count": _giving(driver.COUNT),
    "device": driver.OnDevice,
    "set_device": driver.set_device,
    "current_device": lambda: driver.thread.device,
    "Stream": streams.Stream,
    "Event": streams.Event,
    "stream": streams.on_stream,
    "set_stream": streams.set_stream,
    "current_stream": streams.current_stream,
    "default_stream": lambda device=None: streams.defaults[driver.index_of(device)],
    "CUDAGraph": graphs.CUDAGraph,
    "graph": graphs.capture,
    "is_current_stream_capturing": lambda: streams.current_stream().is_capturing(),
    "synchronize": _synchronize,
    "set_sync_debug_mode": lambda mode: setattr(driver.process, "sync_mode", mode),
    "_sleep": lambda cycles: kernels.launch(streams.current_stream(), [], []),
    **dict.fromkeys(("memory_allocated", "max_memory_allocated"), memory.allocated),
    **dict.fromkeys(("memory_reserved", "max_memory_reserved"), memory.allocated),
    "memory_summary": _giving("simulated"),
    "get_device_name": _giving(_PROPERTIES.name),
    "get_device_properties": _giving(_PROPERTIES),
    "get_device_capability": _giving((_PROPERTIES.major, _PROPERTIES.minor)),
    "is_bf16_supported": _giving(True),
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "get_rng_state_all": list,
    **dict.fromkeys(("set_rng_state", "set_rng_state_all", "empty_cache"), _giving(None)),
    **dict.fromkeys(("manual_seed", "manual_seed_all", "_lazy_init"), _giving(None)),
}
_ACCELERATOR = {
    "is_available": _giving(True),
    "current_accelerator": _giving(torch.device("cuda")),
    "current_device_index": _CUDA["current_device"],
    "set_device_index": driver.set_device,
    "current_stream": streams.current_stream,
}


class _Library(ctypes.CDLL):
    def __new__(cls, name, *args, **kwargs):
        if name != "libcuda.so.1":
            return super().__new__(cls)
        return types.SimpleNamespace(cuThreadExchangeStreamCaptureMode=driver.exchange_capture_mode)


class _AnyGenerator(type):
    """A GPU's generator is the CPU's."""

    def __call__(cls, device=None):
        return torch._C.Generator()

    def __instancecheck__(cls, value):
        return isinstance(value, torch._C.Generator)


def apply():
    with torch.device("cpu"):  # It lists the functions that it applies to, once.
        torch.empty(0)
    for name, method in tensors.METHODS.items():
        setattr(torch.Tensor, name, method)
    for name in tensors.FACTORIES:
        setattr(torch, name, tensors.factory(getattr(torch, name)))
    vars(torch.cuda).update(_CUDA)
    vars(torch.cuda.random).update({n: f for n, f in _CUDA.items() if "rng_state" in n})
    if hasattr(torch, "accelerator"):
        vars(torch.accelerator).update(_ACCELERATOR)
    torch.Generator = _AnyGenerator("Generator", (), {})
    ctypes.CDLL = _Library
    bootstrap = threading.Thread._bootstrap_inner

    def in_the_mode(thread):
        torch._C._push_on_torch_dispatch_stack(kernels.Kernels())
        try:
            bootstrap(thread)
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    threading.Thread._bootstrap_inner = in_the_mode
    torch._C._push_on_torch_dispatch_stack(kernels.Kernels())


def try_out():
    net = torch.nn.Linear(1, 1).cuda()
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    net(torch.ones(1, device="cuda")).sum().backward()
    optimizer.step()
    late = net.bias.grad.to("cpu", non_blocking=True)
    assert net.bias.grad.is_cuda and late.isnan().all()
    torch.cuda.synchronize()
    assert late.tolist() == [1]
    start_afresh()


def start_afresh():
    """As in a process that has not used CUDA yet."""
    driver.process.sync_mode = "default"
    _synchronize()
    driver.process.has_started, driver.thread.device, driver.thread.streams = False, 0, {}
    driver.thread.is_relaxed = False
    seen.forget()
