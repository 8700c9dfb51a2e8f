"""A `LightningLogger`'s `.experiment`, which stands for a `SummaryWriter` and for a W&B run."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ..._internals.summary_writer import events_of
from ..._utils.config import flatten_config
from ..._utils.problems import Reporter, describe
from ...backends.wandb.backend import NoRun
from ...direct.summary.as_values import as_values
from ...direct.summary.methods import SummaryMethods
from ...values.native import TensorBoardEvents
from .relay import Relay


class Experiment(SummaryMethods):
    """What else a `wandb.Run` has goes to the `WandbCallback`'s."""

    def __init__(self, relay: Relay, folder: Callable[[], str]) -> None:
        self._relay, self.get_logdir = relay, folder
        self._reporter = Reporter()
        self.config = _Entries(self._log_config)
        self.summary = _Entries(self._log_summary)

    @property
    def log_dir(self) -> str:
        return self.get_logdir()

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
        import wandb

        if callable(getattr(wandb.Run, name)):
            return functools.partial(self._relay.call_wandb, name)
        if (run := self._relay.wandb_run()) is None:
            self._reporter.report(
                name,
                f"logger.experiment.{name} is a stand-in, since there is no W&B run here. Read it "
                "from a WandbCallback's .run.",
            )
        return getattr(NoRun() if run is None else run, name)

    def _add(self, method: str, **arguments: Any) -> None:
        try:
            if method == "add_hparams":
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
        self._relay.log(values, arguments.get("global_step"))

    def _log_config(self, config: Any) -> None:
        self._relay.log_config(flatten_config(config))

    def _log_summary(self, entries: Mapping[str, Any]) -> None:
        texts = {name: value for name, value in entries.items() if isinstance(value, str)}
        if texts:
            self._log_config(texts)
        self._relay.log({name: v for name, v in entries.items() if name not in texts}, None)


class _Entries(dict[str, Any]):
    """Like a W&B run's `config` and `summary`: a dict whose keys are attributes too."""

    def __init__(self, write: Callable[[Any], None]) -> None:
        vars(self)["write"] = write

    def update(self, entries: Any = (), allow_val_change: Any = None, **more: Any) -> None:  # type: ignore[override]
        is_pairs = isinstance(entries, Mapping | list | tuple)
        given = dict(entries if is_pairs else flatten_config(entries), **more)
        super().update(given)
        vars(self)["write"](given)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    __setattr__ = __setitem__

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]
