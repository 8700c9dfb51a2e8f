"""Sorts what a `Trainer` gives to `log`."""

from collections.abc import Mapping
from typing import Any

from ...values.keys import split_phase

# `log` adds these to whatever it is given.
_ALWAYS_ADDED = ("epoch", "num_input_tokens_seen")
_TIMINGS = ("runtime", "_per_second", "model_preparation_time", "compilation_time")


def own_values(logs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in logs.items() if name not in _ALWAYS_ADDED}


def without_prefix(metrics: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(f"{prefix}_"): v for name, v in own_values(metrics).items()}


def of_an_eval_batch(logs: Mapping[str, Any]) -> dict[str, Any]:
    """`compute_loss` often names its values for training, and evaluation calls it too."""
    return {split_phase(name)[1]: value for name, value in own_values(logs).items()}


def of_the_whole_fit(logs: Mapping[str, Any], is_resumed: bool) -> dict[str, Any]:
    """Its `train_loss` is the mean of all steps, but counts those before a resume as zero."""
    others = {name: value for name, value in logs.items() if name != "train_loss"}
    return others if is_resumed else {**others, "mean_loss": logs["train_loss"]}


def is_changed(value: Any, original: Any) -> bool:
    """Beyond rounding, which older versions do."""
    are_numbers = isinstance(value, int | float) and isinstance(original, int | float)
    return (
        are_numbers and abs(value - original) > 1e-3 * abs(original) and round(original, 4) != value
    )


def split_timings(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Timings differ each time that the same work is done, which is worth no warning."""
    timings = {name: value for name, value in values.items() if name.endswith(_TIMINGS)}
    return timings, {name: value for name, value in values.items() if name not in timings}
