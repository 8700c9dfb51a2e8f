"""What a LightningModule has given to `self.log`, read without a sync.

Lightning's public `callback_metrics` syncs for every progress bar key, and repeats old values. And
no public hook comes after the module's own. So this listens in on the trainer's private results.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from ...._utils.wrapping import wrap_method
from .epoch_so_far import Part, Parts
from .fast import FastLog

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_REDUCTIONS = {"sum": "sum", "min": "min", "max": "max"}


class Origin(NamedTuple):
    """What the values of a batch that are recorded together have in common."""

    hook: str
    reduce: str
    batch_size: Any = None


StepValues = dict[Origin, dict[str, Any]]


class Share(NamedTuple):
    """This rank's part of an epoch's value."""

    value: Any
    reduce: str
    weight: Any


class Logged:
    """Gives each logged value once, never a stale one.

    Args:
        after_batch, after_epoch: Called once every callback and the module have had that hook.
    """

    def __init__(
        self, trainer: Trainer, after_batch: Callable[[], None], after_epoch: Callable[[], None]
    ) -> None:
        self._world_size = trainer.world_size
        self._connector = trainer._logger_connector
        self._training: Any
        self._evaluation: Any
        if trainer.state.fn == "fit":
            loop = trainer.fit_loop.epoch_loop
            self._training, self._evaluation = loop._results, loop.val_loop._results
        else:
            self._training, self._evaluation = None, trainer._results
        self._cache_of = self._evaluation._get_cache
        # By whether it trains: each name's `Origin`, as a plain tuple, and its value.
        self._fresh: dict[bool, dict[str, tuple[Any, Any]]] = {True: {}, False: {}}
        self._taken: set[str] = set()  # Of the epoch's results.
        # For each synced mean: its sum, and the weight that a sync would overwrite.
        self._weights: dict[int, tuple[Any, Any]] = {}
        self._fast: FastLog | None = None
        self._own = own = [
            results for results in (self._training, self._evaluation) if results is not None
        ]
        wanted = [
            *((results, "log", self._noting(results)) for results in own),
            (self._connector, "on_batch_end", self._then(after_batch)),
            (self._connector, "on_epoch_end", self._then(after_epoch)),
        ]
        self._wrapped = [wrap_method(*each) for each in wanted]

    def speed_up(self, trainer: Trainer) -> None:
        self._fast = FastLog(trainer, self._own, self.note)

    def close(self) -> None:
        if self._fast is not None:
            self._fast.close()
        while self._wrapped:
            self._wrapped.pop().remove()

    def of_batch(self, training: bool) -> StepValues:
        """The `on_step` values since the last call."""
        fresh, self._fresh[training] = self._fresh[training], {}  # Another thread may be logging.
        if self._fast is not None:
            self._fast.fill_numbers()
        found: StepValues = defaultdict(dict)
        for name, (origin, value) in fresh.items():
            found[origin][name] = value
        return found

    def of_epoch(self) -> dict[str, Any]:
        """So far. Call it on every rank, as Lightning would a moment later: it may gather."""
        return {item.meta.name: self._result(item) for _, item in _epoch_items(self._training)}

    def take_of_epoch(self, resumed: Container[str]) -> dict[str, tuple[str, Any]]:
        """Those not taken yet, by key: names with values or `Share`s, as the `resumed` all are."""
        items = {k: item for k, item in _epoch_items(self._training) if k not in self._taken}
        self._taken.update(items)
        last = {item.meta.name: key for key, item in items.items()}
        return {
            key: (name, self._own_part(items[key], key in resumed)) for name, key in last.items()
        }

    def epoch_so_far(self) -> Parts:
        """This rank's. It waits for the device."""
        parts = {}
        for key, item in _epoch_items(self._training):
            if item.is_tensor:
                value, reduce, weight = self._share(item)
                parts[key] = Part(item.meta.name, float(value), reduce, float(weight))
            elif self._world_size > 1 or not item.value.state_dict():  # Or the module saves it.
                parts[key] = Part(item.meta.name, None, "mean", 0)
        return parts

    def begin_epoch(self) -> None:
        self._taken.clear()
        self.of_batch(training=True)  # Those of a batch that the module has called off.

    def of_evaluation(self, loader: int | None) -> dict[str, Any]:
        """One loader's results, or with None those that belong to no single loader."""
        return {item.meta.name: self._result(item) for item in self._items_of(loader)}

    def shares(self, loader: int | None) -> dict[str, Share]:
        parts = {item.meta.name: self._own_part(item) for item in self._items_of(loader)}
        return {name: part for name, part in parts.items() if isinstance(part, Share)}

    def note(self, results: Any, item: Any, batch_size: Any) -> None:
        """`item` has just been given a value."""
        meta, value = item.meta, item._forward_cache
        is_synced = self._world_size > 1 and meta.sync.should and item.is_tensor
        if is_synced and meta.on_epoch and meta.is_mean_reduction:
            self._weights[id(item)] = (item.value, item.cumulated_batch_size.clone())
        if meta.logger and meta.on_step and value is not None:
            reduce, training = _REDUCTIONS.get(meta.reduce_fx.__name__, "mean"), results.training
            if is_synced and reduce == "sum" and training:  # The merge would sum it again.
                value = value / self._world_size
            if type(batch_size) is np.ndarray:  # It is part of a key.
                batch_size = batch_size.item()
            # As in Lightning, the batch's last call wins.
            self._fresh[training][meta.name] = ((meta.fx, reduce, batch_size), value)

    def _noting(self, results: Any) -> Callable[..., None]:
        def log(original: Any, fx: str, name: str, value: Any, **options: Any) -> None:
            original(fx, name, value, **options)
            loader = results.dataloader_idx if options.get("add_dataloader_idx", True) else None
            item = results[f"{fx}.{name}" if loader is None else f"{fx}.{name}.{loader}"]
            if self._fast is not None:
                self._fast.note_accepted(results, item)
            self.note(results, item, options.get("batch_size"))

        return torch.compiler.disable(log)  # type: ignore[no-any-return]

    def _then(self, listener: Callable[[], None]) -> Callable[..., None]:
        def call(original: Callable[[], None]) -> None:
            original()
            listener()

        return call

    def _items_of(self, loader: int | None) -> Iterator[Any]:
        for _, item in _epoch_items(self._evaluation):
            if loader == (item.meta.dataloader_idx if item.meta.add_dataloader_idx else None):
                yield item

    def _result(self, item: Any) -> Any:
        cached, result = item._computed, self._cache_of(item, on_step=False)
        if not item.is_tensor:  # A later hook may update a metric object, before Lightning looks.
            item._computed = cached
        return result

    def _own_part(self, item: Any, has_another_part: bool = False) -> Any:
        """For several ranks: Lightning's results lack their weights, and a sync rounds those."""
        is_shared = item.is_tensor and (has_another_part or self._world_size > 1)
        return self._share(item) if is_shared else self._result(item)

    def _share(self, item: Any) -> Share:
        meta = item.meta
        if not meta.is_mean_reduction:
            return Share(item.value, _REDUCTIONS[meta.reduce_fx.__name__], 1)
        total, weight = self._weights.get(id(item), (None, None))
        weight = weight if total is item.value else item.cumulated_batch_size
        return Share(item.value / weight, "mean", weight)


def _epoch_items(results: Any) -> Iterator[tuple[str, Any]]:
    for key, item in results.items():
        if item.meta.logger and item.meta.on_epoch and not item.has_reset:
            yield key, item
