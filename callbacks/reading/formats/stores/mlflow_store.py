"""MLflow's runs, from a SQLite file or a folder such as `mlruns`, through `MlflowClient`."""

import contextlib
import functools
import logging
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...._utils.config import flatten_config
from ...._utils.growing_files import Rewound
from ...._utils.storage import is_remote
from ....backends.mlflow.opening import ID_TAG
from ....runs.trial import PRUNED
from ... import columns
from ...key_meanings import is_training_loss
from ...reader import LogReader, Wanted, literal
from .databases import Copies, Listed, scratch_folder, stamp_of

if TYPE_CHECKING:
    from mlflow import MlflowClient

TABLES = {"experiments", "runs", "metrics", "params"}
_STATUSES = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "failed"}
_SETTINGS = {"MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}


def is_a_runs_folder(inner: list[str], files: list[str]) -> bool:
    return "meta.yaml" in files and "metrics" in inner


def runs_in_folder(folder: Path) -> list[Listed]:
    """Its run, unless that was deleted. Listing it needs no client."""
    if re.search(rb"(?m)^lifecycle_stage: deleted", (meta := (folder / "meta.yaml").read_bytes())):
        return []
    tag, name = folder / "tags" / ID_TAG, folder.resolve().name
    is_a_run = re.search(rb"(?m)^run_(uu)?id:", meta)  # A logged model's folder is much the same.
    return [Listed(name, name, tag.read_text() if tag.exists() else None)] if is_a_run else []


def runs_in_database(path: Path) -> list[Listed]:
    client = _DATABASES.of(path)[0]
    experiments = [one.experiment_id for one in _all_pages(client.search_experiments)]
    search = functools.partial(client.search_runs, experiments, order_by=["attributes.start_time"])
    return [
        Listed(run.info.run_id, run.info.run_name or "", run.data.tags.get(ID_TAG))
        for run in _all_pages(search)
    ]


class MLflowReader(LogReader):
    """`store` is the database, or the run's own folder."""

    def __init__(
        self, path: Path, scalars: Wanted | None, entries: Wanted | None, store: Path, run_id: str
    ) -> None:
        super().__init__(path, scalars, entries)
        self._store, self._run_id = store, run_id

    def begin(self) -> None:
        super().begin()
        self._version: object = None

    def read_as_written(self) -> Iterator[Any]:
        if is_remote(self._store):
            raise ValueError(f"{self.path} is in an object store. Copy it to this machine first.")
        version: object
        if self._store.is_dir():
            parts = (self._store / name for name in ("metrics", "params", "tags"))
            files = [self._store / "meta.yaml", *(p for part in parts for p in part.rglob("*"))]
            client, version = _client_of_folder(self._store.resolve().parent), stamp_of(files)
        else:
            client, version = _DATABASES.of(self._store)
        if version == self._version:
            return
        if self._version is not None:
            raise Rewound
        run, about = client.get_run(self._run_id), self.found
        about.name = run.info.run_name or self._run_id
        about.status = PRUNED if PRUNED in run.data.tags else _STATUSES.get(run.info.status, "open")
        about.config = flatten_config({k: literal(v) for k, v in sorted(run.data.params.items())})
        if commit := run.data.tags.get("mlflow.source.git.commit"):
            about.facts["git/commit"] = commit
        wanted = self.wants_scalar or (lambda _: False)
        if keys := [key for key in run.data.metrics if wanted(key) or is_training_loss(key)]:
            curves = [_curve(client.get_metric_history(self._run_id, key)) for key in keys]
            key_ids = np.repeat(np.arange(len(keys)), [len(steps) for steps, _, _ in curves])
            steps, times, values = map(np.concatenate, zip(*curves, strict=True))
            yield from columns.in_batches(steps, times, keys, key_ids, values)
        self._version = version


def _curve(metrics: list[Any]) -> tuple[Any, Any, Any]:
    steps = np.array([one.step for one in metrics], np.int64)
    times = np.array([one.timestamp for one in metrics]) / 1000
    values = np.array([one.value for one in metrics], float)
    is_clamped = np.abs(values) == sys.float_info.max  # SQL has no inf.
    values[is_clamped] *= np.inf
    if not steps.any():  # `log_metric` with no step gives each value step 0.
        steps = np.arange(len(steps))
    return steps, times, values


def _all_pages(search: Any) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))


@contextlib.contextmanager
def _opening() -> Iterator[None]:
    """MLflow would say that it migrates a database, which is only our copy."""
    before = {name: os.environ.get(name) for name in _SETTINGS}
    level = logging.root.manager.disable
    os.environ.update(_SETTINGS)
    logging.disable(max(level, logging.INFO))
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"Reading MLflow's store needs {error.name}. "
            "Run: pip install mlflow-skinny sqlalchemy alembic"
        ) from None
    finally:
        logging.disable(level)
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _client_of_copy(copy: Path) -> "tuple[MlflowClient, object]":
    """With a token that is new for each copy."""
    with _opening():
        import alembic.util
        import mlflow.db

        try:
            mlflow.db.upgrade.callback(uri := f"sqlite:///{copy}")
        except alembic.util.CommandError as error:
            raise ValueError(
                f"It was written by a newer MLflow than {mlflow.__version__} ({error}). "
                "Run: pip install --upgrade mlflow-skinny"
            ) from None
        return mlflow.MlflowClient(uri), object()


@functools.cache
def _client_of_folder(experiment: Path) -> "MlflowClient":
    """The client adds folders to a store's root, so it gets one of its own, with a link."""
    with _opening():
        from mlflow import MlflowClient

        root = scratch_folder()
        (root / experiment.name).symlink_to(experiment, target_is_directory=True)
        return MlflowClient(root.as_uri())


_DATABASES = Copies(_client_of_copy)
