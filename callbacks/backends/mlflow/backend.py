"""The MLflow backend, which also serves Azure ML."""

import importlib.util

from ...metrics.export.backend import Backend, Writer
from ...metrics.export.context import RunContext
from .opening import RunOptions, absolute


class MLflowBackend(Backend):
    label = "MLflow"

    def __init__(self, experiment: str | None, name: str | None, tracking_uri: str | None) -> None:
        self.name = name
        self._options = RunOptions(experiment, name, tracking_uri and absolute(tracking_uri))

    def writer(self, context: RunContext) -> Writer:
        from .writer import MLflowWriter

        return MLflowWriter(context, self._options)


def check_installed() -> None:
    if importlib.util.find_spec("mlflow") is None:
        raise ModuleNotFoundError(
            "Writing to MLflow needs the mlflow extra of fit-callbacks. "
            "Run: pip install mlflow-skinny sqlalchemy alembic",
            name="mlflow",
        )
