"""One fit's files in a checkpoint folder, which other jobs may be writing to at the same time."""

import contextlib
import itertools
import math
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from .._utils.storage import names_in
from ..runs.lock import RunLock
from .checkpoint_index import (
    INDEX,
    WRITING,
    Entry,
    indexes_in,
    is_named,
    newest_whole,
    read_index,
    write_index,
)


class CheckpointFiles:
    """A checkpoint is listed once it is on the disk, and is unlisted before it is removed.

    Attributes:
        fit: The training's id, which a resumed fit keeps.
        draft: A folder of its own for a checkpoint that is being written, relative to `folder`.
    """

    def __init__(self, folder: Path, basename: str, fit: str | None, first_step: int) -> None:
        """`fit` is that of the checkpoint from which this one resumes, if it is known."""
        self._folder, self._basename, self._lock = folder, basename, RunLock()
        indexes = {path: read_index(path) for path in indexes_in(folder, basename)}
        self._index = next((p for p in indexes if any(e.fit == fit for e in indexes[p])), None)
        self._entries = [] if self._index is None else indexes[self._index]
        # A branch from a fit that ended well, or that is still running, leaves its files alone.
        is_branch = any(e.fit == fit and e.is_final and e.step > first_step for e in self._entries)
        if fit is None or is_branch or not self._lock.take(folder / f".fit-{fit}"):
            fit, self._index, self._entries = secrets.token_hex(4), None, []
            self._lock.take(folder / f".fit-{fit}")
        self.fit, self.draft = fit, f".fit-{fit}/draft"
        self._kept_step: int | None = None
        self._remove_what_a_kill_left()

    @property
    def own(self) -> list[Entry]:
        """An index of an earlier release may list several trainings."""
        return [entry for entry in self._entries if entry.fit == self.fit]

    def close(self) -> None:
        self._lock.release()
        self.discard(f".fit-{self.fit}")

    def keep_if_scored(self, step: int) -> None:
        """A score is of the weights that were saved, so later ones must not take their place."""
        if any(entry.step == step and entry.score is not None for entry in self.own):
            self._kept_step = step

    def adopt(self, draft: Path, name: str, step: int) -> list[Path]:
        """Moves a finished checkpoint out of its draft folder. The host's own file comes first."""
        endings = sorted((n.removeprefix(name) for n in names_in(draft)), key=_is_callback_state)
        _make_durable(draft)
        replaced = {file for entry in self._replaced_at(step) for file in entry.files}

        def is_free(stem: str) -> bool:
            files = {stem + ending for ending in endings} - replaced
            return not any((self._folder / file).exists() for file in files)

        # Its own name needs no reserving, and must stay with `latest` if a kill comes now.
        own = (file.removesuffix(end) for file in sorted(replaced) for end in endings[:1])
        stem = next((s for s in own if s + endings[0] in replaced and is_free(s)), None)
        stem = stem or self.reserve(name, is_free)
        try:
            for ending in reversed(endings):
                target = self._folder / (stem + ending)
                if target.is_dir():
                    target.rename(draft / f"replaced{ending}")
                (draft / (name + ending)).replace(target)
        finally:
            self._release(stem)
        return self._enter([stem + ending for ending in endings], step)

    def discard(self, draft: str) -> None:
        shutil.rmtree(self._folder / draft, ignore_errors=True)

    def reserve(self, name: str, is_free: Callable[[str], bool] | None = None) -> str:
        """Returns a name that no other job can take. By default, no file begins with it."""
        for stem in _versions_of(name):
            if _create(self._folder / f"{WRITING}{stem}", self.fit):
                if is_free(stem) if is_free else not self._named(stem):
                    break
                self._release(stem)
        return stem

    def add(self, stem: str, step: int) -> list[Path]:
        """Enters what a saver has written under a reserved name."""
        for file in (files := self._named(stem)):
            _make_durable(self._folder / file)
        self._release(stem)
        return self._enter(files, step) if files else []

    def remove_unfinished(self, stem: str) -> None:
        self._remove(self._named(stem))
        self._release(stem)

    def prune(self, scores: dict[int, float], keep_last: int | None, sign: int | None) -> None:
        """`sign` is 1 where the lowest score is best, -1 for the highest, and None for no best."""
        own, is_scored = self.own, False
        for entry in own:
            if math.isfinite(scores.get(entry.step, math.nan)):
                entry.score, is_scored = scores[entry.step], True
        kept = [*(own if keep_last is None else own[-keep_last:]), sign and self._best(sign)]
        kept_ids = set(map(id, kept))
        if (dropped := [entry for entry in own if id(entry) not in kept_ids]) or is_scored:
            self._drop(dropped)

    def note_end(self, step: int) -> None:
        for entry in self.own:
            entry.is_final = entry.step == step
        self._write(self._entries)

    def best(self, sign: int) -> Path | None:
        return None if (best := self._best(sign)) is None else self._folder / best.files[0]

    def newest(self) -> Entry | None:
        with contextlib.suppress(OSError):
            return newest_whole(self._folder, self.own)
        return next(reversed(self.own), None)

    def _best(self, sign: int) -> Entry | None:
        scored = (entry for entry in self.own if entry.score is not None)
        return min(scored, key=lambda entry: (entry.score or 0) * sign, default=None)

    def _replaced_at(self, step: int) -> list[Entry]:
        return [entry for entry in self.own if entry.step == step != self._kept_step]

    def _named(self, stem: str) -> list[str]:
        return [file for file in names_in(self._folder) if is_named(file, stem)]

    def _release(self, stem: str) -> None:
        (self._folder / f"{WRITING}{stem}").unlink(missing_ok=True)

    def _enter(self, files: list[str], step: int) -> list[Path]:
        self._drop(self._replaced_at(step), Entry(self.fit, step, files, time=time.time()))
        return [self._folder / file for file in files]

    def _drop(self, dropped: list[Entry], *added: Entry) -> None:
        self._write([*(entry for entry in self._entries if entry not in dropped), *added])
        listed = {file for entry in self._entries for file in entry.files}
        self._remove([file for entry in dropped for file in entry.files if file not in listed])

    def _remove(self, files: list[str]) -> None:
        for file in files:
            path = self._folder / Path(file).name
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def _remove_what_a_kill_left(self) -> None:
        self.discard(self.draft)
        for name in names_in(self._folder):
            with contextlib.suppress(OSError):
                if name.startswith(WRITING) and (self._folder / name).read_text() == self.fit:
                    self.remove_unfinished(name.removeprefix(WRITING))

    def _write(self, entries: list[Entry]) -> None:
        if self._index is None:
            paths = (self._folder / f"{name}{INDEX}" for name in _versions_of(self._basename))
            self._index = next(filter(_create, paths))
        write_index(self._index, entries)
        self._entries = entries


def _versions_of(name: str) -> Iterator[str]:
    return (f"{name}-v{n}" if n else name for n in itertools.count())


def _create(path: Path, text: str = "") -> bool:
    """False if it exists. Of several jobs only one succeeds, also on a network's file system."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError), path.open("x") as file:
        file.write(text)
        return True
    return False


def _make_durable(path: Path) -> None:
    """Older checkpoints are removed next, and a pre-empted machine may lose what it has cached."""
    for file in filter(Path.is_file, (path, *path.rglob("*"))):
        with file.open("rb+" if os.name == "nt" else "rb") as opened:
            os.fsync(opened.fileno())


def _is_callback_state(ending: str) -> tuple[bool, bool]:
    return "fit_callbacks" in ending, ending == ".pdopt"
