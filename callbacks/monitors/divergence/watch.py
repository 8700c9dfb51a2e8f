"""One fit's watch: it takes each batch's numbers, and a thread of its own judges them."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from ..._utils import handed_out
from ..._utils.tensors import cuda
from ..._utils.tensors import private as internals
from ..._utils.threads import start_thread
from ...hooks.fit import Fit
from ..parameters import local_part, torch_parameters
from . import batches
from .judge import Judge, Verdict
from .layers import LayerProbes
from .records import AllFinite, Figure, KeptBatch, Numbers, Record, Update

_MOST_WAITING = 2_000
_FETCHED_AHEAD = 2


class Watch:
    """From a fit's beginning to its end, or to the first NaN that may reach the weights.

    Args:
        on_verdict: Is called in the background, with the step.
        on_problem: Gets what follows the monitor's name in a warning.
    """

    def __init__(
        self,
        fit: Fit,
        judge: Judge,
        max_bytes: int,
        on_verdict: Callable[[int, Verdict], None],
        on_problem: Callable[[str | Exception], None],
    ) -> None:
        self.judge, self.layers, self.is_over = judge, None, False
        self._fit, self._max_bytes = fit, max_bytes
        self._on_verdict, self._on_problem = on_verdict, on_problem
        self._parameters: dict[str, Tensor] = {}
        self._batches: list[KeptBatch] = []
        self._ended: object = None
        self._skips: dict[str, Figure] = {}
        self._gradients: dict[str, Tensor] = {}
        self._hears_of_gradients = False
        self._sees_steps, self._sees_skips = False, True
        self._used_rate: Figure | None = None
        self._handles: list[RemovableHandle] = []
        self._handed_out: deque[handed_out.HandedOut] = deque(maxlen=256)
        self._bytes_sent = self._bytes_judged = 0
        self._last_step = fit.progress.step
        self._records: queue.SimpleQueue[Record | threading.Event | None] = queue.SimpleQueue()
        self._thread = start_thread("divergence", self._run)
        if isinstance(model := fit.host.model, torch.nn.Module):
            internals.verify_wrappers(model)
            self.layers = LayerProbes(model, self._keep_inputs)
        for optimizer in fit.host.optimizers:
            inner = getattr(optimizer, "optimizer", optimizer)  # Lightning and Accelerate wrap it.
            if isinstance(inner, torch.optim.Optimizer):
                self._handles.append(inner.register_step_pre_hook(self._before_a_step))
                self._sees_steps = True
                self._sees_skips &= internals.shows_skipped_steps(inner)
        self.resume()

    def resume(self) -> None:
        handed_out.listeners.add(self._handed_out.append)
        if self.layers is not None:
            self.layers.attach()

    def pause(self) -> None:
        """Some modules take a faster path in an evaluation, unless they have hooks."""
        handed_out.listeners.discard(self._handed_out.append)
        if self.layers is not None:
            self.layers.detach()

    def begin_batch(self, batch: object) -> None:
        # Some loops still show the last batch here. Theirs is kept once the model is called.
        ended, self._ended = self._ended, None
        if batch is None and (shown := self._fit.host.current_batch()) is not ended:
            batch = shown
        if batch is not None:
            self._keep(batch, is_whole=True)

    def note_gradients(self) -> None:
        self._hears_of_gradients = True
        self._measure_gradients()

    def end_batch(self, logs: Mapping[str, Any], is_cut_short: bool = False) -> None:
        progress = self._fit.progress
        is_updated, self._last_step = progress.step != self._last_step, progress.step
        self._ended = self._fit.host.current_batch()
        if not self._batches and self._ended is not None:
            self._keep(self._ended, is_whole=True)
        probes, extremes = ([], []) if self.layers is None else self.layers.take()
        step = progress.step + (not is_updated)
        record = Record(step, probes, Numbers(extremes), Figure(logs.get("loss")), self._batches)
        self._batches = []
        if (is_cut_short or (is_updated and not self._sees_steps)) and not self._gradients:
            self._measure_gradients()
        if is_updated or is_cut_short:
            gradients, self._gradients = self._gradients, {}
            skips, self._skips = self._skips, {}
            if is_cut_short or not (self._sees_steps and self._sees_skips):
                skips = dict.fromkeys(
                    gradients, Figure(0) if is_cut_short else self._are_weights_sound()
                )
            lr, self._used_rate = self._used_rate or self._rate(), None
            norms, unclipped = Numbers(list(gradients.values())), self._unclipped_norm(logs)
            record.update = Update(list(gradients), norms, skips, lr, unclipped)
            while len(self._handed_out) > _FETCHED_AHEAD:
                self._handed_out.popleft()
        if self._records.qsize() >= _MOST_WAITING:
            return self._on_problem("is far behind the training, and passes over some steps.")
        self._bytes_sent += record.size
        self._records.put(record)

    def settle(self, seconds: float) -> None:
        """Waits until all batches so far are judged."""
        self._records.put(done := threading.Event())
        deadline = time.monotonic() + seconds
        while self._thread.is_alive() and time.monotonic() < deadline:
            if done.wait(0.05):
                return

    def close(self, seconds: float) -> None:
        self.pause()
        while self._handles:
            self._handles.pop().remove()
        self._records.put(None)
        self._thread.join(seconds)

    def _named(self) -> dict[str, Tensor]:
        """Not at the fit's start, since a lazy module is built by its first batch."""
        if not self._parameters or self._last_step % 100 == 0:  # Some are unfrozen later.
            self._parameters = torch_parameters(self._fit.host.model)
        return self._parameters

    def _rate(self) -> Figure:
        groups = getattr(next(iter(self._fit.host.optimizers), None), "param_groups", [{}])
        return Figure(groups[0].get("lr"))

    def _unclipped_norm(self, logs: Mapping[str, Any]) -> Figure:
        """The loop's own, where we see the gradients only after it has clipped them."""
        norm: Any = None if self._hears_of_gradients else logs.get("grad_norm")
        is_number = isinstance(norm, float) or (type(norm) is torch.Tensor and norm.ndim == 0)
        return Figure(norm if is_number else None)

    def _are_weights_sound(self) -> Figure:
        """With no optimizer to watch, only the weights show that a step was skipped."""
        return AllFinite(_norms(list(self._named().values())))

    def _before_a_step(self, optimizer: torch.optim.Optimizer, *arguments: object) -> None:
        if cuda.capturing():  # Its replays will call no hook.
            self._sees_steps = False
            return
        try:
            # A scheduler may change it before the batch ends.
            self._used_rate = self._used_rate or self._rate()
            skip = Figure(internals.found_overflow(optimizer))
            own = {
                id(parameter) for group in optimizer.param_groups for parameter in group["params"]
            }
            # A sharding optimizer holds other tensors than the model does.
            names = [name for name, one in self._named().items() if id(one) in own] or self._named()
            self._skips.update(dict.fromkeys(names, skip))
            if not self._hears_of_gradients:
                self._measure_gradients()
        except Exception as error:
            self._on_problem(error)

    def _measure_gradients(self) -> None:
        grads = {name: grad for name, p in self._named().items() if (grad := p.grad) is not None}
        self._gradients.update(zip(grads, _norms(list(grads.values())), strict=True))

    def _keep_inputs(self, inputs: object) -> None:
        if not (self._batches and self._batches[-1].is_whole):
            batch = self._fit.host.current_batch()
            self._keep(inputs if batch is None else batch, is_whole=batch is not None)

    def _keep(self, batch: object, is_whole: bool) -> None:
        size = batches.bytes_in(batch)
        waiting = self._bytes_sent - self._bytes_judged + self.judge.bytes_held
        fits = waiting + size + sum(one.size for one in self._batches) <= self._max_bytes
        if size > self._max_bytes:
            self._on_problem(
                f"keeps no batch of {size / 2**20:,.1f} MiB, which is past its max_mib. Raise that."
            )
        content, first = batches.copied(batch) if fits else None, 0
        if self.layers is not None:
            first = len(self.layers.probes)
        self._batches.append(KeptBatch(content, size * fits, is_whole, first, [*self._handed_out]))

    def _run(self) -> None:
        while (record := self._records.get()) is not None:
            if isinstance(record, threading.Event):
                record.set()
                continue
            size = record.size
            try:
                if not self.is_over and (verdict := self.judge.add(record)):
                    self._on_verdict(record.step, verdict)
                self.is_over |= self.judge.is_over
            except Exception as error:
                self.is_over = True
                self._on_problem(error)
            self._bytes_judged += size
            record = verdict = None


def _norms(tensors: list[Tensor]) -> list[Tensor]:
    plain = (torch.Tensor, torch.nn.Parameter)
    parts = [t if type(t) in plain and not t.is_sparse else local_part(t) for t in tensors]
    # A norm in 16 bits would overflow.
    is_narrow = all(part.dtype is torch.float16 for part in parts)
    with torch.no_grad():
        return (
            internals.norms(parts, **{"dtype": torch.float32} if is_narrow else {}) if parts else []
        )
