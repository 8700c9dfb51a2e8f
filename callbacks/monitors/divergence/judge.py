"""Reads each batch's numbers in the background, and says what went bad first."""

import math
from collections import deque
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..alert_rules import HISTORY, LEAST_SPREAD, WARM_UP
from .finding import StepFigures
from .records import KeptBatch, Record

_MOST_SPIKES = 3
_TIMES_THE_USUAL_SIZE = 5
# A loss that varies this much has heavy tails, as one near zero does, and deviations say little.
_ERRATIC = 0.3


class Verdict(NamedTuple):
    """`kind` is None if the cause is on another rank. `what` and `where` make a sentence."""

    kind: Literal["loss", "gradient", "spike"] | None
    what: str
    where: str
    layer: str | None
    batch: KeptBatch | None


class _Batch(NamedTuple):
    record: Record
    loss: float | None
    extremes: NDArray[np.float64]  # A row for each probe.

    @property
    def is_loss_bad(self) -> bool:
        return self.loss is not None and not math.isfinite(self.loss)


class Judge:
    """It gets the records in order.

    Attributes:
        highest_loss: Of the healthy steps, also before a resume.
        is_over: Whether a NaN may have reached the weights. All that follows is its consequence.
    """

    def __init__(
        self, steps: int, deviations: float | None, is_alone: bool, highest_loss: float
    ) -> None:
        self.history: deque[StepFigures] = deque(maxlen=steps)
        self.highest_loss, self.is_over = highest_loss, False
        self._deviations, self._is_alone = deviations, is_alone
        self._batches: list[_Batch] = []  # Of the step under way.
        self._last_healthy: _Batch | None = None
        self._losses: deque[float] = deque(maxlen=HISTORY)
        self._spikes: list[int] = []
        self._first_bad_step: int | None = None
        # What is not finite in healthy steps too, such as a mask, and the steps that showed it.
        self._habits: set[str] = set()

    @property
    def bytes_held(self) -> int:
        return sum(batch.record.size for batch in list(self._batches))

    def add(self, record: Record) -> Verdict | None:
        batch = _Batch(record, record.loss.wait(), record.extremes.wait().reshape(-1, 2))
        self._batches.append(batch)
        # The first is told at once, since the fit may not live to see its update.
        is_first_bad = batch.is_loss_bad and self._first_bad_step is None
        if (update := record.update) is None and not is_first_bad:
            return None
        batches = self._batches
        if update is not None:
            self._batches = []
        losses = [one.loss for one in batches if one.loss is not None]
        loss = sum(losses) / len(losses) if losses else None
        norms = np.zeros(0) if update is None else update.gradients.wait()
        norm = update.unclipped_norm.wait() if update else None
        if norm is None and len(norms):
            norm = math.hypot(*norms)
        if record.step == self._first_bad_step:
            self.history.pop()  # It was noted before its update.
        self.history.append(
            StepFigures(record.step, loss, norm, update.lr.wait() if update else None)
        )
        if bad_batch := next((one for one in batches if one.is_loss_bad), None):
            # The mean over no targets is NaN, but its gradients are finite and training goes on.
            self.is_over = update is not None and not (len(norms) and np.isfinite(norms).all())
            if is_first_bad:
                self._first_bad_step = record.step
            elif not self.is_over or record.step == self._first_bad_step:
                return None
            return self._in_the_forward_pass(bad_batch, f"The loss was {bad_batch.loss}")
        assert update is not None
        if not np.isfinite(norms).all() and (bad := update.bad_parameters(norms)):
            self.is_over = True
            return self._in_the_backward_pass(batches, bad[-1])
        if loss is not None and self._is_a_spike(record.step, loss):
            return self._spike(batches, loss)
        self._note_healthy(batch, loss)
        return None

    def _first_bad_output(self, batch: _Batch) -> int | None:
        probes, (lows, highs) = batch.record.probes, batch.extremes.T
        places = np.flatnonzero(~(np.isfinite(lows) & np.isfinite(highs))).tolist()
        outputs = [at for at in places if probes[at].of == "output"]
        unusual = [at for at in outputs if probes[at].layer not in self._habits]
        # With no healthy step to go by, a mere -inf is taken for a mask.
        worse = [at for at in outputs if not highs[at] < math.inf]
        is_new = self._last_healthy is None
        return min([*worse[:1], *([] if is_new and worse else unusual[:1])], default=None)

    def _in_the_forward_pass(self, batch: _Batch, what: str) -> Verdict:
        record, at = batch.record, self._first_bad_output(batch)
        if at is None:
            seen = "No module's output was bad, so it began in the loss or its targets."
            return Verdict("loss", what, seen * bool(record.probes), None, record.batch_of(None))
        layer = record.probes[at].layer
        if record.probes[at].is_loss:
            where = (
                f"No layer's output was bad, so it began in the loss that {layer!r} computes, "
                "or in its targets."
            )
            return Verdict("loss", what, where, None, record.batch_of(at))
        where = f"The first module whose output was not finite is {layer!r}."
        return Verdict("loss", what, where, layer, record.batch_of(at))

    def _in_the_backward_pass(self, batches: list[_Batch], parameter: str) -> Verdict:
        """`parameter` is the model's last with a bad gradient."""
        what = "The loss was finite, but a gradient was NaN or inf"
        layer = parameter.rpartition(".")[0] or parameter
        where = (
            f"The last module whose gradient was bad is {layer!r}: it began there or just after."
        )
        for batch in batches:
            record, is_sound = batch.record, np.asarray(np.isfinite(batch.extremes).all(axis=1))
            bad = [
                p
                for p, s in zip(record.probes, is_sound, strict=True)
                if not s and p.of != "output"
            ]
            were_given_it = {probe.place for probe in bad if probe.of == "output gradient"}
            if maker := next((probe for probe in bad if probe.place not in were_given_it), None):
                layer, where = maker.layer, f"It began in the backward pass of {maker.layer!r}."
            if bad:
                return Verdict(
                    "gradient", what, where, layer, record.batch_of((maker or bad[0]).place)
                )
        kept = batches[-1].record.batch_of(None)
        return Verdict("gradient" if self._is_alone else None, what, where, layer, kept)

    def _is_a_spike(self, step: int, loss: float) -> bool:
        is_calm = not self._spikes or step > self._spikes[-1] + HISTORY
        has_room = is_calm and len(self._spikes) < _MOST_SPIKES
        if self._deviations is None or not has_room or len(self._losses) < WARM_UP:
            return False
        mean = sum(self._losses) / len(self._losses)
        if loss <= mean + self._deviations * LEAST_SPREAD * abs(mean):
            return False
        spread = float(np.std(self._losses))
        if spread > _ERRATIC * abs(mean) and loss <= 2 * abs(self.highest_loss):
            return False
        return loss > mean + self._deviations * spread

    def _spike(self, batches: list[_Batch], loss: float) -> Verdict:
        worst = max(batches, key=lambda batch: -math.inf if batch.loss is None else batch.loss)
        record, usual = worst.record, _sizes(self._last_healthy)
        self._spikes.append(record.step)
        what = f"The loss spiked to {loss:.4g}, from about {np.mean(self._losses):.4g},"
        for layer, (size, at) in _sizes(worst).items():
            if size > _TIMES_THE_USUAL_SIZE * (before := usual.get(layer, (math.inf,))[0]) > 0:
                where = (
                    f"The first module whose output was far larger than before is {layer!r}: "
                    f"{size:.3g}, after {before:.3g}."
                )
                return Verdict("spike", what, where, layer, record.batch_of(at))
        where = (
            "No module's output was far larger than before, so look at the batch's targets and "
            "at the learning rate."
        )
        return Verdict("spike", what, where * bool(record.probes), None, record.batch_of(None))

    def _note_healthy(self, batch: _Batch, loss: float | None) -> None:
        batch.record.batches.clear()
        self._last_healthy = batch
        if loss is not None:
            self._losses.append(loss)
            self.highest_loss = max(self.highest_loss, loss)
        for at in np.flatnonzero(np.isneginf(batch.extremes[:, 0])):
            if (probe := batch.record.probes[at]).of == "output":
                self._habits.add(probe.layer)


def _sizes(batch: _Batch | None) -> dict[str, tuple[float, int]]:
    """Each module's largest finite output, and its probe's place, in the order of their calls."""
    found: dict[str, tuple[float, int]] = {}
    if batch is not None:
        sizes = np.nan_to_num(np.abs(batch.extremes), posinf=0).max(axis=1, initial=0).tolist()
        for at, (probe, size) in enumerate(zip(batch.record.probes, sizes, strict=True)):
            if probe.of == "output" and not probe.is_loss:
                found[probe.layer] = max(found.get(probe.layer, (0, at)), (size, at))
    return found
