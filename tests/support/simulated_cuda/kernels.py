"""Sees each operation on a GPU's tensors, counts it, and checks its order against other streams."""

import contextlib
import threading

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import driver, seen
from .memory import Arrival, gpu_of, memory_of, spoil, storage_of, tag
from .streams import current_stream, sync

SYNCING = {
    *("_local_scalar_dense", "nonzero", "masked_select", "equal", "allclose", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "_linalg_check_errors"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_ALLOCATING = {"empty_like", "new_empty", "new_empty_strided", "_unsafe_view", "set_"}
# Other operations take a tensor of no dimensions from the CPU, and indices.
_ON_ONE_DEVICE = {"cat", "stack", "index_add_", "scatter_add_", "addmm", "bucketize"}


def launch(stream, inputs, outputs):
    """Returns whether the kernel could have run before its inputs were made."""
    driver.use(stream.device_index)
    with driver.lock:
        stream.clock[stream] += 1
        seen.launches[threading.current_thread().name] += 1
        is_early = False
        for memory in filter(None, map(memory_of, inputs)):
            if memory.index == stream.device_index and not stream.is_capturing():
                is_early |= bool(memory.write) and not stream.follows(*memory.write)
                memory.reads[stream] = stream.clock[stream]
        for memory in filter(None, map(memory_of, outputs)):
            if not all(stream.follows(*read) for read in memory.reads.items()):
                seen.hazards.append(seen.now("written while another stream may read it"))
            memory.write = None if stream.is_capturing() else (stream, stream.clock[stream])
    if is_early:
        seen.hazards.append(seen.now("read before another stream has written it"))
    return is_early


def copy_across(target, source, non_blocking=False):
    """Between the host and a GPU."""
    to_host = gpu_of(target) is None
    stream = current_stream(gpu_of(source if to_host else target))
    is_early = launch(stream, [source], [] if to_host else [target])
    target.copy_(source)
    if is_early:
        spoil(target)
    pinned = memory_of(target if to_host else source)
    if not non_blocking or (to_host and pinned is None):
        sync("a blocking copy", stream)
    elif pinned is not None:
        pinned.recorded.add(stream)
        if to_host and target.numel():
            Arrival(stream, target)
    return target


@contextlib.contextmanager
def unwatched():
    before, driver.thread.is_unwatched = driver.thread.is_unwatched, True
    try:
        yield
    finally:
        driver.thread.is_unwatched = before


class Kernels(TorchDispatchMode):
    _should_skip_dynamo = classmethod(lambda cls: False)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.is_view or driver.thread.is_unwatched:
            return func(*args, **kwargs)
        given = tensors_in([*args, *kwargs.values()])
        places = list(map(gpu_of, given))
        if all(place is None for place in places):
            return func(*args, **kwargs)
        name = func._schema.name.partition("::")[2]
        if name == "copy_" and None in places:
            return copy_across(*args, **kwargs)
        if name != "copy_" and not name.startswith("_foreach"):
            _check_devices(name, given, places)
        return _run(func, args, kwargs, name, given, places)


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def _check_devices(name, given, places):
    is_strict = name in _ON_ONE_DEVICE
    # What C++ makes in a backward pass has no tag.
    takes_any = name in _INDEXING or torch._C._current_graph_task_id() >= 0
    found = {
        place
        for place, tensor in zip(places, given, strict=True)
        if place is not None or is_strict or not (takes_any or _may_be_anywhere(tensor))
    }
    if len(found) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device ({name})")


def _may_be_anywhere(tensor):
    """A number, an empty tensor for a result, or a kind of tensor that takes no tag."""
    return not tensor.ndim or not tensor.numel() or storage_of(tensor) is None


def _syncs(name, args, kwargs):
    if name in _INDEXING:
        indices = tensors_in(args[1])
        if name != "index" and gpu_of(args[2]) is None and len(indices) == 1:
            return gpu_of(indices[0]) is None  # With a mask and a number, it is `masked_fill_`.
        return any(one.dtype is torch.bool or gpu_of(one) is None for one in indices)
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in SYNCING or (name == "histc" and not any(args[2:]))


def _written(func, args, kwargs):
    specs = func._schema.arguments
    values = [*args, *(kwargs.get(spec.name) for spec in specs[len(args) :])]
    pairs = zip(specs, values, strict=True)
    return tensors_in([v for spec, v in pairs if spec.alias_info and spec.alias_info.is_write])


def _run(func, args, kwargs, name, given, places):
    gpus = [place for place in places if place is not None]
    stream, is_each = current_stream(gpus[0]), name.startswith("_foreach")
    if _syncs(name, args, kwargs):
        sync(name, stream)
    written = _written(func, args, kwargs)
    before = [one.clone() for one in written] if stream.is_capturing() else []
    result = func(*args, **kwargs)
    old = [storage_of(one) for one in given]
    made = [one for one in tensors_in(result) if not any(storage_of(one) is s for s in old)]
    for at, one in enumerate(made):
        if (place := places[at] if is_each else gpus[0]) is not None:
            tag(one, place)
    for one in written:  # Made inside C++, which knows only the CPU.
        if memory_of(one) is None and not is_each:
            tag(one, gpus[0])
    if name in _ALLOCATING:
        return result
    is_early = False
    for place in set(gpus) if is_each else gpus[:1]:
        own = [one for one in made + written if gpu_of(one) == place]
        is_early |= launch(current_stream(place), given, own)
    if stream.is_capturing():  # Nothing has run yet.
        driver.process.graph.calls.append((func, args, kwargs, [] if written else result))
        for one, as_it_was in zip(written, before, strict=True):
            one.data.copy_(as_it_was)
    for one in made if is_early or stream.is_capturing() else ():
        spoil(one)
    return result
