"""Small stored runs, and their curves as `read_run` gives them."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from callbacks.reading.columns import batch_of
from callbacks.runs.run import Run
from callbacks.runs.store import write_record
from callbacks.runs.tables import parcels


def curves_of(run, *args, **options):
    curves = defaultdict(list)
    for row in run.scalars(*args, **options).to_pylist():
        curves[row["key"]].append((row["step"], row["value"]))
    return dict(curves)


def store(name, curves, status="finished", **config):
    """Datatables with no fit. A curve is its values from step 1, or a dict of them by step."""
    folder, content = Path("runs", name), b""
    for key, curve in curves.items():
        steps = np.array(list(curve)) if isinstance(curve, dict) else np.arange(len(curve)) + 1
        values = np.array(list(curve.values()) if isinstance(curve, dict) else curve, float)
        for at in range(0, len(steps), 100_000):
            some, own = steps[at : at + 100_000], values[at : at + 100_000]
            batch = batch_of(some, (some - 1) // 10, 1000 + 6.0 * some, [key], some * 0, own)
            content += parcels.packed(batch, len(content), None)
    run = Run(name, name, config=config, failed=status == "failed", notes={"closed": True})
    write_record(folder / "tables.json", run)
    (folder / "scalars-000001.arrows").write_bytes(content)
    return folder
