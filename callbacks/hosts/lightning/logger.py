"""The logger that passes on to the callbacks what code sends to `self.logger`."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from lightning.fabric import Fabric
from lightning.fabric.loggers.logger import rank_zero_experiment
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only

from ..._utils.modes import effective_mode
from ..._utils.problems import Reporter, describe
from ..frames import callers, nearest_receiver, variables_of
from ..loops import imported_class
from .experiment import Experiment, as_config
from .hyperparameters import NOT_HYPERPARAMETERS, saved_hyperparameters
from .relay import Relay
from .wandb_media import as_images, as_table, as_wandb_media

_NAMESPACES = ("lightning.pytorch", "pytorch_lightning")
_NO_CALLBACKS = (
    "Values logged through LightningLogger are not written: it only passes them to callbacks such "
    "as TensorBoardCallback, and the Fabric has none. Pass both, as in "
    "Fabric(callbacks=callbacks.standard(), loggers=[LightningLogger()])."
)


class LightningLogger(TensorBoardLogger):
    """Hands the trainer's callbacks what code sends to `self.logger` and `trainer.logger`.

    It writes nothing itself. It has the methods of `TensorBoardLogger` and of `WandbLogger`, and
    its `experiment` has those of a `SummaryWriter` and of a W&B run. It also serves a `Fabric`.

    Args:
        save_dir, name, version: Lightning keeps checkpoints and its own files in
            `<save_dir>/<name>/<version>`. By default that is where its default logger has them:
            `lightning_logs/version_<the next free number>`, in the trainer's `default_root_dir`.

    Example:
        Trainer(callbacks=callbacks.standard("digits"), logger=callbacks.LightningLogger())
        Fabric(callbacks=callbacks.standard("digits"), loggers=[callbacks.LightningLogger()])
    """

    def __init__(
        self,
        save_dir: str | os.PathLike[str] | None = None,
        name: str | None = "lightning_logs",
        version: int | str | None = None,
    ) -> None:
        super().__init__(os.fspath(save_dir or "."), name, version)
        self.relay = Relay()
        self.relay.root = None if save_dir is None else os.fspath(save_dir)
        self.relay.on_connect = self._make_folder
        # Lightning asks for the graph as it starts, and then calls `save`. The user may ask before.
        self._graph_requests: list[Any] = []
        self._stand_in: Experiment | None = None
        self._reporter = Reporter()
        if other := sys.modules.get("pytorch_lightning.loggers"):
            # Its trainer asks only its own kind of logger for a `log_dir`.
            other.TensorBoardLogger.register(LightningLogger)

    @property
    def save_dir(self) -> str:
        if self.relay.root is None:  # The trainer asks before it calls any callback.
            kinds = filter(None, (imported_class(f"{name}:Trainer") for name in _NAMESPACES))
            trainer = next(filter(None, map(nearest_receiver, kinds)), None)
            self.relay.root = os.getcwd() if trainer is None else trainer.default_root_dir
        return self.relay.root

    @property
    def root_dir(self) -> str:
        return os.path.join(self.save_dir, self.name)

    @property
    @rank_zero_experiment
    def experiment(self) -> Any:
        relay = self._connected()
        if self._stand_in is None:
            self._stand_in = Experiment(relay, lambda: self.log_dir)
        return self._stand_in

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """With no step, or with the trainer's current one, the values join the step under way."""
        self._connected().log_metrics(metrics, step)

    @rank_zero_only
    def log_hyperparams(
        self, params: Any, metrics: Any = None, step: int | None = None, **_: Any
    ) -> None:
        config = as_config(params)
        if (trainer := self._connected().trainer) is not None:  # The callbacks read the saved ones.
            saved = as_config(saved_hyperparameters(trainer, "hparams_initial"))
            config = {
                name: value
                for name, value in config.items()
                if name not in NOT_HYPERPARAMETERS and (name, value) not in saved.items()
            }
        if config:
            self.relay.log_config(config)
            self.hparams.update(config)
        if metrics is not None:
            self.relay.log(
                metrics if isinstance(metrics, Mapping) else {"hp_metric": metrics}, step
            )

    @rank_zero_only
    def log_image(self, key: str, images: list[Any], step: int | None = None, **each: Any) -> None:
        """Each keyword, such as `caption`, is a list with an entry for each image."""
        with self._warning_of_errors(key):
            self._connected().log(as_images(key, images, each), step)

    @rank_zero_only
    def log_table(
        self,
        key: str,
        columns: list[str] | None = None,
        data: Any = None,
        dataframe: Any = None,
        step: int | None = None,
    ) -> None:
        with self._warning_of_errors(key):
            self._connected().log({key: as_table(columns, data, dataframe)}, step)

    log_text = log_table

    @rank_zero_only
    def log_audio(self, key: str, audios: list[Any], step: int | None = None, **each: Any) -> None:
        with self._warning_of_errors(key):
            self._connected().log({key: as_wandb_media("Audio", audios, each)}, step)

    @rank_zero_only
    def log_video(self, key: str, videos: list[Any], step: int | None = None, **each: Any) -> None:
        with self._warning_of_errors(key):
            self._connected().log({key: as_wandb_media("Video", videos, each)}, step)

    def watch(self, model: Any, log: Any = "gradients", log_freq: int = 100, **more: Any) -> None:
        self.experiment.watch(model, log=log, log_freq=log_freq, **more)

    def use_artifact(self, artifact: str, artifact_type: str | None = None) -> Any:
        return self.experiment.use_artifact(artifact, type=artifact_type)

    @rank_zero_only
    def log_graph(self, model: Any, input_array: Any = None) -> None:
        if input_array is None and self.relay.awaits_start and _asks_for_a_graph(model):
            self._graph_requests.append(model)
        else:
            inputs = model.example_input_array if input_array is None else input_array
            self.experiment.add_graph(model, inputs)

    def save(self) -> None:
        """The callbacks write by themselves."""
        requests, self._graph_requests = self._graph_requests, []
        if requests:
            self.relay.note_start()
        for model in requests[:-1]:
            self.experiment.add_graph(model, model.example_input_array)

    @rank_zero_only
    def finalize(self, status: str) -> None:
        self._graph_requests = []
        self._connected().note_end(has_failed=status == "failed")

    def set_relay(self, relay: Relay) -> None:
        self.relay, self._stand_in = relay, None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_stand_in": None, "_graph_requests": []}

    def _connected(self) -> Relay:
        """A Trainer calls our callbacks by itself. A Fabric has to be asked to."""
        if not self.relay.has_a_loop and (fabric := _fabric_of(self)) is not None:
            fabric.call("on_logger_used")
            if not self.relay.has_a_loop:
                self.relay.note_no_callbacks(_NO_CALLBACKS)
        return self.relay

    @rank_zero_only
    def _make_folder(self) -> None:
        """So that the next job takes another version, and code can save its own files there."""
        if effective_mode(None) != "disabled":
            get_filesystem(self.log_dir).makedirs(self.log_dir, exist_ok=True)

    @contextlib.contextmanager
    def _warning_of_errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError, LookupError, AttributeError, OSError) as error:
            self._reporter.report(
                key, f"{key!r} was not logged ({describe(error)}). Check the call's arguments."
            )


def _fabric_of(logger: LightningLogger) -> Fabric | None:
    """One that a running call has at hand, since Fabric tells its loggers nothing."""
    kinds = (Fabric, imported_class("lightning_fabric:Fabric") or Fabric)
    values = (value for frame in callers() for value in variables_of(frame).values())
    return next((v for v in values if issubclass(type(v), kinds) and logger in v.loggers), None)


def _asks_for_a_graph(module: LightningModule) -> bool:
    """Whether it has a running trainer that does."""
    try:
        trainer = module.trainer
    except (AttributeError, RuntimeError):
        return False
    return trainer.state.status == "running" and getattr(trainer, "enable_autolog_hparams", True)
