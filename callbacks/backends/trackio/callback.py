"""The callback that writes a run to Trackio, and its arguments."""

from typing_extensions import Unpack

from ..._utils.arguments import checked_text
from ..destination import Destination, Options, handle_of
from .backend import TrackioBackend, check_installed


class TrackioCallback(Destination):
    """Writes a run to Trackio's store on this machine. It needs the `trackio` extra.

    The store is in `TRACKIO_DIR`, or else in Trackio's default folder. `trackio show` opens it.

    Args:
        project: The Trackio project.
        name: The run's name. By default it is made from the start time and a short id.
            A name that is taken gets a suffix.
        group: The run's group. For a trial, the default is the name of its sweep.

    The other keywords are those of every destination: see docs/destinations.md.

    Example:
        TrackioCallback("digits", name="baseline")
    """

    def __init__(
        self,
        project: str = "default",
        name: str | None = None,
        group: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        backend = TrackioBackend(
            checked_text("project", project) or "default",
            checked_text("name", name),
            checked_text("group", group),
        )
        super().__init__(backend, **options)
        if handle_of(self).mode != "disabled":
            check_installed()
