"""A `self.log` that skips the checks which gave the same answer at the last batch.

The first call for each hook, name and options goes through Lightning, and so does anything unusual.
After a repeat, whoever reads Lightning's own records finds them as that call would have left them.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from ...._utils.tensors.uncompiled import uncompiled
from ...._utils.wrapping import WrappedMethod, wrap_method
from ..private import package_of
from . import records
from .batch_metrics import BatchMetrics
from .epoch_sums import EpochSums
from .number_tensors import NumberTensors

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer

_LOG_PARAMETERS = (
    *("self", "name", "value", "prog_bar", "logger", "on_step", "on_epoch", "reduce_fx"),
    *("enable_graph", "sync_dist", "sync_dist_group", "add_dataloader_idx", "batch_size"),
    *("metric_attribute", "rank_zero_only"),
)
_POSITIONAL_FLAGS = 4  # Later arguments may be tensors, which `==` cannot compare.
_KEPT_DTYPES = (torch.float32, torch.float64)
_MAX_CALLS = 100_000

# Gets the results, the record that has a new value, and the `batch_size` that was given.
Listener = Callable[[Any, Any, Any], None]


class _Call(NamedTuple):
    """One that Lightning has accepted, and the record that it updates."""

    flags: tuple[Any, ...]
    options: dict[str, Any]
    form: Any
    results: Any
    item: Any
    is_plain: bool  # Otherwise it is a metric object or is synced, and updates itself.


class FastLog:
    """Raises, before any change, if this version's `self.log` is not like the one that we know."""

    def __init__(self, trainer: Trainer, collections: list[Any], listener: Listener) -> None:
        self._trainer, self._connector = trainer, trainer._logger_connector
        self._module = module = trainer.lightning_module
        self._listener = listener
        self._calls: dict[tuple[Any, ...], _Call] = {}
        self._accepted: tuple[Any, Any] | None = None
        self._of_stage: dict[tuple[int, int], Any] = {}
        base = sys.modules[package_of(trainer)].LightningModule
        self._lightnings, self._lightnings_dict = base.log, base.log_dict
        self._numbers = NumberTensors()
        self._sums = EpochSums(self._numbers.fill)
        self._copies: dict[int, Tensor] = {}  # Of the `log_dict` under way, by each value's id.
        self._wrapped: list[WrappedMethod] = []
        self._rebound: list[tuple[Any, Any]] = []
        is_replaced = _is_replaced(module, base, "log")
        if not is_replaced and tuple(inspect.signature(base.log).parameters) != _LOG_PARAMETERS:
            raise TypeError("self.log has other arguments")
        records.check_update(trainer)
        self._metrics = BatchMetrics(trainer, collections, self._sums)
        # With an iterator for a batch, Lightning insists on a batch_size in every call.
        takes_iterator = "dataloader_iter" in inspect.signature(module.training_step).parameters
        if not (is_replaced or takes_iterator):
            self._install(base)

    def close(self) -> None:
        while self._rebound:
            callback, log = self._rebound.pop()
            callback.log = log
        while self._wrapped:
            self._wrapped.pop().remove()
        self._sums.close()
        self._metrics.close()

    def fill_numbers(self) -> None:
        """Gives their values to the tensors that stand for the Python numbers logged so far."""
        with self._sums.lock:
            self._numbers.fill()

    def note_accepted(self, results: Any, item: Any) -> None:
        """Lightning has just put a value into this record."""
        self._accepted = (results, item)

    def _install(self, base: Any) -> None:
        module = self._module
        lightnings = base.log.__get__(module)
        self._wrapped = [
            wrap_method(module, "log", uncompiled(self._log)),
            wrap_method(module, "__getstate__", _without_wrappers),
        ]
        if not _is_replaced(module, base, "log_dict"):
            self._wrapped.append(wrap_method(module, "log_dict", uncompiled(self._log_dict)))
        for callback in self._trainer.callbacks:  # type: ignore[attr-defined]
            if vars(callback).get("log") == lightnings:
                self._rebound.append((callback, callback.log))
                callback.log = module.log

    def _log(
        self,
        original: Any,
        /,
        name: Any,
        value: Any,
        *flags: Any,
        batch_size: Any = None,
        **options: Any,
    ) -> None:
        module, connector, state = self._module, self._connector, self._trainer.state
        hook = module._current_fx_name
        if type(module).log is not self._lightnings:  # As by a mock, which must get every call.
            hook = None
        stage = (id(state.stage), id(state.fn))  # These enums hash themselves in Python.
        key = (hook, name, stage) if hook and type(name) is str else None
        with self._sums.lock:
            # In a loop's first batch, and outside batches, Lightning also resets its records.
            if connector._first_loop_iter is False and module._trainer is self._trainer:
                results = self._of_stage.get(stage)
                call = None if results is None else self._calls.get((key, results.dataloader_idx))
                is_same = call is not None and call.flags == flags and call.options == options
                if is_same and self._repeat(call, value, batch_size):  # type: ignore[arg-type]
                    connector._current_fx = hook
                    return
            self._accepted = None
            sized = {} if batch_size is None else {"batch_size": batch_size}
            original(name, value, *flags, **sized, **options)
            if self._accepted is not None and key is not None and len(flags) <= _POSITIONAL_FLAGS:
                self._learn(key, flags, options, value, *self._accepted)

    def _log_dict(self, original: Any, /, *arguments: Any, **options: Any) -> None:
        """One operation copies all the tensors, if no code of the user's can run in between."""
        kind = type(self._module)
        values = arguments[0] if arguments else options.get("dictionary")
        is_known = kind.log is self._lightnings and kind.log_dict is self._lightnings_dict
        is_known = is_known and vars(self._module).get("log") is self._wrapped[0]
        with self._sums.lock:
            if is_known and type(values) is dict and self._connector._first_loop_iter is False:
                self._copies = _copies_of(values.values())
            try:
                original(*arguments, **options)
            finally:
                self._copies = {}

    def _learn(
        self, key: Any, flags: Any, options: Any, value: Any, results: Any, item: Any
    ) -> None:
        meta = item.meta
        form = _form_of(value)
        if meta.enable_graph or form is None or len(self._calls) >= _MAX_CALLS:
            return
        is_plain = item.is_tensor and not meta.sync.should
        self._of_stage[key[2]] = results
        call = _Call(flags, options, form, results, item, is_plain)
        self._calls[key, results.dataloader_idx] = call

    def _repeat(self, call: _Call, value: Any, batch_size: Any) -> bool:
        _, _, form, results, item, is_plain = call
        if _form_of(value) != form:
            return False
        if self._copies and id(value) in self._copies:
            value = self._copies.pop(id(value))
        elif type(value) is Tensor:
            if value.requires_grad:
                value = value.detach()
            value = value.clone() if form[0] in _KEPT_DTYPES else value.to(_default_dtype())
            if form[2]:
                value = value.squeeze()
        elif is_plain:
            value = self._numbers.tensor_for(float(value), _default_dtype(), self._module.device)
        elif item.is_tensor:
            # Filled in on the device, since a copy to it would wait.
            value = torch.full((), float(value), dtype=_default_dtype(), device=self._module.device)
        meta = item.meta
        weight = results._extract_batch_size(item, batch_size, meta) if meta.on_epoch else None
        if is_plain:
            records.update(item, value, weight, self._sums)
        else:
            item.update(value, weight)
        vars(item)["has_reset"] = False
        self._listener(results, item, batch_size)
        return True


