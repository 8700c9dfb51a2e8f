"""The callback that keeps a run's local copy in Arrow tables."""

import os

from typing_extensions import Unpack

from ..._utils.arguments import check_inside, checked_store, checked_text
from ..destination import Destination, Options
from ..shared.paths import lasting_path
from .backend import DatatableBackend


class DatatableCallback(Destination):
    """Keeps a local copy of the whole run in two Arrow tables, which `read_run` opens.

    One table holds the scalars, and one the arrays and media. Both can be read during training,
    and survive a kill.

    Args:
        dir: The folder of all runs, or an fsspec URL. It may be a `TensorBoardCallback`'s too.
        name: The run's folder in it. By default it is made from the start time and a short id.
            A name that is taken gets a suffix.

    The other keywords are those of every destination: see docs/destinations.md.
    """

    def __init__(
        self,
        dir: str | os.PathLike[str] = "runs",
        name: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        check_inside(
            "dir", name=checked_text("name", name), continue_run=options.get("continue_run")
        )
        super().__init__(DatatableBackend(checked_store("dir", lasting_path(dir)), name), **options)
