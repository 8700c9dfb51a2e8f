"""Sends a whole run to a backend, media too, with its original steps and times."""

import argparse
from collections.abc import Iterable, Iterator
from typing import Any

from ..backends.destination import Destination, Options
from ..backends.mlflow.callback import MLflowCallback
from ..backends.stdout.text import location_lines
from ..backends.tensorboard.callback import TensorBoardCallback
from ..backends.wandb.callback import WandbCallback
from ..direct.direct_run import DirectRun
from ..pipeline.export.messages import MAX_BACKLOG_BYTES
from ..pipeline.recording.recorder import bytes_of_typed
from ..runs.stored_run import StoredRun, read_run
from ..runs.tables.format import ARTIFACTS
from ..values.notices import RunFile
from ..values.scalars.rows import Row
from .common import add_run, progress_bar

# Well within a backend's backlog, so that nothing is ever widened or dropped.
_VALUES_AT_ONCE = 20_000
_BYTES_AT_ONCE = MAX_BACKLOG_BYTES // 16
_OPTIONS_OF = {
    "wandb": ("project", "entity", "id", "dir"),
    "tensorboard": ("dir",),
    "mlflow": ("experiment", "tracking_uri"),
}


class ReplayedFailureError(Exception):
    """Marks the copy of a failed run as failed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--to", required=True, choices=_OPTIONS_OF)
    parser.add_argument("--name", help="the new run's name; by default the original's")
    parser.add_argument("--dir", help="TensorBoard's log_dir (default: runs), or W&B's dir")
    parser.add_argument("--project", help="the W&B project")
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
    stored = read_run(args.run)
    status, scalars = stored.status, stored.scalars(integers=True)
    copy = DirectRun([_destination(args, args.name or stored.name)], is_new=True, has_epochs=True)
    try:
        copy.write_config(stored.config)
        if not copy.flush() or not copy.locations:
            raise OSError(f"{args.to} is disabled or does not answer, and nothing was sent.")
        with progress_bar() as bar:
            starts = range(0, len(scalars), _VALUES_AT_ONCE)
            rows = _rows(
                scalars[at : at + _VALUES_AT_ONCE]
                for at in bar.track(starts, description="Scalars")
            )
            _send(copy, rows)
            _send(copy, bar.track(_typed_rows(stored), description="Media"))
    except BaseException as error:
        copy.close(error)
        raise
    locations = copy.locations
    copy.close(ReplayedFailureError() if status in ("failed", "preempted") else None)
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
    given |= {"resume": "allow", "name": args.name} if "id" in given else {"name": name}
    return WandbCallback(**given, **options)


def _rows(parts: Iterator[Any]) -> Iterator[Row]:
    row = None
    for part in parts:
        columns = [part[name].to_numpy().tolist() for name in ("step", "epoch", "time", "value")]
        columns += [part["key"].cast("string").to_pylist(), part["integer"].to_pylist()]
        for step, epoch, time, value, key, integer in zip(*columns, strict=True):
            if row is None or (step, time) != (row.step, row.time) or key in row.values:
                if row is not None:
                    yield row
                row = Row(step, epoch, time, {})
            row.values[key] = value if integer is None else integer
    if row is not None:
        yield row


def _typed_rows(stored: StoredRun) -> Iterator[Any]:
    for item in stored.items():
        yield item.step, item.epoch, item.time, {item.key: item.value}
    for path in sorted((stored.path / ARTIFACTS).glob("*.json")):
        yield 0, 0, path.stat().st_mtime, {path.name: RunFile(path.read_text("utf-8"))}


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
