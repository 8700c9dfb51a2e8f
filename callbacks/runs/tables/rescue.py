"""Says what a backend never took, and saves it, so that it is not lost with the process."""

import shlex
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..._utils.problems import COMMAND, describe
from ...values.item import Item
from ...values.notices import Upload
from ...values.scalars.rows import Rows
from ..run import Run
from ..store import TABLES_RECORD, write_record
from .contents import NOTE


def rescue(rows: Iterable[Rows], items: Iterable[Item], run: Run, target: str | None) -> str:
    """Writes datatables to the temporary folder, which is rarely the disk that failed.

    Returns the end of a sentence that says what was not delivered.
    """
    try:
        folder = _save(rows, items, run)
    except OSError as error:
        return f", and could not be saved either ({describe(error)})."
    command = f"replay {folder} --to {target}" if target else f"show {folder}"
    purpose = "send" if target else "see"
    return f". They are saved on disk. To {purpose} them, run: {COMMAND} {command}"


def _save(rows: Iterable[Rows], items: Iterable[Item], run: Run) -> str:
    from .writing import TableFiles  # Here, since it loads pyarrow.

    folder = Path(tempfile.mkdtemp(prefix="callbacks-undelivered-"))
    files = TableFiles(folder, replaces_from=None)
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
    return shlex.quote(str(folder))
