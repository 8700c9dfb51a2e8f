"""A checkpoint folder, and the index of the files in it that `CheckpointSaver` wrote."""

import itertools
import json
import math
import re
import secrets
import shutil
from pathlib import Path
from typing import Any

from .._utils.storage import names_in, replace_file

INDEX_VERSION = 1
_INDEX = ".index.json"


class CheckpointFiles:
    """Each entry has its `fit`, its `step`, its `files`, its `score` and `is_final`."""

    def __init__(self, folder: Path, basename: str, fit: str | None, first_step: int) -> None:
        """`fit` is that of the checkpoint from which this one resumes, if it is known."""
        self._folder = folder
        self._index = folder / f"{basename}{_INDEX}"
        self._entries: list[dict[str, Any]] = self._read()
        # A branch from an earlier step of a fit that ended well must leave that fit's files alone.
        is_branch = any(
            e["fit"] == fit and e["is_final"] and e["step"] > first_step for e in self._entries
        )
        self.fit = fit if fit and not is_branch else secrets.token_hex(4)
        self._kept_step: int | None = None

    @property
    def own(self) -> list[dict[str, Any]]:
        return [entry for entry in self._entries if entry["fit"] == self.fit]

    def keep_if_scored(self, step: int) -> None:
        """A score is of the weights that were saved, so later ones must not take their place."""
        if any(entry["step"] == step and entry["score"] is not None for entry in self.own):
            self._kept_step = step

    def adopt(self, draft: Path, name: str, step: int) -> list[Path]:
        """Moves a finished checkpoint out of its draft folder. The host's own file comes first."""
        endings = sorted((n.removeprefix(name) for n in names_in(draft)), key=_is_callback_state)
        replaced = self._replaced_at(step)
        own = {file for entry in replaced for file in entry["files"]}
        stems = (f"{name}-v{n}" if n else name for n in itertools.count())
        stem = next(
            stem
            for stem in stems
            if all(
                stem + end in own or not (self._folder / (stem + end)).exists() for end in endings
            )
        )
        files = [stem + ending for ending in endings]
        for ending in reversed(endings):
            target = self._folder / (stem + ending)
            if target.is_dir():
                target.rename(draft / f"replaced{ending}")
            (draft / (name + ending)).replace(target)
        self._entries = [entry for entry in self._entries if entry not in replaced]
        return self._enter(files, step)

    def make_room(self, name: str, step: int) -> str:
        """For a saver that writes in place. Returns a name with which no file begins."""
        self._folder.mkdir(parents=True, exist_ok=True)
        for entry in self._replaced_at(step):
            self._remove(entry["files"])
            self._entries.remove(entry)
            self._write()
        stems = (f"{name}-v{n}" if n else name for n in itertools.count())
        return next(stem for stem in stems if not self._named(stem))

    def add(self, stem: str, step: int) -> list[Path]:
        """Enters what a saver has written after `make_room`."""
        return self._enter(files, step) if (files := self._named(stem)) else []

    def remove_unfinished(self, stem: str) -> None:
        self._remove(self._named(stem))

    def prune(self, scores: dict[int, float], keep_last: int | None, sign: int | None) -> None:
        """`sign` is 1 where the lowest score is best, -1 for the highest, and None for no best."""
        own = self.own
        for entry in own:
            if math.isfinite(scores.get(entry["step"], math.nan)):
                entry["score"] = scores[entry["step"]]
        kept = own if keep_last is None else own[-keep_last:]
        if sign is not None and (scored := [e for e in own if e["score"] is not None]):
            kept = [*kept, min(scored, key=lambda entry: entry["score"] * sign)]
        for entry in (entry for entry in own if entry not in kept):
            self._remove(entry["files"])
            self._entries.remove(entry)
        self._write()

    def note_end(self, step: int) -> None:
        for entry in self.own:
            entry["is_final"] = entry["step"] == step
        self._write()

    def best(self, sign: int) -> Path | None:
        scored = [entry for entry in self.own if entry["score"] is not None]
        best = min(scored, key=lambda entry: entry["score"] * sign, default=None)
        return None if best is None else self._folder / best["files"][0]

    def newest(self) -> Path | None:
        """Of those whose files are all there."""
        for entry in reversed(self._entries):
            paths: list[Path] = [self._folder / file for file in entry["files"]]
            if all(path.exists() for path in paths):
                return paths[0]
        return None

    def _replaced_at(self, step: int) -> list[dict[str, Any]]:
        return [entry for entry in self.own if entry["step"] == step != self._kept_step]

    def _named(self, stem: str) -> list[str]:
        """`model-4.bin` is one of `model-4`, and `model-40` and `model-4-v1` are not."""
        pattern = re.compile(rf"{re.escape(stem)}(?!\d|-v\d)")
        return list(filter(pattern.match, names_in(self._folder)))

    def _enter(self, files: list[str], step: int) -> list[Path]:
        self._entries.append(
            {"fit": self.fit, "step": step, "files": files, "score": None, "is_final": False}
        )
        self._write()
        return [self._folder / file for file in files]

    def _remove(self, files: list[str]) -> None:
        for file in files:
            path = self._folder / Path(file).name
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def _read(self) -> list[dict[str, Any]]:
        if not self._index.exists():
            return []
        try:
            index = json.loads(self._index.read_bytes())
            if index["version"] == INDEX_VERSION:
                names = ("fit", "step", "files", "score", "is_final")
                return [{name: entry[name] for name in names} for entry in index["checkpoints"]]
        except (ValueError, KeyError, TypeError):
            pass
        raise ValueError(
            f"{self._index} is damaged, or from a newer release. Move it away, or upgrade "
            "fit-callbacks. The checkpoints themselves are not affected."
        )

    def _write(self) -> None:
        index = {"version": INDEX_VERSION, "checkpoints": self._entries}
        replace_file(self._index, json.dumps(index, indent=1).encode())


def newest_in(folder: Path) -> Path | None:
    indexes = (name for name in names_in(folder) if name.endswith(_INDEX))
    # A sharded model's own index has that ending too.
    ours = (name for name in indexes if b'"weight_map"' not in (folder / name).read_bytes())
    own = (name.removesuffix(_INDEX) for name in ours)
    found = filter(None, (CheckpointFiles(folder, name, None, 0).newest() for name in own))
    return max(found, key=lambda path: path.stat().st_mtime_ns, default=None)


def _is_callback_state(ending: str) -> tuple[bool, bool]:
    return "fit_callbacks" in ending, ending == ".pdopt"
