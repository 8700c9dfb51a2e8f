"""Declares the private names of torch that we use, and wraps each with its fallback.

A name is verified once, or when its use has failed, so a step pays nothing for it.
"""

from __future__ import annotations

import functools
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..libraries import Library, Private
from ..modules import loaded

if TYPE_CHECKING:
    from torch import Tensor, UntypedStorage, dtype
    from torch.distributed import Store  # type: ignore[attr-defined]
    from torch.distributed.device_mesh import DeviceMesh
    from torch.nn import Module
    from torch.optim import Optimizer

TORCH = Library("torch", ("torch",), "2.4", "2.13")

FUSED_OPERATIONS = Private(
    TORCH,
    ("_foreach_norm", "_foreach_mul", "_foreach_sub_", "_utils._flatten_dense_tensors"),
    why="Each does in one call what the public operations do in one for each tensor.",
    fallback="The monitors of gradients and weights give the same values, and take longer.",
)
PROFILER_STATE = Private(
    TORCH,
    ("autograd._profiler_enabled",),
    why="Nothing public tells whether a profiler runs, and a second one would break it.",
    fallback="Profiler records no traces.",
)
DEFAULT_STORE = Private(
    TORCH,
    ("distributed.distributed_c10d._get_default_store",),
    why="The ranks' values travel through the store, for which older versions have no public call.",
    fallback="The ranks' values go through the store of the default process group.",
)
ROOT_MESH = Private(
    TORCH,
    ("_get_root_mesh",),
    why="A parameter's mesh is a slice, and nothing public leads to the other dimensions.",
    fallback="A job whose model's own mesh does not show all of its parallelism needs mesh=.",
)
MESH_PARENTS = Private(
    TORCH,
    ("distributed.device_mesh._mesh_resources",),
    why="In older versions only it knows the mesh that another was sliced from.",
    fallback=ROOT_MESH.fallback,
)
SHARED_STORAGE = Private(
    TORCH,
    ("UntypedStorage._new_shared",),
    why="The public share_memory_() allocates twice, and copies.",
    fallback="A Pipeline's workers take longer to send large batches.",
)
WORKER_SHUTDOWN = Private(
    TORCH,
    ("_shutdown_workers",),
    why="A DataLoader's iterator has no close(), and a traceback may keep it alive.",
    fallback="After an exception, a Pipeline's workers end only once its traceback is freed.",
)
WORKER_SIGNALS = Private(
    TORCH,
    ("utils.data._utils.signal_handling._set_worker_signal_handlers",),
    why="In any DataLoader's worker, it replaces the handler of SIGTERM that was inherited.",
    fallback="A SIGTERM to all of a job's processes kills a DataLoader's workers, and a job of "
    "several ranks may then end with no checkpoint.",
)
COMPILED_WRAPPER = Private(
    TORCH,
    ("_orig_mod",),
    why="The wrapper that torch.compile returns has no public name for its module.",
    fallback="The keys of a compiled model's layers include the wrapper's name for its module.",
)
FSDP_WRAPPER = Private(
    TORCH,
    ("_fsdp_wrapped_module",),
    why="It is a part of each sharded parameter's name.",
    fallback="The keys of sharded layers include the wrapper's name for its module.",
)
CHECKPOINT_WRAPPER = Private(
    TORCH,
    ("_checkpoint_wrapped_module",),
    why="It is a part of the name of each parameter under checkpoint_wrapper().",
    fallback="The keys of checkpointed layers include the wrapper's name for its module.",
)
COMPILED_IN_PLACE = Private(
    TORCH,
    ("nn.Module._compiled_call_impl",),
    why="Nothing public tells that a module's compile() was called.",
    fallback="DivergenceMonitor cannot tell which layers are compiled, and sees nothing in those.",
)
SCALER_MARKS = Private(
    TORCH,
    ("_step_supports_amp_scaling", "found_inf"),
    why="They tell that an optimizer unscales inside its step, and that it will skip that step.",
    fallback="An optimizer with fused=True counts as one that unscales its own gradients, and "
    "DivergenceMonitor tells a skipped step by the weights.",
)
COMPILER = Private(
    TORCH,
    ("_dynamo",),
    why="Its import shows that something may compile, and any public call would import it.",
    fallback="Every call of log() is hidden from torch.compile, which takes a little longer.",
)
SKIP_CODE = Private(
    TORCH,
    ("_dynamo.eval_frame.skip_code",),
    why="torch.compiler.disable has no form that costs nothing where no code is compiled.",
    fallback="Inside torch.compile, log() may be compiled again for each set of keys.",
)
FRAME_COMPILER = Private(
    TORCH,
    ("_C._dynamo.eval_frame.get_eval_frame_callback",),
    why="Nothing public tells that compiled code is calling, after a graph break.",
    fallback=COMPILER.fallback,
)

