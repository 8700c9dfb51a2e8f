"""Says what a backend never took, and saves it, so that it is not lost with the process."""

import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..._utils.problems import COMMAND, describe
from ...pipeline.recording.captures import Pending
from ...values.notices import Upload
from ...values.scalars.rows import Rows
from ..run import Run
from .format import tables_ledger


def rescue(rows: Sequence[Rows], items: Sequence[Pending], run: Run, target: str | None) -> str:
    """Writes datatables to the temporary folder, which is rarely the disk that failed."""
    steps = [pending.step for pending in items]
    steps += [int(step) for block in rows for step in (block.steps.min(), block.steps.max())]
    message = f"Steps {min(steps)} to {max(steps)} were not delivered"
    try:
        folder = _save(rows, items, run)
    except OSError as error:
        return f"{message}, and could not be saved either ({describe(error)})."
    command = f"replay {folder} --to {target}" if target else f"show {folder}"
    return f"{message}. They are saved for this command: {COMMAND} {command}"


def _save(rows: Sequence[Rows], items: Sequence[Pending], run: Run) -> str:
    from .writing import TableFiles

    folder = Path(tempfile.mkdtemp(prefix="callbacks-undelivered-"))
    tables_ledger(lambda name: folder).save(replace(run, notes={"closed": True}))
    files = TableFiles(folder, replaces_from=None)
    try:
        for block in rows:
            files.add_rows(block)
        for pending in items:
            if pending.capture.kind == Upload.kind:
                continue
            if pending.capture.has_arrived and (item := pending.item()) is not None:
                files.add_item(item)
    finally:
        files.close()
    return shlex.quote(str(folder))
