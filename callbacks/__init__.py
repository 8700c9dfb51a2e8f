"""Callbacks that log every step of a fit loop to W&B, TensorBoard and stdout, with no stall."""

from .core.callback import Callback
from .core.callback_list import CallbackList
from .core.loop import Loop
from .core.running import log, log_config
from .destinations.stdout import StdoutCallback
from .destinations.tensorboard import TensorBoardCallback
from .destinations.wandb import WandbCallback
from .hosts.model import Model
from .rules.problems import LoggingError, LoggingWarning

__version__ = "0.1.0"

__all__ = [
    "Callback",
    "CallbackList",
    "LoggingError",
    "LoggingWarning",
    "Loop",
    "Model",
    "StdoutCallback",
    "TensorBoardCallback",
    "WandbCallback",
    "log",
    "log_config",
]