# By the name of the wrapper's class, which shows where the private name ought to be.
_WRAPPERS = {
    "OptimizedModule": COMPILED_WRAPPER,
    "FullyShardedDataParallel": FSDP_WRAPPER,
    "CheckpointWrapper": CHECKPOINT_WRAPPER,
}
_WRAPPED = "|".join(private.names[0] for private in _WRAPPERS.values())
_WRAPPERS_PARTS = re.compile(rf"^module\.|({_WRAPPED})\.")
_GONE_OR_CHANGED = (AttributeError, TypeError)
_Model = TypeVar("_Model")


def _torch() -> Any:
    return sys.modules["torch"]


def _report(private: Private, owner: object, error: Exception) -> None:
    if private.verify(owner):
        private.fail(error)


def check_version() -> None:
    if loaded("torch") is not None:
        TORCH.check_version()


def norms(tensors: Sequence[Tensor], **options: dtype) -> list[Tensor]:
    try:
        return list(_torch()._foreach_norm(list(tensors), 2, **options))
    except _GONE_OR_CHANGED as error:
        _report(FUSED_OPERATIONS, _torch(), error)
        return [_torch().linalg.vector_norm(tensor, **options) for tensor in tensors]


def products(tensors: Sequence[Tensor], factors: float | list[float]) -> list[Tensor]:
    try:
        return list(_torch()._foreach_mul(list(tensors), factors))
    except _GONE_OR_CHANGED as error:
        _report(FUSED_OPERATIONS, _torch(), error)
        each = factors if isinstance(factors, list) else [factors] * len(tensors)
        return [tensor * factor for tensor, factor in zip(tensors, each, strict=True)]


