"""Sorts what a `Trainer` gives to `log`."""

from collections.abc import Mapping
from typing import Any

from ...values.keys import split_phase

# The sources that warnings name.
TRAINER, TRAINER_LOGS = "the Trainer", "the Trainer's logs"
# `log` adds these to whatever it is given.
_ALWAYS_ADDED = ("epoch", "num_input_tokens_seen")
_TIMINGS = ("runtime", "_per_second", "model_preparation_time", "compilation_time")


def own_values(logs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in logs.items() if name not in _ALWAYS_ADDED}


def without_prefix(metrics: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(f"{prefix}_"): v for name, v in own_values(metrics).items()}


def scope_of(prefix: str) -> dict[str, Any]:
    """The phase and the set's name in a `metric_key_prefix`, as `on_eval_begin` takes them."""
    phase, rest = split_phase(f"{prefix}_ ")
    name = prefix if phase == "train" else rest.removesuffix(" ").rstrip("_")
    return {"phase": "test" if phase == "test" else "eval", **({"name": name} if name else {})}


def without_phases(values: Mapping[str, Any]) -> dict[str, Any]:
    """`compute_loss` often names its values for training, and evaluation calls it too."""
    return {split_phase(name)[1]: value for name, value in values.items()}


def is_of_the_whole_fit(logs: Mapping[str, Any]) -> bool:
    return "train_runtime" in logs and "train_loss" in logs


def of_the_whole_fit(logs: Mapping[str, Any], is_resumed: bool) -> dict[str, Any]:
    """Its `train_loss` is the mean of all steps, but counts those before a resume as zero."""
    others = {name: value for name, value in own_values(logs).items() if name != "train_loss"}
    return others if is_resumed else {**others, "mean_loss": logs["train_loss"]}


def is_changed(value: Any, original: Any) -> bool:
    """Beyond rounding, which some subclasses do."""
    are_numbers = isinstance(value, int | float) and isinstance(original, int | float)
    return (
        are_numbers and abs(value - original) > 1e-3 * abs(original) and round(original, 4) != value
    )


def split_timings(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Timings differ each time that the same work is done, which is worth no warning."""
    timings = {name: value for name, value in values.items() if name.endswith(_TIMINGS)}
    return timings, {name: value for name, value in values.items() if name not in timings}
