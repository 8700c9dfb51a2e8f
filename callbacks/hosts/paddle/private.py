"""The versions of Paddle that are tested, and what `paddle.Model` has no public call for."""

from ..._utils.libraries import Library, Private

PADDLE = Library("paddlepaddle", ("paddle",), oldest="3.0", newest="3.3")

OPTIMIZER = Private(
    PADDLE,
    ("_optimizer",),
    why="A Model does not give back the optimizer that prepare() was given.",
    fallback="train/lr is not logged, and callbacks see no optimizer.",
)
METRICS = Private(
    PADDLE,
    ("_metrics",),
    why="A Model does not give back its metrics, and its logs have only their running values.",
    fallback="An Accuracy is logged as its mean over the epoch so far, <name>_running.",
)
# These are arguments of `fit` that Paddle does not tell its callbacks.
BATCH_SIZE_ARGUMENT = Private(
    PADDLE,
    ("batch_size",),
    why="The callbacks' params always have None for it.",
    fallback="The run's config has no batch_size.",
    variables_of="fit",
)
ACCUMULATION_ARGUMENT = Private(
    PADDLE,
    ("accumulate_grad_batches",),
    why="Nothing else tells, before the first batch, how many updates a fit will make.",
    fallback="Progress is shown with no total, and the run's config lacks this setting.",
    variables_of="fit",
)
EVALUATION_ARGUMENTS = Private(
    PADDLE,
    ("eval_data", "eval_freq"),
    why="Paddle ends an epoch before it evaluates, and does not say whether it will.",
    fallback="An epoch with no evaluation ends when the next begins, so a stop that is requested "
    "at its end acts one step late.",
    variables_of="fit",
)
