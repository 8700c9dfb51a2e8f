"""The `trainer_state.json` of transformers' Trainer."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._utils.config import flatten_config
from ..._utils.growing_files import FileVersion, Rewound, version_of
from ..._utils.problems import describe
from ..._utils.storage import names_in
from .. import columns
from ..reader import LogReader, is_step

NAME = "trainer_state.json"
CHECKPOINT = re.compile(r"checkpoint-(\d+)")
# Its other arguments are only in a pickle, which could run code.
_SETTINGS = ("train_batch_size", "num_train_epochs", "max_steps", "logging_steps", "eval_steps")


def states_in(folder: Path) -> list[Path]:
    """That of the latest checkpoint, and the one that `save_state` leaves."""
    steps = [int(match[1]) for match in map(CHECKPOINT.fullmatch, names_in(folder)) if match]
    saved = (folder / f"checkpoint-{step}" / NAME for step in sorted(steps, reverse=True))
    found = (folder / NAME, next((path for path in saved if path.exists()), None))
    return [path for path in found if path is not None and path.exists()]


class TrainerStateReader(LogReader):
    def begin(self) -> None:
        super().begin()
        self._versions: dict[Path, FileVersion] = {}

    def read_as_written(self) -> Iterator[Any]:
        is_folder = self.path.is_dir()
        versions = {p: version_of(p) for p in (states_in(self.path) if is_folder else [self.path])}
        if versions == self._versions:
            return
        if self._versions:
            raise Rewound
        state = max(map(_state_in, versions), key=lambda state: state.get("global_step", 0))
        self._versions, history = versions, state["log_history"]

        self.found.name = (self.path if is_folder else self.path.parent).resolve().name
        settings = {name: state[name] for name in _SETTINGS if name in state}
        self.found.config = flatten_config(settings | (state.get("trial_params") or {}))
        if 0 < state.get("max_steps", 0) <= state.get("global_step", 0):
            self.found.status = "finished"

        rows = columns.RowsBuilder()
        for logs in history:
            step, epoch = logs.pop("step"), logs.pop("epoch", None)
            if epoch is not None:
                self.found.epoch_marks.append((int(step), epoch))
            # The Trainer's 1.0 is the last step of epoch 0.
            epoch = columns.NO_EPOCH if epoch is None else max(math.ceil(epoch) - 1, 0)
            numbers = {key: v for key, v in logs.items() if isinstance(v, int | float)}
            rows.add(int(step), epoch, math.nan, numbers)
        yield from rows.take()


def _state_in(path: Path) -> dict[str, Any]:
    try:
        state: dict[str, Any] = json.loads(path.read_bytes())
        if not all(is_step(logs["step"]) for logs in state["log_history"]):
            raise ValueError("a step is not a whole number")
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(
            f"{path} is cut short, or was not written by a transformers Trainer "
            f"({describe(error)}). Pass the {NAME} of another checkpoint."
        ) from None
    return state
