"""The private parts of Lightning that the files of this folder read and update."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...._utils.libraries import Private
from ..private import LIGHTNING

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_LOGGED_METRICS = (
    "The values of self.log are read from trainer.logged_metrics, which may wait for the device "
    "and ignores reduce_fx across steps."
)
_SLOW = (
    "The fast path of self.log is off, as with CALLBACKS_FAST_LOG=0. All values are still "
    "written, but logging takes longer."
)
_RESULTS = "fit_loop.epoch_loop._results"

RESULTS = Private(
    LIGHTNING,
    (
        *(f"{_RESULTS}.{name}" for name in ("log", "training", "dataloader_idx", "_get_cache")),
        *("fit_loop.epoch_loop.val_loop._results", "_logger_connector.on_batch_end"),
        "_logger_connector.on_epoch_end",
    ),
    why="`callback_metrics` waits for the device and repeats stale values, and no public hook "
    "comes after the module's.",
    fallback=_LOGGED_METRICS,
)
RECORDS = Private(
    LIGHTNING,
    (
        *("_forward_cache", "_computed", "value", "cumulated_batch_size", "is_tensor", "has_reset"),
        *(f"meta.{name}" for name in ("name", "fx", "logger", "on_step", "on_epoch", "reduce_fx")),
        *(f"meta.{name}" for name in ("dataloader_idx", "add_dataloader_idx", "sync.should")),
        "meta.is_mean_reduction",
    ),
    why="Lightning's record of each logged name has its value, its options and its weight.",
    fallback=_LOGGED_METRICS,
)
FAST_PATH = Private(
    LIGHTNING,
    (
        *("lightning_module._current_fx_name", "lightning_module._trainer"),
        *("_logger_connector._current_fx", "_logger_connector._first_loop_iter"),
        *("_logger_connector._progress_bar_metrics", "fit_loop.epoch_loop.val_loop.run"),
        *(f"{_RESULTS}.{name}" for name in ("metrics", "_forked_name", "_extract_batch_size")),
    ),
    why="The fast `self.log` skips Lightning's checks, and gathers a batch's metrics itself.",
    fallback=_SLOW,
)
FAST_RECORDS = Private(
    LIGHTNING,
    ("_update_count", "meta.enable_graph", "meta.prog_bar", "meta.is_sum_reduction"),
    why="The fast `self.log` updates the records itself, after a check against Lightning's way.",
    fallback=_SLOW,
)


def new_results(trainer: Trainer) -> Any:
    """An empty collection of records, to try things on."""
    return type(trainer.fit_loop.epoch_loop._results)(training=True)


def verify_reading(trainer: Trainer) -> bool:
    return RESULTS.verify(trainer) and _verify_record(trainer, RECORDS)


def verify_fast_path(trainer: Trainer) -> bool:
    return FAST_PATH.verify(trainer) and _verify_record(trainer, FAST_RECORDS)


def _verify_record(trainer: Trainer, declaration: Private) -> bool:
    import torch

    try:
        results = new_results(trainer)
        results.log("probe", "name", torch.zeros((), device="cpu"), on_step=True, batch_size=1)
        record = results["probe.name"]
    except Exception as error:
        declaration.fail(error)
        return False
    return declaration.verify(record)
