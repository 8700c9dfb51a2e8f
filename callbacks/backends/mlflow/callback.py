"""The callback that writes a run to MLflow or Azure ML, and its arguments."""

import os

from typing_extensions import Unpack

from ..._utils.arguments import checked_text
from ..destination import Destination, Options, handle_of
from .backend import MLflowBackend, check_installed


class MLflowCallback(Destination):
    """Writes a run to MLflow, or to the job's run in Azure ML. It needs the `mlflow` extra.

    A run that is already open, by `mlflow.start_run()` or by `MLFLOW_RUN_ID`, is joined and left
    open.

    Args:
        experiment: The experiment's name. It is created if need be.
        name: The run's name. By default it is made from the start time and a short id.
        tracking_uri: The store or the server. The default is MLflow's own.

    The other keywords are those of every destination: see docs/destinations.md.
    """

    def __init__(
        self,
        experiment: str | None = None,
        name: str | None = None,
        tracking_uri: str | os.PathLike[str] | None = None,
        **options: Unpack[Options],
    ) -> None:
        uri = os.fspath(tracking_uri) if isinstance(tracking_uri, os.PathLike) else tracking_uri
        backend = MLflowBackend(
            checked_text("experiment", experiment),
            checked_text("name", name),
            checked_text("tracking_uri", uri),
        )
        super().__init__(backend, **options)
        if handle_of(self).mode != "disabled":
            check_installed()
