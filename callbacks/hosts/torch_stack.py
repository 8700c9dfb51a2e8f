"""Tells from the running calls whether torch repeats a forward pass, or runs a replica.

Nothing else does. Under `no_grad`, a repeated pass has the same gradient mode, graph task and
autograd node as a hook on its output, and a replica's thread is a plain `Thread`. Only a value that
is logged inside a backward pass, or by another thread during an evaluation, leads here.
"""

import sys

from .frames import callers, module_of

# Public modules: those of `backward` and `grad`, of `parallel_apply`, and of `checkpoint`.
_AUTOGRAD = "torch.autograd"
_REPLICAS = "torch.nn.parallel.parallel_apply"
_CHECKPOINTING = (
    "torch.utils.checkpoint",
    "deepspeed.runtime.activation_checkpointing.checkpointing",
)


class TorchStack:
    def is_in_forward_pass(self) -> bool:
        """Any other library's checkpointing shows in that it calls a module."""
        module_call = sys.modules["torch"].nn.Module.__call__.__code__
        for frame in callers():
            if (module := module_of(frame)) == _AUTOGRAD:
                break  # Only a backward hook lies between.
            if module in _CHECKPOINTING or frame.f_code is module_call:
                return True
        return False

    def is_in_replica(self) -> bool:
        return _REPLICAS in map(module_of, callers())
