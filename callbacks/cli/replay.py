"""Sends whole runs to a backend, media too, with their original steps and times."""

import argparse
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from rich.progress import Progress

from .._utils import clock
from ..analysis.results import distinct_names
from ..backends.destination import Destination, Options
from ..backends.mlflow.callback import MLflowCallback
from ..backends.stdout.text import location_lines
from ..backends.tensorboard.callback import TensorBoardCallback
from ..backends.trackio.callback import TrackioCallback
from ..backends.wandb.callback import WandbCallback
from ..metrics.export.messages import MAX_BACKLOG_BYTES
from ..metrics.recording.recorder import bytes_of_typed
from ..reading.columns import NO_EPOCH, keys_of
from ..reading.key_choice import KeyChoice
from ..reading.reader import Reader
from ..reading.stored_run import ScalarStream, StoredRun, each_of
from ..runs.trial import PRUNED, TrialPruned
from ..values.notices import RunFile
from ..values.scalars.rows import Row
from ..writers.direct_run import DirectRun
from .common import add_run, progress_bar, runs_meant, tell_of_restarts

# Well within a backend's backlog, so that nothing is ever widened or dropped.
_VALUES_AT_ONCE = 20_000
_BYTES_AT_ONCE = MAX_BACKLOG_BYTES // 16
_OPTIONS_OF = {
    "wandb": ("project", "entity", "id", "dir"),
    "tensorboard": ("dir",),
    "mlflow": ("experiment", "tracking_uri"),
    "trackio": ("project",),
}


class ReplayedFailureError(Exception):
    """Marks the copy of a failed run as failed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--to", required=True, choices=_OPTIONS_OF)
    parser.add_argument("--name", help="the new run's name; by default the original's")
    parser.add_argument("--dir", help="TensorBoard's log_dir (default: runs), or W&B's dir")
    parser.add_argument("--project", help="the W&B or Trackio project")
    parser.add_argument("--entity", help="the W&B user or team")
    parser.add_argument("--id", help="a W&B run to add to, in place of a new one")
    parser.add_argument("--experiment", help="the MLflow experiment")
    parser.add_argument("--tracking-uri", help="the MLflow store or server")
    parser.add_argument("--offline", action="store_true", help="let nothing leave this machine")
    parser.add_argument(
        "--timeout",
        type=float,
        default=600,
        metavar="SECONDS",
        help="the longest wait for the backend",
    )


def run(args: argparse.Namespace) -> None:
    runs = runs_meant(args.run)
    if runs[1:] and (args.name or args.id):
        raise ValueError(f"--name and --id are for one run, and {args.run} holds {len(runs)}.")
    names = dict(each_of(runs, lambda stored: (stored, stored.name)))
    paths = [str(stored.path) for stored in names]
    for stored, name in zip(names, distinct_names(list(names.values()), paths), strict=True):
        _replay(stored, args.name or name, args)


def _replay(stored: StoredRun, name: str, args: argparse.Namespace) -> None:
    scalars = ScalarStream(stored, KeyChoice(None))
    reader = scalars.reader
    tell_of_restarts(reader)
    status, copy = (
        reader.about().status,
        DirectRun([_destination(args, name)], True, scalars.has_epochs),
    )
    try:
        copy.write_config(stored.config)
        if not copy.flush() or not copy.locations:
            raise OSError(f"{args.to} is disabled or does not answer, and nothing was sent.")
        with progress_bar() as bar:
            _send(copy, _rows(_parts(scalars, bar), reader.seconds_a_row))
            _send(copy, bar.track(_typed_rows(stored, reader), description="Media"))
    except BaseException as error:
        copy.close(error)
        raise
    locations = copy.locations
    failure = ReplayedFailureError() if status in ("failed", "preempted", "killed") else None
    copy.close(TrialPruned() if status == PRUNED else failure)
    print(*location_lines(locations), sep="\n")


def _destination(args: argparse.Namespace, name: str) -> Destination:
    given = {key: getattr(args, key) for keys in _OPTIONS_OF.values() for key in keys}
    given = {key: value for key, value in given.items() if value is not None}
    for key in given.keys() - _OPTIONS_OF[args.to]:
        raise ValueError(f"--{key.replace('_', '-')} does not apply to {args.to}. Leave it out.")
    options: Options = {"mode": "offline" if args.offline else None, "close_timeout": args.timeout}
    if args.to == "tensorboard":
        return TensorBoardCallback(given.get("dir", "runs"), name, **options)
    if args.to == "mlflow":
        return MLflowCallback(name=name, **given, **options)
    if args.to == "trackio":
        return TrackioCallback(name=name, **given, **options)
    given |= {"resume": "allow", "name": args.name} if "id" in given else {"name": name}
    return WandbCallback(**given, **options)


def _parts(scalars: ScalarStream, bar: Progress) -> Iterator[Any]:
    task = bar.add_task("Scalars", total=scalars.count)
    for batch in scalars:
        for at in range(0, len(batch), _VALUES_AT_ONCE):
            yield batch[at : at + _VALUES_AT_ONCE]
        bar.advance(task, len(batch))


def _rows(parts: Iterator[Any], seconds_a_row: float) -> Iterator[Row]:
    """A format that has no times gives each row the present one."""
    row, unknown = None, {"step": 0, "epoch": NO_EPOCH, "time": clock.now(), "value": 0}
    for part in parts:
        columns = [part[name].fill_null(v).to_numpy().tolist() for name, v in unknown.items()]
        columns += [np.array(keys_of(part), object)[part["key"].indices.to_numpy()].tolist()]
        integers = part["integer"]
        columns += [integers.to_pylist() if integers.null_count < len(part) else [None] * len(part)]
        for step, epoch, time, value, key, integer in zip(*columns, strict=True):
            if (
                row is None
                or (step, epoch) != (row.step, row.epoch)
                or abs(time - row.time) > seconds_a_row
                or key in row.values
            ):
                if row is not None:
                    yield row
                row = Row(step, epoch, time, {})
            row.values[key] = value if integer is None else integer
    if row is not None:
        yield row


def _typed_rows(stored: StoredRun, reader: Reader) -> Iterator[Any]:
    for item in stored.items():
        yield item.step, item.epoch, item.time, {item.key: item.value}
    for name, path in reader.files().items():
        yield 0, 0, clock.now(), {name: RunFile(path.read_text("utf-8", errors="replace"))}


def _send(copy: DirectRun, rows: Iterable[Any]) -> None:
    share = 0.0
    for step, epoch, time, values in rows:
        parts = copy.snapshot(values)
        copy.write(step, parts, epoch, time)
        share += len(values) / _VALUES_AT_ONCE + bytes_of_typed(parts) / _BYTES_AT_ONCE
        if share >= 1:
            share = 0.0
            if not copy.flush():
                raise OSError(
                    f"The backend stopped taking values near step {step}. Try again later."
                )
