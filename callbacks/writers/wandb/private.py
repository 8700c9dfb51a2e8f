"""What a `wandb.Run` has no public hook for."""

from ..._utils.libraries import Private
from ...backends.wandb.private import WANDB

ALL_LOGS = Private(
    WANDB,
    ("_log",),
    why="wandb.watch, and the log of the real module, call it, and would overtake the queued rows.",
    fallback="What other code logs to a run of callbacks.wandb may reach W&B out of order.",
)
UPLOADED = Private(
    WANDB,
    ("_interface.deliver_poll_exit",),
    why="No public call tells whether the files of run.save() are still going up.",
    fallback="callbacks.wandb.finish may give up on a large saved file, and then says so.",
)
