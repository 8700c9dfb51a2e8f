"""The subfolders that TensorBoard lists as runs, though they hold a part of their parent's."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from tensorboard.compat.proto.event_pb2 import Event

from ...._utils.storage import names_in, walk
from ....backends.tensorboard.event_files import RUN_OF_AXIS, holds_events
from ....runs.store import RUN_RECORD
from ...columns import NO_EPOCH
from ..settings import is_named_by_a_trainer
from .framing import records_of

KERAS_FOLDERS = ("train", "validation")
# Where TensorFlow's guide has users write a learning rate and other scalars of their own.
_BESIDE_KERAS = "metrics"
_OF_ADD_HPARAMS = re.compile(r"\d{10}\.\d+")  # It names its folder by the time.
_TENSORFLOWS_COUNT = re.compile(r"\d+(?=\.v2$)")  # Of the files that its process has made.


class Part(NamedTuple):
    folder: Path
    key_of: Callable[[str], str] = str
    epoch: int = NO_EPOCH
    is_of_hparams: bool = False
    is_of_keras: bool = False


def event_files(folder: Path) -> list[Path]:
    """In the order of their making, also within one second."""
    names = (name for name in names_in(folder) if "tfevents" in name)
    return [folder / name for name in sorted(names, key=_with_a_padded_count)]


def _with_a_padded_count(name: str) -> str:
    return _TENSORFLOWS_COUNT.sub(lambda count: count[0].zfill(12), name)


def is_keras_run(folder: Path) -> bool:
    """A fit with no validation has only `train`, whose files TensorFlow ends in `.v2`."""
    train, validation = inner = [folder / name for name in KERAS_FOLDERS]
    is_tensorflows = any(path.suffix == ".v2" for path in event_files(train))
    has_parts = is_tensorflows or (holds_events(train) and holds_events(validation))
    return has_parts and not any((one / RUN_RECORD).exists() for one in inner)


def has_a_trainers_events(output_dir: Path) -> bool:
    inner = filter(is_named_by_a_trainer, names_in(output_dir / "runs"))
    return any(holds_events(output_dir / "runs" / name) for name in inner)


def parts_of(run: Path) -> Iterator[Part]:
    yield Part(run)
    taken = [run]
    if is_keras_run(run):
        for name in KERAS_FOLDERS:
            yield Part(run / name, f"{name}/{{}}".format, is_of_keras=True)
        yield Part(run / _BESIDE_KERAS)
        taken += [run / name for name in (*KERAS_FOLDERS, _BESIDE_KERAS)]
    if not holds_events(run):
        return
    inner = [folder for folder, _, files in walk(run) if any("tfevents" in f for f in files)]
    inner = [folder for folder in inner if folder not in taken]
    axes = {name: axis for axis, name in RUN_OF_AXIS.items()}
    with_hparams = [folder for folder in inner if _OF_ADD_HPARAMS.fullmatch(folder.name)]
    is_ours = (run / RUN_RECORD).exists()
    for folder in inner:
        place = "/".join(folder.parts[len(run.parts) :])
        if is_ours and place in axes:
            yield Part(folder, epoch=axes[place])
        elif [folder] == with_hparams and folder.parent == run:
            yield Part(folder, is_of_hparams=True)
        elif line := folder.name if is_ours else _line_of_add_scalars(folder, place):
            yield Part(folder, lambda tag, line=line: f"{tag}/{line}")  # type: ignore[misc]


def _line_of_add_scalars(folder: Path, place: str) -> str | None:
    """`add_scalars("loss", {"a": 1})` writes the tag `loss` in `loss_a`, or in `loss/a`."""
    for data, starts, ends, _ in records_of(event_files(folder)[0], 0, at_once=2**10):
        for start, end in zip(starts, ends, strict=True):
            for value in Event.FromString(data[start:end]).summary.value:
                prefix = f"{value.tag}/".replace("/", "_")
                return place[len(prefix) :] if place.replace("/", "_").startswith(prefix) else None
    return None
