"""Destinations by name, for `global_stats`."""

import copy
import os
import weakref
from collections.abc import Callable

from ..._utils.problems import warn
from ..._utils.ranks import may_be_rank_zero
from ...backends.datatable.callback import DatatableCallback
from ...backends.destination import Destination, handle_of
from ...backends.mlflow.backend import MLflowBackend
from ...backends.mlflow.callback import MLflowCallback
from ...backends.mlflow.opening import in_azure_job
from ...backends.stdout.callback import StdoutCallback
from ...backends.tensorboard.callback import TensorBoardCallback
from ...backends.wandb.callback import WandbCallback
from ...metrics.export.handle import BackendHandle
from .arguments import WriterInitArgs

# What each destination was built with, for the arguments that `global_stats` goes by.
ARGUMENTS_OF: weakref.WeakKeyDictionary[BackendHandle, WriterInitArgs] = weakref.WeakKeyDictionary()


def _log_dir(args: WriterInitArgs) -> str | os.PathLike[str]:
    parent = os.environ.get(args.tb_logpath_parent_env or "")
    return os.path.join(parent, args.tb_log_dir) if parent else args.tb_log_dir


def _azure(args: WriterInitArgs) -> Destination:
    if in_azure_job():
        return MLflowCallback(mode=args.mode)
    if args.mode != "disabled" and may_be_rank_zero():
        warn(
            'This is not an Azure ML job, so the "aml" writer does nothing. The other writers are '
            "not affected."
        )
    return Destination(MLflowBackend(None, None, None), mode="disabled")


_WRITERS: dict[str, Callable[[WriterInitArgs], Destination]] = {
    "tensorboard": lambda args: TensorBoardCallback(_log_dir(args), args.name, mode=args.mode),
    "stdout": lambda args: StdoutCallback(mode=args.mode),
    "datatable": lambda args: DatatableCallback(_log_dir(args), args.name, mode=args.mode),
    "wandb": lambda args: WandbCallback(args.project, name=args.name, mode=args.mode),
    "mlflow": lambda args: MLflowCallback(args.project, args.name, mode=args.mode),
    "aml": _azure,
}


def build_writer(name: str, args: WriterInitArgs | None = None) -> Destination:
    """Returns a destination, for `global_stats.rebuild` or for any `callbacks=`.

    Args:
        name: `"tensorboard"`, `"stdout"`, `"datatable"`, `"wandb"`, `"mlflow"` or `"aml"`.
    """
    if not isinstance(name, str) or name not in _WRITERS:
        raise ValueError(f"There is no writer {name!r}. Use one of: {', '.join(_WRITERS)}.")
    if not isinstance(args, WriterInitArgs | None):
        raise TypeError(f"args={args!r} is not a WriterInitArgs.")
    destination = _WRITERS[name](args := copy.copy(args) or WriterInitArgs())
    ARGUMENTS_OF[handle_of(destination)] = args
    return destination
