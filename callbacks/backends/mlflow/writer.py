"""Writes one run through `MlflowClient`, which is imported in the background."""

import itertools
import os
import shlex
import tempfile
import weakref
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from ..._utils.config import Config
from ..._utils.problems import describe
from ...metrics.export.backend import Writer
from ...metrics.export.context import RunContext
from ...metrics.progress import Location
from ...runs.preemption import Preempted
from ...runs.run import NON_FINITE_LOSS
from ...runs.trial import PRUNED
from ...values.item import Item
from ...values.kinds import KINDS
from ...values.notices import RunFile, Upload
from ...values.scalars.rows import Rows
from ..shared.names import Stems, safe_name, with_hash
from . import abandoned, opening
from .batches import Batches, Limits

_LONGEST_PARAM, _LONGEST_AZURE_PARAM = 6000, 500
_FORBIDDEN = r"[^\w ./-]" if os.name == "nt" else r"[^\w ./:-]"


class MLflowWriter(Writer):
    replay_target = "mlflow"

    def __init__(self, context: RunContext, options: opening.RunOptions) -> None:
        super().__init__(context)
        self._options = options
        self._client: Any = None
        self._run_id = ""
        self._uri = ""
        self._params: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._stems = Stems()
        self._unsent: weakref.WeakKeyDictionary[Rows, Batches] = weakref.WeakKeyDictionary()
        self._abandoned: abandoned.AbandonedValues | None = None
        self._metric_limits, self._param_limits = Limits(1000, 1000), Limits(100, 100)

    def prepare(self) -> None:
        self._found = opening.surroundings(self._options, self.context.mode == "offline")

    def open(self) -> None:
        from mlflow import MlflowClient

        client = self._client = MlflowClient(self._found.tracking_uri)
        if self._found.open_run_id is not None:
            run = opening.adopt(client, self._found.open_run_id, self._options)
        else:
            run = opening.own_run(client, self.context, self._options, self._found)
            self.context.run.set_backend_id(run.info.run_id)
            if run.info.status != "RUNNING":
                client.update_run(run.info.run_id, "RUNNING")
        self._run_id, self._params = run.info.run_id, dict(run.data.params)
        self._tags = dict(run.data.tags)
        if self.context.first_step is not None:
            self._abandoned = abandoned.AbandonedValues(run, self.context.first_step)
        if (trial := self.context.run.trial) is not None:
            self._set_tag("sweep", trial.sweep)
            self._set_tag("trial", trial.name)
        self._uri = uri = str(client.tracking_uri)
        if uri.startswith("azureml"):
            self._metric_limits = Limits(entries=250, keys=50)
        if uri.startswith("http"):
            page = f"#/experiments/{run.info.experiment_id}/runs/{self._run_id}"
            self.location = Location("MLflow", f"{opening.shown(uri).rstrip('/')}/{page}")
        else:
            command = f"mlflow ui --backend-store-uri {shlex.quote(uri)}"
            self.location = Location(
                "MLflow", f"run {self._run_id}", command if opening.is_local(uri) else None
            )

    def write_config(self, config: Config) -> None:
        from mlflow.entities import Param

        longest = _LONGEST_AZURE_PARAM if self._uri.startswith("azureml") else _LONGEST_PARAM
        added = {}
        for key, value in config.items():
            text, name = str(value)[:longest], safe_name(key, _FORBIDDEN)
            # A param cannot change, so a new value gets a numbered name.
            names = (name if n == 1 else f"{name}.{n}" for n in itertools.count(1))
            name = next(name for name in names if self._params.get(name, text) == text)
            if name not in self._params:
                added[name] = text
        params = Batches(
            itertools.starmap(Param, added.items()), self._param_limits, self._check_server
        )
        try:
            params.send(lambda batch: self._log_batch(params=batch), self._report_params)
        finally:
            self._params |= {param.key: param.value for param in params.done}

    def write(self, rows: Rows) -> None:
        from mlflow.entities import Metric

        if rows not in self._unsent:
            metrics = (
                Metric(self._name_of(key), float(value), round(row.time * 1000), row.step)
                for row in rows
                for key, value in row.values.items()
            )
            self._unsent[rows] = Batches(metrics, self._metric_limits, self._check_server)
        self._unsent[rows].send(lambda batch: self._log_batch(metrics=batch), self._report_metrics)
        del self._unsent[rows]
        if self._abandoned is not None:
            self._abandoned.note(rows, self._name_of)

    def takes(self, kind: str) -> bool:
        return kind in (*KINDS, RunFile.kind, Upload.kind)

    def write_item(self, item: Item) -> None:
        from ..shared.files import files_of

        if isinstance(item.value, Upload):
            self._client.log_artifacts(self._run_id, item.value.folder, "checkpoints")
            return
        if isinstance(item.value, RunFile):
            stem, files = PurePosixPath(item.key), {"": item.value.text.encode()}
        else:
            stem = PurePosixPath("media", self._stems.of(item.key, item.step))
            files = files_of(item.value)
        with tempfile.TemporaryDirectory() as scratch:
            for ending, content in files.items():
                Path(scratch, stem.name + ending).write_bytes(content)
            folder = str(stem.parent) if stem.parent.name else None
            self._client.log_artifacts(self._run_id, scratch, folder)
        self._stems.use(item.key, item.step)

    def close(self, error: BaseException | None) -> None:
        run = self.context.run
        loss = run.non_finite_loss
        self._set_tag(NON_FINITE_LOSS, None if loss is None else str(loss))
        self._set_tag(PRUNED, "true" if run.pruned else None)
        if self._abandoned is not None:
            self._mark_abandoned(self._abandoned.description())
        if self._found.open_run_id is None:
            failure = "KILLED" if isinstance(error, KeyboardInterrupt | Preempted) else "FAILED"
            status = failure if run.failed else "KILLED" if run.pruned else "FINISHED"
            self._client.set_terminated(self._run_id, status)

    def _mark_abandoned(self, description: str | None) -> None:
        self._set_tag(abandoned.TAG, description)
        if description is not None and not self.context.run.failed:  # Or it may yet get there.
            self.context.warn_once(
                "abandoned",
                "MLflow's table of runs shows values of an abandoned attempt, which went further "
                f"than this one, and MLflow cannot delete them: {description.partition('; ')[0]}. "
                f"The run's tag {abandoned.TAG!r} lists each such key.",
            )

    def _check_server(self) -> None:
        self._client.get_run(self._run_id)

    def _set_tag(self, name: str, value: str | None) -> None:
        if value is None and name in self._tags:
            self._client.delete_tag(self._run_id, name)
            del self._tags[name]
        elif value != self._tags.get(name):
            self._client.set_tag(self._run_id, name, value)
            self._tags[name] = value

    def _log_batch(self, **batch: Any) -> None:
        self._client.log_batch(self._run_id, **batch, synchronous=True)

    def _report_params(self, params: list[Any], error: Exception) -> None:
        key = params[0].key
        message = (
            f"MLflow refused the hyperparameter {key!r} ({describe(error)}). The other "
            "hyperparameters are still logged."
        )
        self.context.warn_once(("refused param", key), message, error)

    def _report_metrics(self, metrics: list[Any], error: Exception) -> None:
        key = metrics[0].key
        self.context.warn_once(
            ("refused metric", key),
            f"MLflow refused {key!r} at step {metrics[0].step} ({describe(error)}). More values "
            "of that key may be missing. The other keys are still logged.",
            error,
        )

    def _name_of(self, key: str) -> str:
        """One key that MLflow does not allow would make it refuse the whole batch."""
        if key not in self._names:
            name = safe_name(key, _FORBIDDEN)
            in_files = opening.is_local(self._uri) and "sqlite" not in urlsplit(self._uri).scheme
            if in_files and any(_nested(name, other) for other in self._names.values()):
                name = with_hash(name.replace("/", "_"), key)
            self._names[key] = name
        return self._names[key]


def _nested(one: str, other: str) -> bool:
    """The file store cannot hold both `a` and `a/x`."""
    return one.startswith(f"{other}/") or other.startswith(f"{one}/")
