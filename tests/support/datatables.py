from collections import defaultdict

import callbacks


def table_curves(path="runs"):
    curves = defaultdict(list)
    for row in callbacks.read_run(path).scalars().to_pylist():
        curves[row["key"]].append((row["step"], row["value"]))
    return dict(curves)
