"""On rank 0: joins the values of the ranks that share a batch, so that nothing counts twice."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from ...values.keys import (
    COUNTED_TOKENS,
    INPUT_TOKENS,
    NON_FINITE,
    OVER,
    PRIVATE,
    SAMPLES,
    SQUARES,
    TOKENS,
)
from ...values.scalars.points import (
    FIRST_EVALUATION,
    KEYS,
    Integers,
    PerKey,
    Points,
    join,
    run_starts,
    select,
)
from ...values.scalars.reduction import merge_groups
from .layout import Axes, Layout

_TRAINING_TOKENS = f"train/{TOKENS}"
_NORMS = ("grad/norm", "grad/update_ratio", "grad_norm/", "weight_norm/", SQUARES, OVER)
_OF_LAYERS = (f"{SQUARES}grad_norm/", f"{SQUARES}weight_norm/")
_OF_ALL_WEIGHTS = f"{SQUARES}weight_norm/all"
_ANY, _SUM, _SAMPLES, _TOKENS = range(4)


def _kind(key: int) -> int:
    name = KEYS.names[key]
    if KEYS.reductions[key] != "sum":
        return _ANY
    if name == SAMPLES:
        return _SAMPLES
    if name == COUNTED_TOKENS or name.endswith(f"/{TOKENS}"):
        return _TOKENS
    # A monitor's sums over parameters are each rank's own share already.
    return _ANY if name.startswith(PRIVATE) or name == NON_FINITE else _SUM


def _is_of_a_layer(key: int) -> bool:
    return KEYS.names[key].startswith(_OF_LAYERS) and KEYS.names[key] != _OF_ALL_WEIGHTS


def _of_its_stage(key: int, stage: int) -> int:
    kind, _, layer = KEYS.names[key].removeprefix(SQUARES).partition("/")
    return KEYS.id_of(f"{SQUARES}{kind}/stage{stage}/{layer}", "sum")


_KIND, _IS_OF_A_LAYER = PerKey(_kind, np.int8), PerKey(_is_of_a_layer, bool)
_IS_LOSS = PerKey(lambda key: KEYS.names[key].endswith(("/loss", "/loss_epoch")), bool)
_IS_ANY_LOSS = PerKey(lambda k: "loss" in KEYS.names[k].lower() and _kind(k) == _ANY, bool)
_NEEDS_LAYOUT = PerKey(lambda k: _kind(k) >= _SAMPLES or KEYS.names[k].startswith(_NORMS), bool)


class Replicas:
    """Which ranks' values count, where several in one replica have the same key:

    | Value | Tensor parallel | Pipeline stages | Context parallel |
    |---|---|---|---|
    | Samples | One | One | One |
    | Tokens | One | One | One, or all if each counts its part |
    | Any other sum | One | All | All |
    | The loss | All | The last whose loss is no placeholder | All |
    | Another loss, such as `lm_loss` | All | All whose loss is no placeholder | All |

    Args:
        on_doubt: Is told why the layout is unknown, whenever a count or a norm is held back.
    """

    def __init__(self, layout: Layout, on_doubt: Callable[[str], None]) -> None:
        self.layout, self._on_doubt = layout, on_doubt
        self._doubt: str | None = None
        self._weights: dict[str, tuple[int, str]] = {}
        self._are_parts: dict[str, bool] = {}  # By key of tokens.
        self._stages: dict[int, set[int]] = {}  # Those that have a layer's key.

    def doubt(self, why: str) -> None:
        self._doubt = self._doubt or why

    def compare(self, rank: int, shard: str, digest: str) -> None:
        """Ranks that hold the same shard are replicas only if their weights are equal."""
        first, expected = self._weights.setdefault(shard, (rank, digest))
        if digest != expected:
            self.doubt(f"ranks {min(first, rank)} and {max(first, rank)} hold different weights")

    def joined(self, by_place: Mapping[Axes, Points]) -> Points:
        """Takes each place's points, which are merged over the replicas. The last give `last`."""
        points = join(*by_place.values())
        if len(by_place) > 1 and len(points):
            self._learn_how_tokens_are_counted(by_place)
            places = np.repeat(list(by_place), list(map(len, by_place.values())), axis=0)
            if self.layout.split.pipeline > 1:
                points = self._with_layers_apart(points, places[:, 0])
            points = merge_groups(select(points, self._counts(points, places)))
        if self._doubt is not None and (is_unknown := _NEEDS_LAYOUT[points["key"]]).any():
            self._on_doubt(self._doubt)
            return select(points, ~is_unknown)
        return points

    def _with_layers_apart(self, points: Points, stages: Integers) -> Points:
        """Stages that each number their layers from 0 have different layers of one name."""
        chosen = np.flatnonzero(_IS_OF_A_LAYER[points["key"]])
        layers = list(zip(points["key"][chosen].tolist(), stages[chosen].tolist(), strict=True))
        for key, stage in set(layers):
            self._stages.setdefault(key, set()).add(stage)
        apart = {one: _of_its_stage(*one) for one in set(layers) if len(self._stages[one[0]]) > 1}
        if apart:
            points = points.copy()
            points["key"][chosen] = [apart.get(layer, layer[0]) for layer in layers]
        return points

    def _counts(self, points: Points, places: Integers) -> NDArray[np.bool_]:
        """Of the points of one key, group and cell, those that come first in the order count."""
        (stage, part, tensor), width = places.T, self.layout.devices
        kind, is_loss = _KIND[points["key"]], _IS_LOSS[points["key"]]
        is_any_loss = is_loss | _IS_ANY_LOSS[points["key"]]
        cell = np.where(is_any_loss, part, stage * width + part)
        order = tensor * (kind == _SUM) - stage * width * is_loss
        if self.layout.split.pipeline > 1:
            # A stage with no loss gives -1 or 0, and a V-shaped schedule ends on the first rank.
            placeholder = 2 * (points["value"] == -1) + (points["value"] == 0)
            order += placeholder * is_any_loss * width**2
        is_count = kind >= _SAMPLES
        order[is_count] = ((stage * width + part) * width + tensor)[is_count]
        cell[is_count] = 0
        for key in np.unique(points["key"][kind == _TOKENS]):
            name = KEYS.names[key]
            if self._are_parts.get(name if name == COUNTED_TOKENS else _TRAINING_TOKENS):
                cell = np.where(points["key"] == key, part, cell)
        label = np.unique([points["group"], points["key"], cell], axis=1, return_inverse=True)[1]
        by_label = np.lexsort((order, label := label.ravel()))
        return np.asarray(order == order[by_label[run_starts(label[by_label])]][label])

    def _learn_how_tokens_are_counted(self, by_place: Mapping[Axes, Points]) -> None:
        """Under context parallelism, a loop may count them before it cuts the sequences or after.

        It was after if the ranks' first counts differ, or are just what the model was given.
        """
        for name in (_TRAINING_TOKENS, COUNTED_TOKENS) if self.layout.split.context > 1 else ():
            if name in self._are_parts:
                continue
            sums = [_sums(points, name) for points in by_place.values()]
            if steps := [step for by_step in sums for step in by_step]:
                step = min(steps)
                counts = {by_step[step] for by_step in sums if step in by_step}
                given = {_sums(points, INPUT_TOKENS).get(step) for points in by_place.values()}
                self._are_parts[name] = len(counts) > 1 or counts <= given


def _sums(points: Points, name: str) -> dict[int, float]:
    is_chosen = np.isin(points["key"], KEYS.ids_of(name, "sum"))
    return dict(
        points[is_chosen & (points["group"] < FIRST_EVALUATION)][["step", "value"]].tolist()
    )
