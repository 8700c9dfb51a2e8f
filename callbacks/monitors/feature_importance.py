"""Logs how much a model uses each of its features."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._utils.arguments import checked_function, checked_steps
from .._utils.tensors.scalars import is_on_device, is_tensor
from ..compat.tensorflow.own_writer import Folder
from ..hooks.callback import Logs
from ..values.keys import series_of
from .writing_monitor import WritingMonitor


class FeatureImportance(WritingMonitor):
    """Logs how much a model uses each feature. In TensorBoard each is a run, so they share a chart.

    | Key | Meaning |
    |---|---|
    | `feature_importance/usage_counts/<name>` | As given |
    | `feature_importance/usage_fraction/<name>` | Over the sum for all features; 0 if that is 0 |
    | `feature_importance/gains/<name>` | As given |
    | `feature_importance/gains_fraction/<name>` | Over the sum for all features; 0 if that is 0 |

    Args:
        importance_fn: Returns the features' names, their usage counts and their gains. Without
            it they are the booster's, in XGBoost and LightGBM, and are logged at the end too.
        every_n_steps: It is called at each step that is a multiple of this.
        model_dir: It also writes there, by itself, to a folder for each feature.
    """

    works_when = "written"

    def __init__(
        self,
        importance_fn: Callable[[], tuple[Sequence[str], Any, Any]] | None = None,
        every_n_steps: int = 100,
        *,
        model_dir: Folder = None,
    ) -> None:
        self._importance_fn = (
            None if importance_fn is None else checked_function("importance_fn", importance_fn)
        )
        self._every = checked_steps("every_n_steps", every_n_steps)
        self.write_also_to("model_dir", model_dir)

    def on_update(self) -> None:
        if self.running_fit.has_reached_multiple(self._every):
            self._log()

    def on_train_end(self, logs: Logs | None = None) -> None:
        """A booster's fit is often shorter than `every_n_steps`."""
        if self._importance_fn is None and not self.running_fit.has_reached_multiple(self._every):
            self._log()

    def _log(self) -> None:
        host = self.running_fit.host
        found = host.feature_importance() if self._importance_fn is None else self._importance_fn()
        if found is None:
            return self.warn_once(
                f"logs nothing, since this model in {host.label} keeps no split counts and gains. "
                "Pass importance_fn=."
            )
        names, counts, gains = found
        if not len(names) == len(counts) == len(gains):
            raise ValueError(
                f"importance_fn gave {len(names)} names, {len(counts)} usage counts and "
                f"{len(gains)} gains. Give one of each for every feature."
            )
        if len(set(names)) < len(names):
            raise ValueError("importance_fn gave a name twice. Give each feature its own.")
        counts, gains = _vector(counts), _vector(gains)
        charts = {
            "usage_counts": counts,
            "usage_fraction": _fractions(counts),
            "gains": gains,
            "gains_fraction": _fractions(gains),
        }
        logs = {
            f"feature_importance/{chart}/{name}": value
            for chart, values in charts.items()
            for name, value in zip(names, values, strict=True)
        }
        self.loop.log(logs, reduce="last")
        if self.own_run is not None:
            self.own_run.share_charts({key: series_of(key) or ("", "") for key in logs})
            self.write_own(self.loop.step, logs)


def _vector(values: Any) -> Any:
    if not is_on_device(values) and len(values) and is_tensor(values[0]):
        import torch

        values = torch.stack(list(values))
    return (
        values.detach()
        if is_tensor(values)
        else values
        if is_on_device(values)
        else np.asarray(values)
    )


def _fractions(values: Any) -> Any:
    total = (values := values * 1.0).sum()
    is_zero = (total == 0) * 1.0 if is_tensor(total) else (total == 0).astype(total.dtype)
    return values * (1 - is_zero) / (total + is_zero)
