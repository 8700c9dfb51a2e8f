"""A `LightningLogger`'s `.experiment`, which stands for a `SummaryWriter` and for a W&B run."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..._utils.config import Config, flatten_config
from ..._utils.config_objects import fields_of
from ..._utils.problems import Reporter, describe, warn
from ...backends.tensorboard.private import events_of
from ...backends.wandb.backend import NoRun
from ...values.native import TensorBoardEvents
from ...values.value import Value
from ...writers.summary.as_values import as_values
from ...writers.summary.methods import SummaryMethods
from .relay import Relay


class Experiment(SummaryMethods):
    """What else a `wandb.Run` has goes to the `WandbCallback`'s."""

    def __init__(self, relay: Relay, folder: Callable[[], str]) -> None:
        self._relay, self._folder = relay, folder
        self._reporter = Reporter()
        self._kinds: dict[str, str] = {}
        self.config = _Entries(self._log_config, lambda: relay.known_values()[0])
        self.summary = _Entries(self._log_summary, lambda: relay.known_values()[1])

    def get_logdir(self) -> str:
        return self._folder()

    @property
    def log_dir(self) -> str:
        return self.get_logdir()

    @property
    def id(self) -> str:
        run = self._relay.run()
        return run.backend_id or run.id

    @property
    def name(self) -> str:
        return self._relay.run().name

    @property
    def dir(self) -> str:
        """W&B's folder for the run's files in a fit, and otherwise the logger's own."""
        run = self._relay.wandb_run() if self._relay.is_in_a_fit else None
        if not run:
            self._relay.on_connect()
        return str(run.dir if run else self.get_logdir())

    def log(
        self, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None
    ) -> None:
        """As `wandb.log`. A step's values are one row, so there is nothing to `commit`."""
        values = dict(data)
        # With Lightning's WandbLogger, this key is how a row names its step.
        self._relay.log(values, values.pop("trainer/global_step", step))

    def flush(self) -> None:
        """Everything is written within about a second."""

    def close(self) -> None:
        """The end of the fit finishes the run."""

    finish = close

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("_", "add_")):
            raise AttributeError(name)
        from wandb.sdk.wandb_run import Run  # Older versions have no `wandb.Run`.

        if callable(getattr(Run, name)):
            return functools.partial(self._relay.call_wandb, name)
        if (run := self._relay.wandb_run()) is None:
            self._reporter.report(
                name,
                f"logger.experiment.{name} is only a placeholder, because no W&B run is open in "
                f"this process. For the real value, add a WandbCallback and read its .run.{name} "
                "on rank 0 once training has begun.",
            )
        return getattr(NoRun() if run is None else run, name)

    def _add(self, method: str, **arguments: Any) -> None:
        try:
            if method == "add_events":
                values = {method: TensorBoardEvents(arguments["events"])}
            elif method == "add_hparams":
                self._log_config(arguments["hparam_dict"])
                values = as_values(method, arguments)
            elif not (values := as_values(method, arguments)) and method != "add_scalars":
                values = {method: TensorBoardEvents(events_of(method, arguments))}
        except Exception as error:
            subject = arguments.get("tag", method)
            return self._reporter.report(
                subject,
                f"{subject!r} was not logged ({describe(error)}). Check the arguments of {method}.",
            )
        keyed = {self._key_for(tag, value): value for tag, value in values.items()}
        self._relay.log(keyed, arguments.get("global_step"))

    def _key_for(self, tag: str, value: Any) -> str:
        """A key holds one kind of value, and torch lets a text or an embedding share a tag."""
        kind = value.kind if isinstance(value, Value) else "scalar"
        return tag if self._kinds.setdefault(tag, kind) == kind else f"{tag}_{kind}"

    def _log_config(self, config: Any) -> None:
        self._relay.log_config(as_config(config))

    def _log_summary(self, entries: Mapping[str, Any]) -> None:
        texts = {name: value for name, value in entries.items() if isinstance(value, str)}
        if texts:
            self._log_config(texts)
        self._relay.log({name: v for name, v in entries.items() if name not in texts}, None)


def as_config(given: Any) -> Config:
    """Lightning's loggers also take None, and W&B any object with attributes."""
    if given is None:
        return {}
    if fields_of(given) is None and hasattr(given, "__dict__"):
        public = (name for name in dir(given) if not name.startswith("_"))
        given = {
            n: value for n in public if not inspect.isroutine(value := getattr(given, n, None))
        }
    try:
        return flatten_config(given)
    except TypeError as error:
        warn(f"Some hyperparameters were not logged. {error}")
        return {}


class _Entries(Mapping[str, Any]):
    """Like a W&B run's `config` and `summary`: a mapping whose keys are attributes too."""

    def __init__(
        self, write: Callable[[Any], None], others: Callable[[], Mapping[str, Any]]
    ) -> None:
        vars(self).update(_write=write, _others=others, _own={})

    def update(self, entries: Any = (), allow_val_change: Any = None, **more: Any) -> None:
        is_pairs = isinstance(entries, Mapping | list | tuple)
        given = dict(entries if is_pairs else as_config(entries), **more)
        self._own.update(given)
        self._write(given)

    def as_dict(self) -> dict[str, Any]:
        return {**self._others(), **self._own}

    def __getitem__(self, name: str) -> Any:
        return self.as_dict()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.as_dict())

    def __len__(self) -> int:
        return len(self.as_dict())

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    __setattr__ = __setitem__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(name)
        return self[name]
