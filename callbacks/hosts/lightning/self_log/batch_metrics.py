"""Lightning's gathering of a batch's logged values, with no read until the progress bar looks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ...._utils.wrapping import wrap_method

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

    from .epoch_sums import EpochSums


class _Names(NamedTuple):
    """Where one record's step values go."""

    record: dict[str, Any]
    item: Any
    loader: int | None
    is_plain: bool
    name: str
    forked_name: str
    to_loggers: bool
    to_the_bar: bool


class _Metrics(dict[str, Any]):
    """Its `"pbar"` entry holds Python numbers, and so is made only when it is asked for."""

    read_bar: Callable[[dict[str, Any]], dict[str, float]]
    bar: dict[str, Any]

    def __missing__(self, key: str) -> dict[str, float]:
        return self.read_bar(self.bar)


class BatchMetrics:
    """Wraps `metrics` of each collection of records, for the length of a fit.

    Args:
        sums: They complete the records, before those are read.
    """

    def __init__(self, trainer: Trainer, collections: list[Any], sums: EpochSums) -> None:
        self._sums = sums
        self._connector = connector = trainer._logger_connector
        self._unread: dict[str, Any] = {}  # What Lightning would have put in the bar by now.
        self._is_batch_end = False
        validation = trainer.fit_loop.epoch_loop.val_loop
        wanted = [
            *((results, "metrics", self._gathering(results)) for results in collections),
            (connector, "on_batch_end", self._end_batch),
            # With nothing logged there, the bar is read with no call of `metrics`.
            (validation, "run", self._after_catching_up),
        ]
        self._wrapped = [wrap_method(*each) for each in wanted]

    def close(self) -> None:
        while self._wrapped:
            self._wrapped.pop().remove()
        self._read_bar({})

    def _gathering(self, results: Any) -> Callable[..., Any]:
        names_of, cache_of, is_training = results._forked_name, results._get_cache, results.training
        known: list[_Names] = []
        count = 0

        def metrics(original: Callable[[bool], Any], on_step: bool) -> Any:
            with self._sums.lock:
                self._sums.catch_up()
                return gather(original, on_step)

        def gather(original: Callable[[bool], Any], on_step: bool) -> Any:
            nonlocal count
            if not on_step:
                self._read_bar({})
                return original(on_step)
            if count != len(results):  # Records are only ever added.
                count = len(results)
                known[:] = [
                    _names(i, *names_of(i, True)) for i in results.values() if i.meta.on_step
                ]
            callback, log, bar, current = {}, {}, {}, results.dataloader_idx
            for record, item, loader, is_plain, name, forked, to_loggers, to_the_bar in known:
                value = record["_forward_cache"]
                if value is None or record["has_reset"] or loader != current:
                    continue
                if not is_plain:
                    value = cache_of(item, True)
                    if to_the_bar and value.numel() != 1:
                        return original(on_step)  # For its error.
                if to_loggers:
                    log[forked] = value
                if is_training:
                    callback[name] = callback[forked] = value
                if to_the_bar:
                    bar[forked] = value
            found = _Metrics(callback=callback, log=log)
            found.bar, found.read_bar = bar, self._read_bar
            return found

        return metrics

    def _end_batch(self, original: Callable[[], None]) -> None:
        self._is_batch_end = True
        try:
            original()
        finally:
            self._is_batch_end = False

    def _after_catching_up(self, original: Callable[[], Any]) -> Any:
        self._read_bar({})
        return original()

    def _read_bar(self, bar: dict[str, Any]) -> dict[str, float]:
        with self._sums.lock:
            self._unread |= bar
            if self._is_batch_end or not self._unread:
                return {}
            unread, self._unread = self._unread, {}
        numbers = {name: value.item() for name, value in unread.items()}
        self._connector._progress_bar_metrics.update(numbers)
        return {name: numbers[name] for name in bar}


def _names(item: Any, name: str, forked_name: str) -> _Names:
    meta = item.meta
    is_plain = item.is_tensor and not meta.enable_graph
    return _Names(
        vars(item),
        item,
        meta.dataloader_idx,
        is_plain,
        name,
        forked_name,
        meta.logger,
        meta.prog_bar,
    )
