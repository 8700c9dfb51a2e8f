"""What the name of a table's column says about it."""

import re
from collections.abc import Iterable

# Where a table has several, the first of these counts its rows.
_STEPS = (
    *("step", "global_step", "trainer/global_step", "train/global_step", "train/step", "_step"),
    *("time/total_timesteps", "total_timesteps", "timesteps_total", "timesteps", "timestep"),
    *("iteration", "iter", "training_iteration", "iterations", "steps"),
)
# These count the rows only beside a column of epochs.
_BATCHES = ("batch", "batch_idx", "batch_index")
EPOCHS = ("epoch", "train/epoch", "epochs")
TIMES = ("wall_time", "timestamp", "_timestamp", "time")
PHASES = ("phase", "split", "mode", "stage", "set")
KEYS = ("key", "tag", "metric", "name")
RUNS = ("run", "run_id", "run_name", "name", "model", "experiment", "trial", "trial_id")
RUNS_BY_NUMBER = ("seed", "fold")
# pandas saves its index under one of these.
INDEXES = ("", "unnamed:_0")
# Ray Tune adds these to each result. A date, an id or a setting may look like a number.
_NO_METRIC = re.compile(r"|unnamed:_\d+|config/.*|date|pid|trial_id|experiment_(id|tag)")
_OF_A_WANDB_CHART = re.compile(r"(.+) - (.+?)(__MIN|__MAX)?")


def plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def among(names: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """In the order of `wanted`, whatever their letter case."""
    plain_names = [(name, plain(name)) for name in names]
    return [name for one in wanted for name, own in plain_names if own == one]


def axes_among(names: list[str]) -> list[str]:
    """Keras's history, as pandas saves it, has its epochs in a first column with no name."""
    is_history = "loss" in map(plain, names)
    epochs = among(names, EPOCHS)
    steps = among(names, (*_STEPS, *(_BATCHES if epochs else ())))
    return [*steps, *epochs] or among(names[:1], INDEXES if is_history else ())


def may_be_a_metric(name: str) -> bool:
    return not _NO_METRIC.fullmatch(plain(name))


def is_a_setting(name: str) -> bool:
    """Of the columns that tell runs apart, the others only name them."""
    return plain(name) == "model" or plain(name) not in RUNS


def wandb_lines(names: list[str]) -> dict[str, dict[str, str]]:
    """For a chart from W&B's page: each run's keys, by the names of their columns."""
    lines: dict[str, dict[str, str]] = {}
    matches = [match for name in names[1:] if name and (match := _OF_A_WANDB_CHART.fullmatch(name))]
    if any(match[3] for match in matches):
        for match in matches:
            if not match[3] and match[2] != "_step":
                lines.setdefault(match[1], {})[match[0]] = match[2]
    return lines


def is_our_output(names: list[str]) -> bool:
    """What `export` and `compare` write is a copy of runs, and no run."""
    is_export = names[-5:] == ["step", "epoch", "time", "key", "value"]
    return is_export or names[:3] in (["run", "status", "step"], ["run", "status", "count"])
