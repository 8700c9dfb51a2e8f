"""Says what a backend never took, and saves it, so that it is not lost with the process."""

import functools
import secrets
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent import futures
from dataclasses import replace
from pathlib import Path

from ..._utils.background import in_background
from ..._utils.problems import COMMAND, describe
from ..._utils.storage import is_remote
from ...values.item import Item
from ...values.notices import Upload
from ...values.scalars.rows import Rows
from ..preemption import before_the_kill
from ..run import Run
from ..store import TABLES_RECORD, write_record
from ..trial import lasting_directory
from .contents import NOTE

# It is hidden, so that no search for runs takes what is in it for one.
FOLDER = ".undelivered"
_SECONDS_A_PLACE, _SECONDS_AN_ITEM, _LEAST_SECONDS = 5.0, 0.05, 1.0


def rescue(
    rows: Sequence[Rows], items: Sequence[Item], run: Run, target: str | None, logs: Sequence[Path]
) -> str:
    """Writes datatables into the first place that takes them, beginning with the run's `logs`.

    Returns the end of a sentence that says what was not delivered.
    """
    from . import writing  # noqa: F401  # It loads pyarrow, which must not count as a slow disk.

    problem: BaseException | None = None
    for folder in _folders(logs):
        saving = in_background(functools.partial(_save, rows, items, run, folder))
        seconds = before_the_kill(_SECONDS_A_PLACE + _SECONDS_AN_ITEM * len(items))
        futures.wait([saving], max(seconds, _LEAST_SECONDS))
        problem = saving.exception() if saving.done() else TimeoutError("no disk answers")
        if problem is None:
            place = shlex.quote(str(folder))
            command = f"replay {place} --to {target}" if target else f"show {place}"
            purpose = "send" if target else "see"
            return f". They are saved on disk. To {purpose} them, run: {COMMAND} {command}"
    return f", and could not be saved either ({describe(problem or OSError())})."


def _folders(logs: Sequence[Path]) -> Iterator[Path]:
    """The temporary folder comes last, since a cluster wipes it with the job."""
    name = secrets.token_hex(4)
    yield from (folder / FOLDER / name for folder in logs)
    for root, inside in (
        (lasting_directory, Path("runs", FOLDER, name)),
        (tempfile.gettempdir, Path(f"callbacks-undelivered-{name}")),
    ):
        try:
            folder = root() / inside
        except OSError:  # It was deleted, or has no room.
            continue
        yield folder


def _save(rows: Sequence[Rows], items: Sequence[Item], run: Run, folder: Path) -> None:
    from .writing import TableFiles

    if not is_remote(folder):
        is_among_the_logs = folder.parent.name == FOLDER  # All users share the temporary folder.
        folder.mkdir(0o777 if is_among_the_logs else 0o700, parents=True)
    files = TableFiles(folder, replaces_from=None)
    try:
        try:
            for block in rows:
                files.add_rows(block)
            for item in items:
                if not isinstance(item.value, Upload):
                    files.add_item(item)
        finally:
            files.close()
        notes = {"closed": True, NOTE: files.contents}
        write_record(folder / TABLES_RECORD, replace(run, preempted=False, notes=notes))
    except OSError:
        if not is_remote(folder):  # Half a copy is of no use, and the disk needs the room.
            shutil.rmtree(folder, ignore_errors=True)
        raise
