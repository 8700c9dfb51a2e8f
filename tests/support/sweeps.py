"""What the tests of all sweeps share."""

import callbacks


def stored(folder="runs"):
    """Each run by its name."""
    return {run.name: run for run in sorted(callbacks.read_runs(folder), key=lambda r: r.name)}


def statuses(folder="runs"):
    return {name: run.status for name, run in stored(folder).items()}


def results(run):
    """What the objective has returned, with its step."""
    rows = (row for row in run.scalars().to_pylist() if row["key"].startswith("sweep/"))
    return {row["key"]: (row["step"], row["value"]) for row in rows}


def losses(run):
    return run.scalars(keys="train/loss")["value"].to_pylist()
