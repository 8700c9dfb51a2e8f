"""Callbacks that log every step of a fit loop to W&B, TensorBoard and stdout, with no stall."""

import importlib
from typing import TYPE_CHECKING, Any

from ._utils.problems import LoggingError, LoggingWarning
from .analysis.calls import Report, compare, report
from .backends.backend_callback import BackendCallback, BackendRun
from .backends.datatable.callback import DatatableCallback
from .backends.destination import Destination
from .backends.mlflow.callback import MLflowCallback
from .backends.stdout.callback import StdoutCallback
from .backends.tensorboard.callback import TensorBoardCallback
from .backends.trackio.callback import TrackioCallback
from .backends.wandb.callback import WandbCallback
from .compat.pymarlin.arguments import StatInitArgs, WriterInitArgs
from .compat.pymarlin.build_writer import build_writer
from .compat.pymarlin.global_stats import global_stats
from .compat.tensorflow.timer import SecondOrStepTimer
from .compat.tensorflow.writer_cache import SummaryWriterCache
from .hooks.callback import Callback
from .hooks.callback_list import CallbackList
from .hooks.current_fit import log, log_config
from .hooks.fit import Fit
from .hooks.hooks import Hooks
from .hooks.loop import Loop
from .hosts.host import Host
from .hosts.list_host import ListHost
from .hosts.model.model import Model
from .metrics.export.backend import Backend, Writer
from .metrics.export.context import RunContext
from .metrics.progress import Location
from .monitors.alerts import Alerts
from .monitors.checkpoint_saver import CheckpointSaver
from .monitors.divergence.finding import Divergence
from .monitors.divergence.monitor import DivergenceMonitor
from .monitors.failure_report import FailureReport
from .monitors.feature_importance import FeatureImportance
from .monitors.goodput import Goodput
from .monitors.gradient_monitor import GradientMonitor
from .monitors.monitor import Monitor
from .monitors.profiler import Profiler
from .monitors.run_info import RunInfo
from .monitors.step_counter import StepCounter
from .monitors.summary_saver import EpisodeSummarySaver, SummarySaver
from .monitors.system_monitor import SystemMonitor
from .monitors.time_budget import TimeBudget
from .monitors.weight_summary import WeightSummary
from .reading.goodput import GoodputReport
from .reading.stored_run import StoredRun, read_run, read_runs
from .standard_suite import standard
from .values.array import Array
from .values.audio import Audio
from .values.embedding import Embedding
from .values.histogram import Histogram
from .values.image import Image
from .values.item import Item
from .values.point_cloud import PointCloud
from .values.pr_curve import PRCurve
from .values.scalars.rows import Row, Rows
from .values.table import Table
from .values.text import Text
from .values.video import Video
from .writers.metric_writer import MetricWriter
from .writers.summary.writer import SummaryWriter

if TYPE_CHECKING:
    from . import data as data
    from . import testing as testing
    from . import wandb as wandb
    from .hosts.accelerate.tracker import AccelerateTracker as AccelerateTracker
    from .hosts.lightning.callback import LightningCallback as LightningCallback
    from .hosts.lightning.logger import LightningLogger as LightningLogger
    from .hosts.xgboost.adapter import XGBoostCallback as XGBoostCallback

StatInitArguments, WriterInitArguments = StatInitArgs, WriterInitArgs  # PyMarlin's names.

__version__ = "0.3.0"

__all__ = [
    "Alerts",
    "Array",
    "Audio",
    "Backend",
    "BackendCallback",
    "BackendRun",
    "Callback",
    "CallbackList",
    "CheckpointSaver",
    "DatatableCallback",
    "Destination",
    "Divergence",
    "DivergenceMonitor",
    "Embedding",
    "EpisodeSummarySaver",
    "FailureReport",
    "FeatureImportance",
    "Fit",
    "Goodput",
    "GoodputReport",
    "GradientMonitor",
    "Histogram",
    "Hooks",
    "Host",
    "Image",
    "Item",
    "ListHost",
    "Location",
    "LoggingError",
    "LoggingWarning",
    "Loop",
    "MLflowCallback",
    "MetricWriter",
    "Model",
    "Monitor",
    "PRCurve",
    "PointCloud",
    "Profiler",
    "Report",
    "Row",
    "Rows",
    "RunContext",
    "RunInfo",
    "SecondOrStepTimer",
    "StatInitArgs",
    "StatInitArguments",
    "StdoutCallback",
    "StepCounter",
    "StoredRun",
    "SummarySaver",
    "SummaryWriter",
    "SummaryWriterCache",
    "SystemMonitor",
    "Table",
    "TensorBoardCallback",
    "Text",
    "TimeBudget",
    "TrackioCallback",
    "Video",
    "WandbCallback",
    "WeightSummary",
    "Writer",
    "WriterInitArgs",
    "WriterInitArguments",
    "build_writer",
    "compare",
    "global_stats",
    "log",
    "log_config",
    "read_run",
    "read_runs",
    "report",
    "standard",
]


def __getattr__(name: str) -> Any:
    """These load on first use, since most import a host or torch, and not with `import *`."""
    if name in ("data", "testing", "wandb"):
        return importlib.import_module(f".{name}", __name__)
    if name == "AccelerateTracker":
        return importlib.import_module(".hosts.accelerate.tracker", __name__).AccelerateTracker
    if name == "LightningCallback":
        return importlib.import_module(".hosts.lightning.callback", __name__).LightningCallback
    if name == "LightningLogger":
        return importlib.import_module(".hosts.lightning.logger", __name__).LightningLogger
    if name == "XGBoostCallback":
        return importlib.import_module(".hosts.xgboost.adapter", __name__).XGBoostCallback
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
