"""Callbacks that log every step of a fit loop to W&B, TensorBoard and stdout, with no stall."""

import importlib
from typing import TYPE_CHECKING, Any

from .core.callback import Callback
from .core.callback_list import CallbackList
from .core.loop import Loop
from .core.running import log, log_config
from .destinations.backend_callback import BackendCallback, BackendRun
from .destinations.datatable import DatatableCallback
from .destinations.destination import Destination
from .destinations.mlflow import MLflowCallback
from .destinations.stdout import StdoutCallback
from .destinations.tensorboard import TensorBoardCallback
from .destinations.wandb import WandbCallback
from .direct.build_writer import WriterInitArgs, build_writer
from .direct.metric_writer import MetricWriter
from .direct.stats import StatInitArgs, global_stats
from .engine.items import Item
from .engine.rows import Row
from .hosts.model import Model
from .rules.problems import LoggingError, LoggingWarning
from .tables.stored_run import StoredRun, read_run
from .values.array import Array
from .values.audio import Audio
from .values.embedding import Embedding
from .values.histogram import Histogram
from .values.image import Image
from .values.point_cloud import PointCloud
from .values.pr_curve import PRCurve
from .values.table import Table
from .values.text import Text
from .values.video import Video

if TYPE_CHECKING:
    from .hosts.lightning_callback import LightningCallback as LightningCallback

__version__ = "0.1.0"

__all__ = [
    "Array",
    "Audio",
    "BackendCallback",
    "BackendRun",
    "Callback",
    "CallbackList",
    "DatatableCallback",
    "Destination",
    "Embedding",
    "Histogram",
    "Image",
    "Item",
    "LoggingError",
    "LoggingWarning",
    "Loop",
    "MLflowCallback",
    "MetricWriter",
    "Model",
    "PRCurve",
    "PointCloud",
    "Row",
    "StatInitArgs",
    "StdoutCallback",
    "StoredRun",
    "Table",
    "TensorBoardCallback",
    "Text",
    "Video",
    "WandbCallback",
    "WriterInitArgs",
    "build_writer",
    "global_stats",
    "log",
    "log_config",
    "read_run",
]


def __getattr__(name: str) -> Any:
    """These import a host or torch, so they load on first use, and not with `import *`."""
    if name == "LightningCallback":
        return importlib.import_module(".hosts.lightning_callback", __name__).LightningCallback
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
