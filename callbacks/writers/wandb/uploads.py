"""Lets a script's large files go up first, since the limit on `finish` is meant for an outage."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .private import UPLOADED

if TYPE_CHECKING:
    from wandb import Artifact
    from wandb.sdk.wandb_run import Run

_SLOWEST_UPLOAD = 2**20  # Bytes a second.
_LARGE = 4 * 2**20
_POLL_SECONDS = 0.2
# W&B gathers files for 5 s, and then hashes each.
_SECONDS_TO_START, _HASHED_A_SECOND = 7.0, 2**28


class Uploads:
    def __init__(self) -> None:
        self._artifacts: list[Artifact] = []
        self._files: set[str] = set()

    def note_artifact(self, artifact: Artifact) -> None:
        self._artifacts.append(artifact)

    def note_files(self, paths: Iterable[str]) -> None:
        """Those that `save` has returned."""
        self._files.update(paths)

    def wait(self, real: Run) -> None:
        """Whatever fails here is left to `finish`, which says so."""
        artifacts, files, self._artifacts, self._files = self._artifacts, self._files, [], set()
        patience = getattr(real.settings, "finish_timeout", 0)
        if real.offline or not patience:
            return
        with contextlib.suppress(Exception):
            _upload(real, filter(os.path.isfile, files), patience)
        for artifact in artifacts:
            with contextlib.suppress(Exception):
                if seconds := artifact.size // _SLOWEST_UPLOAD:
                    artifact.wait(seconds)


def _upload(real: Run, paths: Iterable[str], patience: float) -> None:
    """Until they are up, or no byte has moved for `patience` seconds. W&B sends none twice."""
    sizes = {path: os.path.getsize(path) for path in paths}
    if (size := sum(sizes.values())) < _LARGE or (poll := UPLOADED.read(real)) is None:
        return
    for path in sizes:
        real.save(glob.escape(path), base_path=real.dir, policy="now")
    to_start = _SECONDS_TO_START + size / _HASHED_A_SECOND
    uploaded, moved_at = 0, time.monotonic()
    while True:
        stats = poll().wait_or(timeout=patience).response.poll_exit_response.pusher_stats
        if stats.uploaded_bytes != uploaded:
            uploaded, moved_at = stats.uploaded_bytes, time.monotonic()
        # Until a changed file starts, the counts are those of its earlier upload.
        seems_done = uploaded >= max(size, stats.total_bytes)
        if time.monotonic() - moved_at > to_start + (0 if seems_done else patience):
            return
        time.sleep(_POLL_SECONDS)
