"""Reads the `.wandb` files that the real client writes."""

import functools
import json
import struct
import time
from collections import defaultdict
from pathlib import Path

# The file is a LevelDB log: blocks of 32 KiB, holding chunks that each have a 7-byte header.
BLOCK, HEADER = 32 * 1024, 7
WHOLE, LAST_PART = 1, 4


def records(path):
    from wandb.proto.wandb_internal_pb2 import Record  # The CUDA tests run without wandb.

    data, at, payload = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if -at % BLOCK and -at % BLOCK < HEADER:
            at += -at % BLOCK
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        payload += data[at + HEADER : at + HEADER + size]
        at += HEADER + size
        if kind in (WHOLE, LAST_PART) and at <= len(data):
            yield Record.FromString(payload)
            payload = b""


def _values(items):
    values = {}
    for item in items:
        *path, name = item.nested_key or [item.key]
        parent = functools.reduce(lambda tree, key: tree.setdefault(key, {}), path, values)
        parent[name] = json.loads(item.value_json)
    return values


class OfflineRun:
    """One run, from all the folders that hold a part of it."""

    def __init__(self, paths):
        self.paths = paths
        self.history, self.metrics, self.config, self.summary = [], [], {}, {}
        self.exit_code = None
        for record in (record for path in paths for record in records(path)):
            kind = record.WhichOneof("record_type")
            if kind == "run":
                self.info = record.run
                self.config |= _values(record.run.config.update)
            elif kind == "config":
                self.config |= _values(record.config.update)
            elif kind == "history":
                self.history.append(_values(record.history.item))
                self.summary |= self.history[-1]
            elif kind == "summary":
                self.summary |= _values(record.summary.update)
            elif kind == "metric":
                self.metrics.append(record.metric)
            elif kind == "exit":
                self.exit_code = record.exit.exit_code
        self.config.pop("_wandb", None)
        self.id, self.name = self.info.run_id, self.info.display_name

    @property
    def curves(self):
        curves = defaultdict(list)
        for row in self.history:
            for key in row:
                if "/" in key:
                    curves[key].append((row["step"], row[key]))
        return dict(curves)


def wandb_runs(folder="."):
    """In the order in which they began."""
    by_id = defaultdict(list)
    paths = {path.resolve() for path in Path(folder).glob("wandb/*run-*/*.wandb")}
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        if path.stat().st_size > HEADER:  # A service that is killed leaves its file empty.
            by_id[path.name].append(path)
    return [OfflineRun(paths) for paths in by_id.values()]


def wandb_run(folder="."):
    (run,) = wandb_runs(folder)
    return run


def finished_wandb_run(folder="."):
    """W&B's service may write the end of its file just after `finish` has returned."""
    deadline = time.monotonic() + 60
    while not (runs := wandb_runs(folder)) or runs[-1].exit_code is None:
        assert time.monotonic() < deadline, "the run's file has no end"
        time.sleep(0.02)
    (run,) = runs
    return run
