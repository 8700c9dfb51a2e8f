"""The arithmetic behind `StepCounter`, on the job's merged counts."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._utils.gil import sharing_the_gil
from ..metrics.progress import Progress
from ..metrics.triggers import TimeTrigger, Trigger
from ..values.keys import COUNTED_TOKENS, PRIVATE, SAMPLES
from ..values.scalars.rows import Curve, Rows

SECONDS, OWN_TIME, PAUSED = (f"{PRIVATE}{name}" for name in ("seconds", "own_time", "paused"))
# Each is a sum over the ranks that know their step's FLOPs and their device's peak.
FLOPS, PEAK, METERED_RANKS = (f"{PRIVATE}{name}" for name in ("flops", "peak", "metered_ranks"))
_MOST_RANKS = 2**20


class Sizes(NamedTuple):
    tokens_per_sample: int | None
    flops_per_sample: float | None
    flops_per_token: float | None
    peak_flops: float | None

    @property
    def has_flops(self) -> bool:
        return bool(self.flops_per_sample or self.flops_per_token)

    @staticmethod
    def first_given(several: Sequence["Sizes"]) -> "Sizes":
        tokens = next(filter(None, (sizes.tokens_per_sample for sizes in several)), None)
        peak = next(filter(None, (sizes.peak_flops for sizes in several)), None)
        with_flops = next((sizes for sizes in several if sizes.has_flops), several[0])
        return with_flops._replace(tokens_per_sample=tokens, peak_flops=peak)


def tagged(seconds: float, rank: int) -> float:
    """Microseconds with the rank in the low bits, so that a max over ranks keeps the rank."""
    return float(round(seconds * 1e6) * _MOST_RANKS + rank)


class Rates:
    def __init__(
        self,
        trigger: Trigger,
        sizes: Sizes,
        totals: dict[str, float],
        progress: Progress,
        world_size: int,
        log_at: Callable[..., None],
    ) -> None:
        self._trigger, self._sizes, self._totals = trigger, sizes, totals
        self._progress, self._world_size = progress, world_size
        self._last_step = progress.step
        self._log_at = log_at
        self._busy = 0.0
        self._since: Counter[str] = Counter()
        self._slow: Counter[int] = Counter()
        self._flops = self._possible_flops = 0.0  # Of the steps of which both are known.
        self._newest = 0
        if isinstance(trigger, TimeTrigger):
            trigger.restart(0.0)

    def add(self, rows: Rows) -> None:
        private = rows.private
        counts = self._counts(rows, private)
        for name, curve in counts.items():
            self._log_running_total(name, curve)
        curves = {key: private.curve(key) for key in (FLOPS, PEAK, METERED_RANKS)}
        by_step = {
            name: dict(zip(steps.tolist(), values.tolist(), strict=True))
            for name, (steps, values) in {
                **counts,
                **curves,
                "own": private.curve(OWN_TIME),
            }.items()
        }
        timed, paused = private.curve(SECONDS), set(private.curve(PAUSED).steps.tolist())
        counted = sorted({*by_step["samples"], *by_step["tokens"], *by_step["own"]})
        before = dict(zip(counted, [self._last_step, *counted], strict=False))
        self._last_step = counted[-1] if counted else self._last_step
        times = zip(timed.steps.tolist(), timed.values.tolist(), strict=True)
        for step, seconds in sharing_the_gil(times):
            self._busy += seconds
            since = self._since
            since["seconds"] += seconds
            since["steps"] += step - before[step]
            for name in counts:
                if step in by_step[name]:
                    since[name] += by_step[name][step]
            if known := self._flops_and_peak(by_step, step):
                self._flops += known[0]
                self._possible_flops += known[1] * seconds
            microseconds, rank = divmod(int(by_step["own"][step]), _MOST_RANKS)
            if step in paused:  # Another rank's time may include its wait for rank 0's pause.
                microseconds = min(microseconds, round(seconds * 1e6))
            self._slow[rank] += microseconds
            self._newest = step
            if self._trigger.fires(step, self._busy):
                self.log_rates()

    def _flops_and_peak(
        self, by_step: dict[str, dict[int, float]], step: int
    ) -> tuple[float, float] | None:
        """Of the whole job. The user's figures win, and a sum that lacks a rank is no sum."""
        sizes, flops, peak = self._sizes, None, None
        if by_step[METERED_RANKS].get(step) == self._world_size:
            flops, peak = by_step[FLOPS].get(step), by_step[PEAK].get(step)
        for name, each in (("samples", sizes.flops_per_sample), ("tokens", sizes.flops_per_token)):
            if each and step in by_step[name]:
                flops = each * by_step[name][step]
        peak = sizes.peak_flops * self._world_size if sizes.peak_flops else peak
        return None if flops is None or not peak else (flops, peak)

    def _counts(self, rows: Rows, private: Rows) -> dict[str, Curve]:
        samples, tokens = private.curve(SAMPLES), rows.curve("train/tokens", "sum")
        if (each := self._sizes.tokens_per_sample) is not None:
            tokens = Curve(samples.steps, samples.values * each)
        elif not len(tokens.steps):
            tokens = private.curve(COUNTED_TOKENS)
        return {"samples": samples, "tokens": tokens}

    def _log_running_total(self, name: str, curve: Curve) -> None:
        if len(values := curve.values):
            is_whole = (values == np.rint(values)).all() and np.isfinite(values).all()
            added = values.astype(np.int64) if is_whole else values
            totals = self._totals.get(name, 0) + added.cumsum()
            self._totals[name] = totals[-1].item()
            self._log_at(curve.steps, {f"throughput/total_{name}": totals}, reduce="last")

    def log_rates(self) -> None:
        """Of the steps since the last call."""
        since, slow, step = self._since, self._slow, self._newest
        flops, possible, self._flops, self._possible_flops = self._flops, self._possible_flops, 0, 0
        self._since, self._slow = Counter(), Counter()
        if since["seconds"] <= 0 or not since["steps"]:
            return
        rates = {name: amount / since["seconds"] for name, amount in since.items()}
        values = {"global_step/sec": rates["steps"]}
        values |= {f"throughput/{n}_per_sec": rates[n] for n in ("samples", "tokens") if n in rates}
        if "tokens" in rates:
            values["throughput/tokens_per_sec_per_device"] = rates["tokens"] / self._world_size
        if possible:
            values["throughput/mfu"] = flops / possible
        latest: dict[str, float] = {}
        if total := self._progress.total_steps:
            latest["throughput/seconds_left"] = max(total - step, 0) / rates["steps"]
        if self._world_size > 1:
            values["ranks/slowest_step_time"] = slow.total() / 1e6 / since["steps"]
            latest["ranks/slowest"] = slow.most_common(1)[0][0]
        self._log_at(step, values)
        self._log_at(step, latest, reduce="last")