def subtract_in_place(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    try:
        _torch()._foreach_sub_(list(tensors), list(others))
    except _GONE_OR_CHANGED as error:
        _report(FUSED_OPERATIONS, _torch(), error)
        for tensor, other in zip(tensors, others, strict=True):
            tensor.sub_(other)


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    try:
        return cast("Tensor", _torch()._utils._flatten_dense_tensors(tensors))
    except _GONE_OR_CHANGED as error:
        _report(FUSED_OPERATIONS, _torch(), error)
        return cast("Tensor", _torch().cat([tensor.reshape(-1) for tensor in tensors]))


def is_profiling() -> bool | None:
    """None if it cannot be known."""
    is_enabled = PROFILER_STATE.read(_torch())
    return None if is_enabled is None else bool(is_enabled())


def default_store() -> Store:
    get: Callable[[], Store] | None = DEFAULT_STORE.read(_torch())
    return (get or _torch().distributed.group.WORLD.get_group_store)()


def root_mesh(mesh: DeviceMesh) -> DeviceMesh:
    """The one that it was sliced from."""
    if hasattr(mesh, ROOT_MESH.names[0]) or not TORCH.is_older_than("2.13"):
        return cast("DeviceMesh", ROOT_MESH.read(mesh, lambda: mesh)())
    if (parents := MESH_PARENTS.read(_torch())) is None:
        return mesh
    find = parents.get_parent_mesh if TORCH.is_older_than("2.5") else parents.get_root_mesh
    return find(mesh) or mesh


def verify_shared_storage() -> None:
    """Call it before the workers start, or each of them would warn."""
    SHARED_STORAGE.verify(_torch())


def shared_storage(size: int) -> UntypedStorage:
    kind = _torch().UntypedStorage
    try:
        return cast("UntypedStorage", kind._new_shared(size))
    except _GONE_OR_CHANGED:
        return cast("UntypedStorage", kind(size, device="cpu").share_memory_())


def end_workers(loader_iterator: Iterator[object]) -> None:
    if (shut_down := WORKER_SHUTDOWN.read(loader_iterator)) is not None:
        shut_down()


def verify_worker_signal_handlers() -> bool:
    return loaded("torch.utils.data") is not None and WORKER_SIGNALS.verify(_torch())


def after_worker_signal_handlers(install: Callable[[], None]) -> None:
    """For a forked child. `install` is called only if that turns out to be a loader's worker."""

    def set_handlers() -> None:
        set_torchs()
        install()

    if verify_worker_signal_handlers():
        module = _torch().utils.data._utils.signal_handling
        set_torchs = module._set_worker_signal_handlers
        module._set_worker_signal_handlers = set_handlers


def verify_wrappers(model: object) -> None:
    """Call it once a fit, before `bare_layer_name`."""
    if (torch := loaded("torch")) is not None and isinstance(model, torch.nn.Module):
        for module in model.modules():
            if (private := _WRAPPERS.get(type(module).__name__)) is not None:
                private.verify(module)


@functools.lru_cache(maxsize=2**14)
def bare_layer_name(name: str) -> str:
    """Without the parts that DDP, FSDP, the compiler and checkpointing add."""
    return _WRAPPERS_PARTS.sub("", f"{name}.").removesuffix(".")


def uncompiled_module(model: _Model) -> _Model:
    if _is_compiled_wrapper(model) and not COMPILED_WRAPPER.verify(model):
        return next(model.children(), model)  # type: ignore[attr-defined]
    return getattr(model, "_orig_mod", model)


def is_compiled(module: Module) -> bool:
    if _is_compiled_wrapper(module) or "_orig_mod" in dict(module.named_children()):
        return True
    return COMPILED_IN_PLACE.verify(_torch()) and module._compiled_call_impl is not None


def _is_compiled_wrapper(model: object) -> bool:
    return _WRAPPERS.get(type(model).__name__) is COMPILED_WRAPPER


def unscales_in_its_step(optimizer: Optimizer) -> bool:
    if not _has_scaler_marks() and _is_fused(optimizer):
        return True
    return bool(getattr(optimizer, "_step_supports_amp_scaling", False))


def shows_skipped_steps(optimizer: Optimizer) -> bool:
    """Whether `found_overflow` can be trusted. Only a fused one is called for a skipped step."""
    return not _is_fused(optimizer) or _has_scaler_marks()


def found_overflow(optimizer: Optimizer) -> Tensor | int:
    """Inside a step: not zero if the optimizer will skip it."""
    return getattr(optimizer, "found_inf", 0)


def _is_fused(optimizer: Optimizer) -> bool:
    return bool(getattr(optimizer, "defaults", {}).get("fused"))


@functools.cache
def _has_scaler_marks() -> bool:
    """`found_inf` exists only while a scaler calls a step, so it has one call a tiny optimizer."""
    torch = _torch()
    try:
        weight = torch.zeros(1, device="cpu")
        weight.grad = torch.zeros(1, device="cpu")
        optimizer, scaler = torch.optim.SGD([weight], fused=True), torch.amp.GradScaler("cpu")
        optimizer.step = lambda: SCALER_MARKS.verify(optimizer)
        scaler.scale(weight)
        return bool(scaler.step(optimizer))
    except Exception as error:
        SCALER_MARKS.fail(error)
        return False


def may_compile() -> bool:
    """False until the compiler is imported. Importing it ourselves would take seconds."""
    if sys.modules.get("torch._dynamo") is not None:
        return loaded("torch._dynamo") is not None
    return "torch" in sys.modules and _is_compiler_elsewhere()


@functools.cache
def _is_compiler_elsewhere() -> bool:
    if loaded("torch") is None or importlib.util.find_spec("torch._dynamo") is not None:
        return False
    return not COMPILER.verify(_torch())


def code_skipper() -> Callable[[CodeType], object]:
    """Returns what keeps the compiler from compiling one function's own frame."""
    skip: Callable[[CodeType], object] = SKIP_CODE.read(_torch(), lambda code: None)
    return skip


def frame_compiler_getter() -> Callable[[], object]:
    """What it returns gives None where no frame can be compiled."""
    get: Callable[[], object]
    if TORCH.is_older_than(TORCH.newest):  # The oldest lack it, which is no fault.
        get = getattr(_torch()._C._dynamo.eval_frame, "get_eval_frame_callback", object)
    else:
        get = FRAME_COMPILER.read(_torch(), object)
    return get
