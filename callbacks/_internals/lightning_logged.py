"""What a LightningModule has given to `self.log`, read without a sync."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

from .._utils.problems import describe, warn

# Values by name, under their reduction.
ByReduction = dict[str, dict[str, Any]]

_REDUCTIONS = {"sum": "sum", "min": "min", "max": "max"}
_LOADER_SUFFIX = re.compile(r"/dataloader_idx_(\d+)$")


class Share(NamedTuple):
    """This rank's part of an epoch's value."""

    value: Any
    reduce: str
    weight: Any


class Logged:
    """Gives each logged value once, never a stale one.

    Lightning's public `callback_metrics` syncs for every progress bar key, and repeats old values.
    So this reads its private results, and falls back on the public ones if they have changed.
    """

    def __init__(self, trainer: Any) -> None:
        self._route: _PrivateRoute | _PublicRoute = _PrivateRoute(trainer)
        self._trainer = trainer

    def of_batch(self, training: bool) -> ByReduction:
        return self._read(lambda route: route.of_batch(training, only_after_end=False))

    def after_batch(self) -> ByReduction:
        """From the module's own `on_train_batch_end`, which runs after the callbacks'."""
        return self._read(lambda route: route.of_batch(True, only_after_end=True))

    def of_epoch(self) -> dict[str, Any]:
        return self._read(lambda route: route.of_epoch())

    def after_epoch(self) -> dict[str, Any]:
        """From the module's own `on_train_epoch_end`, which runs after the callbacks'."""
        return self._read(lambda route: route.after_epoch())

    def of_evaluation(self, loader: int | None) -> dict[str, Any]:
        """One loader's results, or with None those that belong to no single loader."""
        return self._read(lambda route: route.of_evaluation(loader))

    def shares(self, names: Container[str], loader: int | None) -> dict[str, Share]:
        """For several ranks: Lightning's results lack their weights, and a sync rounds those."""
        return self._read(lambda route: route.shares(names, loader))

    def _read(self, read: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        try:
            return read(self._route)
        except _ChangedInternalsError as error:
            warn(
                f"This Lightning version keeps self.log's values in a new way ({error}). They are "
                "read from trainer.logged_metrics instead, which may wait for the device and "
                "ignores reduce_fx across steps. Upgrade fit-callbacks."
            )
            self._route = _PublicRoute(self._trainer)
            return read(self._route)


class _ChangedInternalsError(Exception):
    pass


class _PrivateRoute:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        # Kept alive, so that another object always means another value.
        self._seen: dict[str, Any] = {}
        self._world_size = trainer.world_size
        # For each synced mean: its sum, and the weight that a sync would overwrite.
        self._weights: dict[str, tuple[Any, Any]] = {}
        self._at_epoch_end: tuple[set[str], dict[str, Any]] = (set(), {})

    def of_batch(self, training: bool, only_after_end: bool) -> ByReduction:
        found: ByReduction = defaultdict(dict)
        seen = self._seen
        try:
            # The trainer's own property takes microseconds to find out which loop is running.
            loop = self._trainer.fit_loop.epoch_loop if training else self._trainer
            for key, item in loop._results.items():
                if only_after_end and not key.startswith("on_train_batch_end"):
                    continue
                value, meta = item._forward_cache, item.meta
                is_synced = self._world_size > 1 and meta.sync.should and item.is_tensor
                if is_synced and meta.on_epoch and meta.is_mean_reduction:
                    self._keep_weight(key, item)
                if value is None or value is seen.get(key) or item.has_reset:
                    continue
                seen[key] = value
                if meta.logger and meta.on_step:
                    reduce = _REDUCTIONS.get(meta.reduce_fx.__name__, "mean")
                    is_summed = is_synced and reduce == "sum"  # The merge would sum it again.
                    found[reduce][meta.name] = value / self._world_size if is_summed else value
        except AttributeError as error:
            raise _ChangedInternalsError(describe(error)) from error
        return found

    def of_epoch(self) -> dict[str, Any]:
        # On every rank, as Lightning itself would a moment later: it may run collectives.
        items = {key: item for key, item in self._epoch_items() if not item.has_reset}
        self._at_epoch_end = (set(items), dict(self._logged_metrics()))
        return {item.meta.name: self._result(item) for item in items.values()}

    def after_epoch(self) -> dict[str, Any]:
        """The results are reset by now, but Lightning has kept the values for its loggers."""
        (taken, before), logged = self._at_epoch_end, self._logged_metrics()
        names = [item.meta.name for key, item in self._epoch_items() if key not in taken]
        return {name: logged[name] for name in names if logged.get(name) is not before.get(name)}

    def of_evaluation(self, loader: int | None) -> dict[str, Any]:
        return {
            item.meta.name: self._result(item)
            for _, item in self._epoch_items()
            if not item.has_reset
            and loader == (item.meta.dataloader_idx if item.meta.add_dataloader_idx else None)
        }

    def shares(self, names: Container[str], loader: int | None) -> dict[str, Share]:
        found = {}
        for key, item in self._epoch_items():
            meta = item.meta
            is_asked = loader == (meta.dataloader_idx if meta.add_dataloader_idx else None)
            if not (is_asked and item.is_tensor and meta.name in names and not item.has_reset):
                continue
            if meta.is_mean_reduction:
                total, weight = self._weights.get(key, (None, None))
                weight = weight if total is item.value else item.cumulated_batch_size
                found[meta.name] = Share(item.value / weight, "mean", weight)
            elif meta.reduce_fx.__name__ in _REDUCTIONS:
                found[meta.name] = Share(item.value, _REDUCTIONS[meta.reduce_fx.__name__], 1)
        return found

    def _keep_weight(self, key: str, item: Any) -> None:
        if self._weights.get(key, (None,))[0] is not item.value:
            self._weights[key] = (item.value, item.cumulated_batch_size.clone())

    def _epoch_items(self) -> Iterator[tuple[str, Any]]:
        try:
            for key, item in self._trainer._results.items():
                if item.meta.logger and item.meta.on_epoch and hasattr(item, "has_reset"):
                    yield key, item
        except AttributeError as error:
            raise _ChangedInternalsError(describe(error)) from error

    def _logged_metrics(self) -> dict[str, Any]:
        logged = getattr(self._trainer._logger_connector, "_logged_metrics", None)
        if not isinstance(logged, dict):
            raise _ChangedInternalsError("no _logged_metrics")
        return logged

    def _result(self, item: Any) -> Any:
        get_cache = getattr(self._trainer._results, "_get_cache", None)
        if get_cache is None:
            raise _ChangedInternalsError("no _get_cache")
        return get_cache(item, on_step=False)


class _PublicRoute:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._seen: dict[str, Any] = {}

    def of_batch(self, training: bool, only_after_end: bool) -> ByReduction:
        return {} if only_after_end else {"mean": self._fresh("_step", None, any_loader=True)}

    def of_epoch(self) -> dict[str, Any]:
        return self._fresh("_epoch", None)

    after_epoch = of_epoch

    def shares(self, names: Container[str], loader: int | None) -> dict[str, Share]:
        return {}

    def of_evaluation(self, loader: int | None) -> dict[str, Any]:
        return self._fresh("_epoch", loader)

    def _fresh(self, suffix: str, loader: int | None, any_loader: bool = False) -> dict[str, Any]:
        found = {}
        for key, value in self._trainer.logged_metrics.items():
            match = _LOADER_SUFFIX.search(key)
            if not any_loader and loader != (int(match[1]) if match else None):
                continue
            # Each read gives new tensor objects, but a stale one shares the old memory.
            if key not in self._seen or self._seen[key].data_ptr() != value.data_ptr():
                self._seen[key] = value
                found[_LOADER_SUFFIX.sub("", key).removesuffix(suffix)] = value
        return found
