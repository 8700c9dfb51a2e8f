"""Holds our curves against a Trainer's `log_history`, by the table in docs/moving.md."""

from collections import defaultdict

import pytest

from tests.support.versions import is_older

# Version 4 rounds the loss that it logs. Its early releases log the next step's rate.
ROUNDING = 5.1e-5 if is_older("transformers", "5") else 0
LOGS_THE_NEXT_RATE = is_older("transformers", "4.51")
RENAMED = {"learning_rate": "lr", "train_loss": "mean_loss"}
TIMINGS = ("runtime", "_per_second", "_time")


def key_of(name, sets=()):
    name = RENAMED.get(name, name)
    phase, _, rest = name.partition("_")
    if phase not in ("train", "eval", "test"):
        return name if "/" in name else f"train/{name}"
    own = next((one for one in sets if rest.startswith(f"{one}_")), None)
    return f"{phase}/{rest}" if own is None else f"{phase}/{own}/{rest[len(own) + 1 :]}"


def curves_of_history(history, sets=()):
    """Several values of a key at one step are their mean."""
    logged = defaultdict(lambda: defaultdict(list))
    for row in history:
        for name in row.keys() - {"step", "epoch"}:
            logged[key_of(name, sets)][row["step"]].append(row[name])
    return {
        key: [
            (step, values[0] if key.endswith(TIMINGS) else sum(values) / len(values))
            for step, values in by_step.items()
        ]
        for key, by_step in logged.items()
    }


def assert_has_the_history(curves, history, sets=(), beyond=()):
    expected = curves_of_history(history, sets)
    assert curves.keys() - {*beyond} == expected.keys()
    for key, points in expected.items():
        approximate = [(s, pytest.approx(v, rel=1e-4, abs=1e-7, nan_ok=True)) for s, v in points]
        assert curves[key] == approximate, key