def _is_replaced(module: LightningModule, base: type, name: str) -> bool:
    """An override, a wrapper or a mock must get every call, and may change it on its way."""
    log = getattr(module, name)
    while isinstance(log, WrappedMethod):
        log = log.__wrapped__  # type: ignore[attr-defined]
    if not inspect.ismethod(log) or log.__self__ is not module:
        return True
    code = getattr(log.__func__, "__code__", None)
    is_lightnings = code is not None and code.co_filename == inspect.getfile(base)
    return not (is_lightnings and log.__func__ is vars(base)[name])


def _copies_of(values: Iterable[Any]) -> dict[int, Tensor]:
    alike: dict[tuple[torch.dtype, torch.device], list[Tensor]] = defaultdict(list)
    for value in values:
        if type(value) is Tensor and value.ndim == 0 and value.dtype in _KEPT_DTYPES:
            alike[value.dtype, value.device].append(value)
    copies: dict[int, Tensor] = {}
    for tensors in alike.values():
        with contextlib.suppress(RuntimeError):  # Such as a sparse one. Each is copied alone.
            copies.update(zip(map(id, tensors), torch.stack(tensors).detach(), strict=True))
    return copies


def _form_of(value: Any) -> Any:
    """What Lightning's checks of a value depend on. None leaves every call to them."""
    kind = type(value)
    if kind is Tensor:
        return value.dtype, value.device, value.shape
    if isinstance(value, int | float | np.floating | np.integer):
        return kind if -1e38 < value < 1e38 else None  # `torch.full` refuses what overflows.
    return (id(value), value.device) if issubclass(kind, Metric) else None


def _default_dtype() -> torch.dtype:
    dtype = torch.get_default_dtype()
    return dtype if dtype in _KEPT_DTYPES else torch.float32


def _without_wrappers(original: Callable[[], Any]) -> Any:
    state = original()
    if isinstance(state, dict):
        names = ("log", "log_dict", "__getstate__")
        wrapped = [name for name in names if isinstance(state.get(name), WrappedMethod)]
        return {name: value for name, value in state.items() if name not in wrapped}
    return state
