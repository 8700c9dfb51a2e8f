"""`global_stats`, the collector that any code in the process can give values to."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._utils import shutdown
from .._utils.config import flatten_config
from ..pipeline.recording.blocks import compacted
from ..pipeline.recording.snapshot import TYPED, Part
from .direct_run import DirectRun, as_destinations, checked_step

_LOOSE_PARTS = 1024


@dataclass
class StatInitArgs:
    """What `global_stats.rebuild` is set up with.

    Attributes:
        log_steps: `log_stats` writes at each step that is a multiple of this.
    """

    log_steps: int = 1

    def __post_init__(self) -> None:
        if not (hasattr(self.log_steps, "__index__") and self.log_steps >= 1):
            raise ValueError(f"log_steps={self.log_steps!r} is not a whole number above zero.")


class _Held:
    """The snapshots since the last write. Of a key's typed values, the newest is kept."""

    def __init__(self) -> None:
        self._scalars: list[Part] = []
        self._typed: dict[str, Part] = {}
        self._most = _LOOSE_PARTS

    def add(self, parts: list[Part]) -> None:
        for part in parts:
            if part[0] is TYPED:
                self._typed[part[1].key] = part
            else:
                self._scalars.append(part)
        if len(self._scalars) > self._most:
            self._scalars = compacted(self._scalars)
            self._most = len(self._scalars) + _LOOSE_PARTS

    def take(self) -> list[Part]:
        parts = [*self._scalars, *self._typed.values()]
        self._scalars, self._typed, self._most = [], {}, _LOOSE_PARTS
        return parts


class GlobalStats:
    """Collects values from anywhere, and writes them when told the step. Safe across threads.

    Until `rebuild` gives it writers it does nothing, so library code can keep its calls.
    """

    _run: DirectRun | None
    _last_steps: dict[bool, int]
    _highest_step: int

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):  # A data worker has no threads to write through.
            os.register_at_fork(after_in_child=self._reset_after_fork)

    def rebuild(self, args: StatInitArgs, writers: Any) -> None:
        """Finishes the run so far, and begins a new one. No log is cleared.

        Args:
            writers: What `build_writer` returns, or any other destinations.
        """
        if not isinstance(args, StatInitArgs):
            raise TypeError(f"args={args!r} is not a StatInitArgs.")
        run = DirectRun(as_destinations("writers", writers), is_new=True)
        with self._lock:
            self.finish()
            self._run, self._log_steps = run, args.log_steps
            run.write_config({})  # Opens it, so that our exit handler comes before its own.
            shutdown.close_at_exit(self._finish)

    def update(self, key: str, value: Any, frequent: bool = False, *, reduce: str = "mean") -> None:
        """Takes a snapshot of a scalar or a typed value. No tensor is read here.

        Args:
            frequent: Whether it goes out with `log_stats`, and not with `log_long_stats`.
            reduce: How the key's scalars since the last write become one point: `"mean"`, `"sum"`,
                `"min"`, `"max"` or `"last"`.
        """
        with self._lock:
            if self._run is not None:
                self._held[bool(frequent)].add(self._run.snapshot({key: value}, reduce))

    def update_multi(
        self, key: str, values: Mapping[str, Any], frequent: bool = False, *, reduce: str = "mean"
    ) -> None:
        """As `update`, for each `<key>/<name>`."""
        self.update(key, values, frequent, reduce=reduce)

    def log_stats(self, step: int, force: bool = False) -> None:
        """Writes the frequent stats, if `step` is a multiple of `log_steps` or with `force`."""
        step = checked_step(step)
        self._write(step, frequent=True, is_due=force or step % self._log_steps == 0)

    def log_long_stats(self, step: int) -> None:
        """Writes the stats that are not frequent."""
        self._write(checked_step(step), frequent=False, is_due=True)

    def log_args(self, args: object) -> None:
        """Adds hyperparameters: a mapping, a dataclass or an `argparse.Namespace`."""
        config = flatten_config(args)
        with self._lock:
            if self._run is not None:
                self._run.write_config(config)

    def finish(self) -> None:
        """Writes what is still held, and delivers everything. So does an exit."""
        self._finish(None)

    def _write(self, step: int, frequent: bool, is_due: bool) -> None:
        with self._lock:
            # What is still held at the end goes to the next step that has no such row yet.
            self._last_steps[frequent] = step + is_due
            self._highest_step = max(self._highest_step, step)
            if self._run is not None and is_due:
                self._run.write(step, self._held[frequent].take())

    def _finish(self, error: BaseException | None) -> None:
        with self._lock:
            run, self._run = self._run, None
            steps, self._last_steps = self._last_steps, {}
            highest, self._highest_step = self._highest_step, 0
            shutdown.forget(self._finish)
            if run is not None:
                held = [(frequent, self._held[frequent].take()) for frequent in (True, False)]
                try:
                    for frequent, parts in held:
                        run.write(max(steps.get(frequent, 0), highest), parts)
                finally:
                    run.close(error)

    def _reset_after_fork(self) -> None:
        # Freeing pinned memory calls CUDA, which aborts a forked process.
        self._inherited = dict(vars(self))
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._run = None
        self._log_steps = 1
        # By whether they are frequent.
        self._held = {True: _Held(), False: _Held()}
        self._last_steps = {}
        self._highest_step = 0


global_stats = GlobalStats()
