"""The MLflow backend, which also serves Azure ML."""

import importlib.util
import os

from ...pipeline.export.backend import Backend, Context, Writer


class MLflowBackend(Backend):
    label = "MLflow"

    def __init__(self, experiment: str | None, name: str | None, tracking_uri: str | None) -> None:
        self.experiment = experiment
        self.name = name
        self.tracking_uri = tracking_uri

    def writer(self, context: Context) -> Writer:
        from .writer import MLflowWriter

        return MLflowWriter(context, self)


def check_installed() -> None:
    if importlib.util.find_spec("mlflow") is None:
        raise ModuleNotFoundError(
            "Writing to MLflow needs the mlflow extra of fit-callbacks. "
            "Run: pip install mlflow-skinny sqlalchemy alembic",
            name="mlflow",
        )


def in_azure_job() -> bool:
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    return "AZUREML_RUN_ID" in os.environ or (
        uri.startswith("azureml:") and job_run_id() is not None
    )


def job_run_id() -> str | None:
    """`MlflowClient` does not read these by itself."""
    return os.environ.get("MLFLOW_RUN_ID") or os.environ.get("AZUREML_RUN_ID") or None
