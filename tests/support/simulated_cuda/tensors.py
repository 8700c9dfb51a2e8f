"""The methods and functions that put a tensor on a GPU, or take it off."""

import functools

import torch
from torch.utils._python_dispatch import _disable_current_modes

from . import driver
from .kernels import copy_across, launch, tensors_in, unwatched
from .memory import Base, gpu_of, memory_of, pin, tag
from .streams import current_stream, sync

FACTORIES = (
    *("tensor", "as_tensor", "empty", "zeros", "ones", "full", "arange", "linspace", "eye"),
    *("rand", "randn", "randint", "randperm", "empty_like", "zeros_like", "ones_like", "full_like"),
)


def factory(real):
    name = real.__name__

    @functools.wraps(real)
    def make(*args, device=None, pin_memory=False, **kwargs):
        if name.endswith("tensor") and args and isinstance(args[0], list | tuple):
            for part in tensors_in(args[0]):
                if gpu_of(part) is not None:
                    sync("item", current_stream(gpu_of(part)))
        if device is None:
            result = real(*args, **kwargs)
            return pin(result) if pin_memory else result
        if name == "as_tensor" and args and isinstance(args[0], torch.Tensor):
            return args[0].to(device, kwargs.get("dtype"))
        index = driver.index_of(device)
        with unwatched():
            result = real(*args, device=device if index is None else "cpu", **kwargs)
            if index is None:
                return pin(result) if pin_memory else result
            result = tag(result.clone() if name == "as_tensor" else result, index)
        driver.use(index)
        if not name.startswith("empty"):
            launch(current_stream(index), [], [result])
        if name.endswith("tensor"):
            sync("a blocking copy", current_stream(index))
        return result

    return make


class _Move(torch.autograd.Function):
    """torch's own would leave the gradient on the other device."""

    @staticmethod
    def forward(ctx, tensor, device, dtype, non_blocking):
        ctx.origin = (tensor.device, tensor.dtype)
        return tensor.to(device, dtype, non_blocking)

    @staticmethod
    def backward(ctx, gradient):
        return gradient.to(*ctx.origin), None, None, None


def _to(self, *args, copy=False, **kwargs):
    if args and isinstance(args[0], torch.Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
    source = gpu_of(self)
    target = source if device is None else driver.index_of(device)
    if target == source:
        if source is None:
            return Base.to(self, *args, copy=copy, **kwargs)
        return Base.to(self, dtype or self.dtype, copy=copy)
    if self.requires_grad and torch.is_grad_enabled():
        return _Move.apply(self, device, dtype, non_blocking)
    with unwatched():
        result = Base.to(self, dtype or self.dtype, copy=True)
    if target is not None:
        tag(result, target)
    elif non_blocking:
        pin(result)
    with _disable_current_modes(), torch.no_grad():
        if None in (source, target):
            copy_across(result.data, self.data, non_blocking)
        else:
            current_stream(target).wait_stream(current_stream(source))
            launch(current_stream(target), [], [result])
    return result


def _cuda(self, device=None, non_blocking=False):
    return self.to(torch.device("cuda", driver.index_of(device)), non_blocking=non_blocking)


def _numpy(self, *, force=False):
    if gpu_of(self) is not None and not force:
        raise TypeError("can't convert cuda device type tensor to numpy. Use Tensor.cpu() first.")
    tensor = self.cpu()
    with _disable_current_modes():
        return Base.numpy(tensor, force=force)


def _tolist(self):
    tensor = self.cpu()
    with _disable_current_modes():
        return Base.tolist(tensor)


def _new_tensor(self, data, *, dtype=None, device=None, **options):
    return torch.tensor(data, dtype=dtype or self.dtype, device=device or self.device, **options)


def _device(self):
    index = gpu_of(self)
    return Base.device.__get__(self) if index is None else torch.device("cuda", index)


METHODS = {
    "device": property(_device),
    "is_cuda": property(lambda self: gpu_of(self) is not None),
    "is_cpu": property(lambda self: gpu_of(self) is None and Base.is_cpu.__get__(self)),
    "get_device": lambda self: -1 if (index := gpu_of(self)) is None else index,
    "to": _to,
    "cpu": lambda self, **_: self.to("cpu"),
    "cuda": _cuda,
    "new_tensor": _new_tensor,
    "numpy": _numpy,
    "tolist": _tolist,
    "pin_memory": lambda self, device=None: pin(self.clone()),
    "is_pinned": lambda self: memory_of(self) is not None and gpu_of(self) is None,
    "record_stream": lambda self, stream: memory_of(self).recorded.add(stream),
}
