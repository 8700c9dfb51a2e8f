"""Draws examples from several pipelines in given proportions."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from .._utils.arguments import checked_amount
from .._utils.ranks import current_rank
from .mixture import Member, Mixture, whole_weights
from .pipeline import Pipeline
from .seeds import Seed
from .sources import Examples

# A mix takes single examples from a member, in its own workers. Each has its default's truth.
_NOT_FOR_MEMBERS = {
    **dict.fromkeys(("batch_size", "num_epochs", "num_workers", "read_options"), False),
    **dict.fromkeys(("worker_init_fn", "enable_profiling"), False),
    "shard_by_process": True,
}


class Mix(Pipeline):
    """Draws from several pipelines in given proportions, each with its own transforms.

    An epoch ends when the first dataset has given all of its examples. The others go on in the next
    epoch where they were, so none repeats an example before it has given them all.

    Args:
        datasets: Pipelines, or plain sources. Of a pipeline, the source, the seed, `shuffle`, the
            transforms and its overrides count.
        weights: Each dataset's share of the examples. They are equal by default.
        shuffle: Whether the datasets take random turns, and each is shuffled. Otherwise they take
            regular turns, each in its own order, and every pass has the same examples.
        **options: The other keywords of `Pipeline`. Its `transforms` follow the datasets' own.

    Example:
        Mix([Pipeline(code, transforms=[tokenize]), web], weights=[1, 3], batch_size=64)
    """

    def __init__(
        self,
        datasets: Iterable[Any],
        weights: Iterable[float] | None = None,
        shuffle: bool = True,
        **options: Any,
    ) -> None:
        if isinstance(datasets, Pipeline | Mapping | str) or not (datasets := list(datasets)):
            raise TypeError("datasets is not a list of pipelines. Pass one or more in a list.")
        if "source" in options:
            raise TypeError("Mix takes no source=. Put it among the datasets.")
        self.datasets, self.weights = (
            datasets,
            None if weights is None else list(getattr(weights, "tolist", lambda: weights)()),
        )
        given = [1] * len(datasets) if self.weights is None else self.weights
        if len(given) != len(datasets):
            raise ValueError(
                f"weights has {len(given)} numbers for {len(datasets)} datasets. Give one for each."
            )
        self._weights = [checked_amount(f"weights[{n}]", one) for n, one in enumerate(given)]
        self._members = [_as_member(number, one) for number, one in enumerate(datasets)]
        if not options.get("shard_by_process", True) and any(
            m._has_own_shards for m in self._members
        ):
            raise ValueError(
                "shard_by_process=False cannot be used with a dataset that shards itself. Leave "
                "it out, or give that dataset a plain source."
            )
        super().__init__(shuffle=shuffle, **options)

    @property
    def _has_own_shards(self) -> bool:
        return super()._has_own_shards or any(one._has_own_shards for one in self._members)

    def _given_examples(self, seed: Seed) -> Examples:
        rank, world_size = current_rank() if self._shard_by_process else (0, 1)
        is_own, members = any(one._has_own_shards for one in self._members), []
        for number, pipeline in enumerate(self._members):
            own_seed = (*seed, number, *pipeline._seed)
            examples = pipeline._final_examples(own_seed)
            if examples.is_own:
                members.append(Member(examples, (*own_seed, rank)))
            else:
                members.append(Member(examples, own_seed, *((rank, world_size) if is_own else ())))
        period = None if self._shuffle else self._num_epochs  # Each evaluation is then the same.
        mixture = Mixture(members, self._weights, seed, self._shuffle, period)
        return Examples(mixture, (), is_own, needs_shuffle=False)

    def _seed_of_the_state(self) -> Seed:
        """A position means other examples once a weight or a dataset has changed."""
        parts = [*whole_weights(self._weights)]
        for one in self._members:
            length = 0 if one._has_own_shards else len(one._final_examples(self._seed).source)
            parts += [length, one._shuffle, *one._seed_of_the_state()]
        return (*self._seed, *map(int, parts))


def _as_member(number: int, dataset: Any) -> Pipeline:
    if not isinstance(dataset, Pipeline):
        return Pipeline(dataset, shuffle=False)
    for name, default in _NOT_FOR_MEMBERS.items():
        if bool(getattr(dataset, name)) != default:
            message = f"The {name} of datasets[{number}] has no effect in a Mix. Give it to Mix."
            warnings.warn(message, stacklevel=4)
    return dataset
