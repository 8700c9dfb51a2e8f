"""The arithmetic behind `StepCounter`, on the job's merged counts."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from .._utils.triggers import TimeTrigger, Trigger
from ..pipeline.aggregation.observer import PRIVATE, Watcher, beside, of_key, renamed
from ..pipeline.progress import Progress
from ..values.scalars.points import Points, join

SAMPLES, TOKENS, SECONDS, OWN_TIME = (
    f"{PRIVATE}{name}" for name in ("samples", "tokens", "seconds", "own_time")
)
_MOST_RANKS = 2**20


class Sizes(NamedTuple):
    tokens_per_sample: int | None
    flops_per_sample: float | None
    flops_per_token: float | None
    peak_flops: float | None


def tagged(seconds: float, rank: int) -> float:
    """Microseconds with the rank in the low bits, so that a max over ranks keeps the rank."""
    return float(round(seconds * 1e6) * _MOST_RANKS + rank)


class Rates(Watcher):
    def __init__(
        self,
        trigger: Trigger,
        sizes: Sizes,
        totals: dict[str, float],
        progress: Progress,
        world_size: int,
    ) -> None:
        self._trigger, self._sizes, self._totals = trigger, sizes, totals
        self._progress, self._world_size = progress, world_size
        self._last_step = progress.step
        self._busy = 0.0
        self._since: Counter[str] = Counter()
        self._slow: Counter[int] = Counter()
        self._newest: np.void | None = None
        if isinstance(trigger, TimeTrigger):
            trigger.restart(0.0)

    def see(self, points: Points, last: bool) -> Points | None:
        counts = self._counts(points)
        added = [self._running_total(name, part) for name, part in counts.items() if len(part)]
        by_step = {
            name: dict(zip(part["step"].tolist(), part["value"].tolist(), strict=True))
            for name, part in {**counts, "own": of_key(points, OWN_TIME, "max")}.items()
        }
        timed = of_key(points, SECONDS, "max")
        stamps = zip(timed["step"].tolist(), timed["value"].tolist(), strict=True)
        counted = sorted({*by_step["samples"], *by_step["tokens"], *by_step["own"]})
        before = dict(zip(counted, [self._last_step, *counted], strict=False))
        self._last_step = counted[-1] if counted else self._last_step
        for index, (step, seconds) in enumerate(stamps):
            self._busy += seconds
            since = self._since
            since["seconds"] += seconds
            since["steps"] += step - before[step]
            for name in counts:
                if step in by_step[name]:
                    since[name] += by_step[name][step]
            microseconds, rank = divmod(int(by_step["own"][step]), _MOST_RANKS)
            self._slow[rank] += microseconds
            self._newest = timed[index]
            if self._trigger.fires(step, self._busy):
                added.append(self._rates())
        if last and self._since:
            added.append(self._rates())
        return join(*added)

    def _counts(self, points: Points) -> dict[str, Points]:
        samples, tokens = of_key(points, SAMPLES, "sum"), of_key(points, "train/tokens", "sum")
        if (each := self._sizes.tokens_per_sample) is not None:
            tokens = renamed(samples, TOKENS, "sum", samples["value"] * each)
        elif not len(tokens):
            tokens = of_key(points, TOKENS, "sum")
        return {"samples": samples, "tokens": tokens}

    def _running_total(self, name: str, part: Points) -> Points:
        values = part["value"]
        is_whole = (values == np.rint(values)).all() and np.isfinite(values).all()
        totals = (
            self._totals.get(name, 0) + (values.astype(np.int64) if is_whole else values).cumsum()
        )
        self._totals[name] = totals[-1].item()
        return renamed(part, f"throughput/total_{name}", "last", totals)

    def _rates(self) -> Points:
        since, slow, sizes, point = self._since, self._slow, self._sizes, self._newest
        self._since, self._slow = Counter(), Counter()
        assert point is not None
        if since["seconds"] <= 0 or not since["steps"]:
            return beside(point, {})
        rates = {name: amount / since["seconds"] for name, amount in since.items()}
        values = {"global_step/sec": rates["steps"]}
        values |= {f"throughput/{n}_per_sec": rates[n] for n in ("samples", "tokens") if n in rates}
        for name, flops in (("samples", sizes.flops_per_sample), ("tokens", sizes.flops_per_token)):
            if flops and sizes.peak_flops and name in rates:
                values["throughput/mfu"] = rates[name] * flops / sizes.peak_flops / self._world_size
        latest: dict[str, float] = {}
        if total := self._progress.total_steps:
            latest["throughput/seconds_left"] = max(total - int(point["step"]), 0) / rates["steps"]
        if self._world_size > 1:
            values["ranks/slowest_step_time"] = slow.total() / 1e6 / since["steps"]
            latest["ranks/slowest"] = slow.most_common(1)[0][0]
        return join(beside(point, values), beside(point, latest, "last"))
