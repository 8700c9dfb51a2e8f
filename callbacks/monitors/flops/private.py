"""Declares the private name of torch that counting FLOPs needs."""

from ..._utils.libraries import Private
from ..._utils.tensors.private import TORCH

DISPATCH_MODE = Private(
    TORCH,
    ("utils._python_dispatch.TorchDispatchMode",),
    why="Nothing public can refuse an operation, such as a collective, before it runs.",
    fallback="throughput/mfu needs a transformers model, or flops_per_token= in StepCounter.",
)
