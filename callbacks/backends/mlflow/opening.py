"""Finds the MLflow store and the run: the user's own, the job's, an earlier one or a new one."""

import itertools
import os
import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ..._utils.modules import loaded
from ..._utils.problems import warn
from ..._utils.retrying import RefusedError
from ...metrics.export.context import RunContext
from ..shared.paths import lasting_path
from .file_store import remove_empty_metrics

ID_TAG = "fit_callbacks.id"


class RunOptions(NamedTuple):
    experiment: str | None
    name: str | None
    tracking_uri: str | None


class Surroundings(NamedTuple):
    """What MLflow keeps for each thread, and so has to be taken on the caller's."""

    tracking_uri: str | None
    open_run_id: str | None
    experiment_id: str | None


def surroundings(options: RunOptions, offline: bool) -> Surroundings:
    mlflow = loaded("mlflow")
    their_uri = mlflow.get_tracking_uri() if mlflow else os.environ.get("MLFLOW_TRACKING_URI")
    active = mlflow.active_run() if mlflow else None
    uri = options.tracking_uri or their_uri or None
    if offline:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        if uri is not None and not is_local(uri):
            local = f"sqlite:///{lasting_path('mlflow.db')}"
            warn(
                f"Logging is in offline mode, so the MLflow run goes to {local}, and not to "
                f"{shown(uri)}."
            )
            return Surroundings(local, None, None)
    if their_uri and uri not in (their_uri, absolute(their_uri)):  # Their run is in another store.
        return Surroundings(uri, None, None)
    # `mlflow.set_experiment` sets this variable.
    experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID")
    return Surroundings(uri, active.info.run_id if active else job_run_id(), experiment_id)


def in_azure_job() -> bool:
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    return "AZUREML_RUN_ID" in os.environ or (
        uri.startswith("azureml:") and job_run_id() is not None
    )


def job_run_id() -> str | None:
    """`MlflowClient` does not read these by itself."""
    return os.environ.get("MLFLOW_RUN_ID") or os.environ.get("AZUREML_RUN_ID") or None


def is_local(uri: str) -> bool:
    scheme = urlsplit(uri).scheme.partition("+")[0]
    return scheme in ("file", "sqlite") or (len(scheme) < 2 and not uri.startswith("databricks"))


def absolute(uri: str) -> str:
    """MLflow keeps one store for each URI, which a change of directory would pull from under it."""
    relative = re.fullmatch(r"(sqlite:///|file:|)((?!databricks|/)[^:]+)", uri)
    return f"{relative[1]}{os.path.normpath(lasting_path(relative[2]))}" if relative else uri


def shown(uri: str) -> str:
    """Without a password or a token."""
    parts = urlsplit(uri)
    if not parts.netloc:
        return uri
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def adopt(client: Any, run_id: str, options: RunOptions) -> Any:
    run = client.get_run(run_id)
    overruled = [f"name={options.name!r}"] if options.name not in (None, run.info.run_name) else []
    if (
        options.experiment
        and options.experiment != client.get_experiment(run.info.experiment_id).name
    ):
        overruled.append(f"experiment={options.experiment!r}")
    if overruled:
        warn(
            "MLflowCallback writes to the MLflow run that is already open, so it ignores "
            f"{', '.join(overruled)}. Leave these out, or end that run first."
        )
    return run


def own_run(client: Any, context: RunContext, options: RunOptions, found: Surroundings) -> Any:
    try:
        return _own_run(client, context, options, found)
    except ValueError:
        if not remove_empty_metrics(str(client.tracking_uri)):
            raise
        return _own_run(client, context, options, found)


def _own_run(client: Any, context: RunContext, options: RunOptions, found: Surroundings) -> Any:
    record = context.run
    if record.backend_id is not None and (run := _if_it_exists(client, record.backend_id)):
        if run.info.lifecycle_stage != "deleted":
            return run
        context.warn_once(
            "deleted",
            f"The MLflow run {record.name!r} was deleted, so the fit goes on in a new one, without "
            "the earlier steps. To have them, restore that run before you resume.",
        )
    experiment = _experiment_id(client, options.experiment, found.experiment_id)
    if earlier := client.search_runs([experiment], f"tags.`{ID_TAG}` = '{record.id}'"):
        run = earlier[0]
        finished = run.info.status == "FINISHED" and run.data.metrics
        if not (finished and context.first_step == 0):  # A new fit must not mix into that one.
            return run
    record.rename(_free_name(client, experiment, record.name))
    return client.create_run(experiment, run_name=record.name, tags={ID_TAG: record.id})


def _if_it_exists(client: Any, run_id: str) -> Any:
    try:
        return client.get_run(run_id)
    except Exception as error:
        if getattr(error, "error_code", None) != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def _experiment_id(client: Any, name: str | None, set_by_user: str | None) -> str:
    if name is None and set_by_user:
        return set_by_user
    name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not name and str(client.tracking_uri).startswith("databricks"):
        return _of_the_notebook()
    experiment = client.get_experiment_by_name(name := name or "Default")
    return str(client.create_experiment(name) if experiment is None else experiment.experiment_id)


def _of_the_notebook() -> str:
    """Databricks has no default experiment, but gives a notebook or a job one of its own."""
    from mlflow.tracking.default_experiment import DEFAULT_EXPERIMENT_ID, registry

    if (found := registry.get_experiment_id()) in (None, DEFAULT_EXPERIMENT_ID):
        raise RefusedError(
            "Databricks has no default experiment outside a notebook or a job. Pass a path in the "
            'workspace, as in MLflowCallback(experiment="/Shared/name")'
        )
    return str(found)


def _free_name(client: Any, experiment: str, wanted: str) -> str:
    if "'" in wanted or "\\" in wanted:  # MLflow's filters cannot quote these.
        return wanted
    names = (wanted if attempt == 1 else f"{wanted}-{attempt}" for attempt in itertools.count(1))
    return next(
        name
        for name in names
        if not client.search_runs([experiment], f"tags.`mlflow.runName` = '{name}'", max_results=1)
    )
