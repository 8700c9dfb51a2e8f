"""Watches the calls of a model, and logs each step's FLOPs and the device's peak."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..._utils.problems import describe
from ..._utils.tensors.passes import is_recomputing
from ...hooks.fit import Fit
from ...hooks.flop_sources import flop_sources
from ..stopwatch import Stopwatch
from ..throughput import FLOPS, METERED_RANKS, PEAK, Sizes
from .counting import UncountableError, count_flops
from .precision import Precision
from .shapes import FlopsByShape, Shapes, shapes_of
from .stand_ins import blanks, unwrapped
from .watching import QuietHook, entry_points


class FlopMeter:
    """In a step it only notes the inputs' shapes. A new shape is counted after its step.

    Args:
        sizes: What the user has given is not looked for.
        give_up: Is told why there will be no MFU.
    """

    def __init__(
        self,
        fit: Fit,
        model: nn.Module,
        device: torch.device,
        sizes: Sizes,
        give_up: Callable[[str], None],
    ) -> None:
        self._fit, self._model, self._give_up = fit, model, give_up
        self._peak, self._counts = sizes.peak_flops, not sizes.has_flops
        self._precision = None if self._peak else Precision(model, device)
        self._tables: dict[nn.Module, FlopsByShape] = defaultdict(FlopsByShape)
        self._calls: Counter[tuple[nn.Module, Shapes]] = Counter()
        self._new: dict[tuple[nn.Module, Shapes], Any] = {}
        self._covering: set[frozenset[nn.Module]] = set()
        self._depth, self._is_on, self._has_measured = 0, True, False
        watched = entry_points(model)
        enter, leave = QuietHook(self._enter), QuietHook(self._leave)
        self._handles = [m.register_forward_pre_hook(enter, with_kwargs=True) for m in watched]
        self._is_nested = len(watched) > 1
        if self._is_nested:
            self._handles += [m.register_forward_hook(leave, always_call=True) for m in watched]

    def end_step(self, stopwatch: Stopwatch) -> None:
        """After the stopwatch's lap."""
        if not self._is_on:
            return
        calls, self._calls, self._depth = self._calls, Counter(), 0
        try:
            if self._new or not self._peak:
                stopwatch.set_paused(True)
                try:
                    self._learn()
                finally:
                    stopwatch.set_paused(False)
            values = {PEAK: self._peak, METERED_RANKS: 1}
            if self._counts and not (flops := self._flops_of(calls)):
                return
            # A pipeline's first step also runs each stage to learn its shapes.
            if self._has_measured or self._fit.layout.split.pipeline == 1:
                self._fit.log(values | ({FLOPS: flops} if self._counts else {}), "sum")
            self._has_measured = True
        except Exception as error:  # The model's own code has run, on tensors with no values.
            self._is_on = False
            why = str(error) if isinstance(error, UncountableError) else describe(error)
            self._give_up(why.splitlines()[0][:200])

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()
        if self._precision is not None:
            self._precision.remove()

    def _enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        depth, self._depth = self._depth, self._depth + self._is_nested
        if depth or not (self._is_on and torch.is_grad_enabled()):
            return
        if self._fit.progress.evaluating or is_recomputing():
            return
        try:
            if self._precision is not None and not self._peak:
                self._precision.see_call(module)
            if self._counts:
                self._calls[call := (module, shapes := shapes_of(args, kwargs))] += 1
                if shapes not in self._tables[module].known and call not in self._new:
                    self._new[call] = blanks((args, kwargs))
        except Exception as error:
            self._is_on = False
            self._give_up(f"its inputs cannot be read ({describe(error)})")

    def _leave(self, *_: object) -> None:
        self._depth = max(self._depth - 1, 0)

    def _learn(self) -> None:
        if self._precision is not None and not self._peak:
            self._peak = self._precision.peak()
            if not self._peak:
                raise UncountableError("its precision, or the device's peak at that, is not known")
        new, self._new = self._new, {}
        for (module, shapes), inputs in new.items():
            self._tables[module].find(shapes, functools.partial(self._count, module, inputs))

    def _count(self, module: nn.Module, inputs: Any) -> float:
        """This rank's part of them."""
        split, inner = self._fit.layout.split, unwrapped(module)
        if split.context > 1:
            raise UncountableError("a rank sees only a part of each sequence")
        formula = None if split.pipeline > 1 else flop_sources().formula(inner)
        if formula is not None and (flops := formula(*inputs)) is not None:
            return flops / split.tensor
        if split.tensor > 1 and not any(hasattr(p, "placements") for p in inner.parameters()):
            raise UncountableError("its tensors do not say how they are split")
        return count_flops(inner, inputs) / split.tensor

    def _flops_of(self, calls: Counter[tuple[nn.Module, Shapes]]) -> float:
        if not calls and self._has_measured:  # As when a CUDA graph is replayed.
            return 0.0
        if (called := frozenset(module for module, _ in calls)) not in self._covering:
            seen = {id(one) for module in called for one in module.parameters()}
            trained = (one for one in self._model.parameters() if one.requires_grad)
            if not self._has_measured and any(p.ndim > 1 and id(p) not in seen for p in trained):
                raise UncountableError("a step does not call it as a whole, outside compiled code")
            self._covering.add(called)
        flops = sum(self._tables[m].known[shapes] * times for (m, shapes), times in calls.items())
        for module in called:
            self._tables[module].trim()
        return flops
