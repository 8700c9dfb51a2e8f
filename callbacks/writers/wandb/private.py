"""What a `wandb.Run` has no public hook for."""

from ..._utils.libraries import Private
from ...backends.wandb.private import WANDB

ALL_LOGS = Private(
    WANDB,
    ("_log",),
    why="wandb.watch, and the log of the real module, call it, and would overtake the queued rows.",
    fallback="What other code logs to a run of callbacks.wandb may reach W&B out of order.",
)
