"""Tells a batch's inputs from its targets."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ..._utils.tensors.private import uncompiled_module

_TARGETS = ("labels", "label", "targets", "target", "y")


class BatchSplitter:
    """Gives the net's arguments, its keywords, and the targets."""

    def __init__(self, net: Any, target: str | None) -> None:
        self._target = target
        parameters = inspect.signature(uncompiled_module(net).forward).parameters.values()
        self._names = [
            p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def __call__(self, batch: Any) -> tuple[Sequence[Any], Mapping[str, Any], Any]:
        if isinstance(batch, list | tuple) and len(batch) >= 2:
            return batch[:-1], {}, batch[-1]
        if not isinstance(batch, Mapping):
            raise TypeError(
                f"Model takes batches of (inputs, targets), and got a {type(batch).__name__}. "
                "Have the dataset return a tuple whose last item is the target, or a dict."
            )
        target = self._key_of_targets(batch)
        inputs = {name: value for name, value in batch.items() if name != target}
        if named := {name: value for name, value in inputs.items() if name in self._names}:
            return (), inputs if self._takes_any else named, batch[target]
        if len(inputs) == 1:
            return list(inputs.values()), {}, batch[target]
        # A net with one argument of another name takes the dict.
        return ((), inputs, batch[target]) if not self._names else ([inputs], {}, batch[target])

    def _key_of_targets(self, batch: Mapping[str, Any]) -> str:
        found = [name for name in ([self._target] if self._target else _TARGETS) if name in batch]
        if len(found) != 1:
            raise ValueError(
                f"Model cannot tell which of the batch's keys, {', '.join(map(repr, batch))}, "
                'holds the targets. Name it, as in prepare(optimizer, loss, target="...").'
            )
        return found[0]
