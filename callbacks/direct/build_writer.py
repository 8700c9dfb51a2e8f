"""Destinations by name, for `global_stats`."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from .._utils.problems import warn
from .._utils.ranks import may_be_rank_zero
from ..backends.datatable.callback import DatatableCallback
from ..backends.destination import Destination
from ..backends.mlflow.backend import MLflowBackend
from ..backends.mlflow.callback import MLflowCallback
from ..backends.mlflow.opening import in_azure_job
from ..backends.stdout.callback import StdoutCallback
from ..backends.tensorboard.callback import TensorBoardCallback
from ..backends.wandb.callback import WandbCallback


@dataclass
class WriterInitArgs:
    """What `build_writer` sets its writers up with.

    Attributes:
        tb_log_dir: The folder in which each run gets one of its own, for TensorBoard and the
            datatables. It is never cleared.
        name: The run's name. By default it is made from the start time and a short id.
        project: The W&B project, and the MLflow experiment.
        mode: `"online"`, `"offline"` or `"disabled"`.
    """

    tb_log_dir: str | os.PathLike[str] = "logs"
    name: str | None = None
    project: str | None = None
    mode: str | None = None


def _azure(args: WriterInitArgs) -> Destination:
    if in_azure_job():
        return MLflowCallback(mode=args.mode)
    if args.mode != "disabled" and may_be_rank_zero():
        warn('This is no Azure ML job, so the "aml" writer does nothing. Other writers go on.')
    return Destination(MLflowBackend(None, None, None), mode="disabled")


_WRITERS: dict[str, Callable[[WriterInitArgs], Destination]] = {
    "tensorboard": lambda args: TensorBoardCallback(args.tb_log_dir, args.name, mode=args.mode),
    "stdout": lambda args: StdoutCallback(mode=args.mode),
    "datatable": lambda args: DatatableCallback(args.tb_log_dir, args.name, mode=args.mode),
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
    return _WRITERS[name](args or WriterInitArgs())
