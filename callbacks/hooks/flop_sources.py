"""What the training libraries know of devices' peaks and of their models' FLOPs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import torch

# From a call's arguments, of which only the shapes are there, to its FLOPs, if they can be known.
Formula = Callable[[Sequence[Any], Mapping[str, Any]], float | None]


class FlopSources(NamedTuple):
    """`hosts/` registers them. Each gives None for what it does not know."""

    peak: Callable[[torch.device, torch.dtype | str], float | None]
    formula: Callable[[torch.nn.Module], Formula | None]


_sources: FlopSources


def register_flop_sources(sources: FlopSources) -> None:
    global _sources
    _sources = sources


def flop_sources() -> FlopSources:
    return _sources
