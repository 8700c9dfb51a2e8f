"""`Pipeline`: seeded, sharded and resumable batches for any fit loop."""

import copy
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .._utils.ranks import current_rank
from .batches import Recipe
from .cursor import Cursor, Identity
from .errors import flag, optional_number, whole_number
from .iterator import PassIterator
from .order import Order
from .plan import Plan
from .profiling import Profile, stage_names
from .reading import ReadOptions, as_read_options, checked_length
from .seeds import Seed, SeedLike, as_seed, derive
from .shards import Shard, can_ask_other_processes, lengths_in_all_processes
from .structure import spec_of
from .transforms import as_steps
from .workers import Workers

# Lightning fetches a batch ahead from a loader with no length, which would put its checkpoints one
# batch off. A larger number overflows the time left in its progress bar.
ENDLESS_LENGTH = 2**31 - 1


class Pipeline:
    """Shuffles, shards, transforms and batches a source, and resumes at any batch.

    One `for` loop is a *pass* of `num_epochs` epochs, and the next loop goes on with the epochs
    after those. The order and each example's random numbers depend only on the seed, the epoch and
    the example's index.

    Args:
        source: Anything with `__len__` and `__getitem__`. A subclass may override
            `ds_for_current_process` in its place.
        batch_size: The examples of one step over all processes. None gives single examples.
        seed: An integer or a sequence of them, the same in every process.
        shuffle: Whether each epoch has a random order of its own.
        transforms: `MapTransform`s, `RandomMapTransform`s, Grain's, or functions of `(element)`
            or `(element, rng)`.
        num_epochs: The epochs of one pass. None goes on for ever.
        batch_drop_remainder: Whether to leave out a pass's last batch if it is short.
        num_workers: The processes that make batches. 0 stays in this one, and None picks a number
            that fits the machine.
        read_options: `ReadOptions`, or Grain's, to read a slow source in threads.
        enable_profiling: Times the source and each transform in worker 0, keeps the times in
            `profile`, and prints them when a loop ends.
        per_worker_buffer_size: The batches that each worker fetches ahead.
        worker_init_fn: Called in each worker with its index and the number of workers.

    Example:
        pipeline = Pipeline(dataset, batch_size=64, transforms=[RandomFlip()], num_epochs=1)
        model.fit(pipeline, epochs=10)
    """

    batch_sampler = None  # Lightning expects one of whatever has a `sampler`.

    def __init__(
        self,
        source: Any = None,
        *,
        batch_size: int | None = None,
        seed: SeedLike = 0,
        shuffle: bool = True,
        transforms: Any = (),
        num_epochs: int | None = None,
        batch_drop_remainder: bool = True,
        num_workers: int | None = None,
        read_options: Any = None,
        enable_profiling: bool = False,
        per_worker_buffer_size: int = 1,
        worker_init_fn: Callable[[int, int], object] | None = None,
    ) -> None:
        if worker_init_fn is not None and not callable(worker_init_fn):
            raise TypeError(
                f"worker_init_fn={worker_init_fn!r} cannot be called. "
                "Pass a function of (worker_index, worker_count)."
            )
        self._source = source
        self._batch_size = optional_number("batch_size", batch_size, 1)
        self._seed = as_seed("seed", seed)
        self._shuffle = flag("shuffle", shuffle)
        self._steps = as_steps(transforms)
        self._num_epochs = optional_number("num_epochs", num_epochs, 1)
        self._drop_remainder = flag("batch_drop_remainder", batch_drop_remainder)
        self._read_options = as_read_options(read_options)
        self._workers = Workers(
            optional_number("num_workers", num_workers, 0),
            whole_number("per_worker_buffer_size", per_worker_buffer_size, 1),
            worker_init_fn,
            flag("enable_profiling", enable_profiling),
        )
        self.profile = Profile(stage_names(self._steps)) if enable_profiling else None
        self._padded = True
        self._cursor = Cursor(self._num_epochs)
        self._running: weakref.ref[PassIterator] | None = None
        self._prepared: dict[tuple[int, int, bool], tuple[Recipe, Identity]] = {}
        if not self._has_own_shards:
            self._prepare()  # Bad input fails here, and not at the first batch.

    @property
    def source(self) -> Any:
        return self._source

    @property
    def batch_size(self) -> int | None:
        """Over all processes."""
        return self._batch_size

    @property
    def num_epochs(self) -> int | None:
        return self._num_epochs

    @property
    def passes_done(self) -> int:
        """The number of the pass under way: where a resumed loop over epochs starts."""
        return self._cursor.pass_number

    @property
    def sampler(self) -> Cursor:
        """Lightning looks here for `set_epoch`."""
        return self._cursor

    @property
    def element_spec(self) -> Any:
        """This process's first batch, with a `TensorSpec` for each field. It consumes nothing."""
        if self._has_own_shards:
            recipe = self._own_recipe(self._own_shard(self._seed), self._seed)
        else:
            recipe = self._prepare()[0]
        recipe = dataclasses.replace(recipe, read_options=ReadOptions(0, 0))
        (parcel,) = recipe.make(0, range(1), profiled=False)
        return spec_of(parcel.batch)

    def ds_for_current_process(self, rng: np.random.Generator | SeedLike | None = None) -> Any:
        """This process's examples of the first epoch, in order, with random access.

        An override returns this process's own examples, as anything with `__len__` and
        `__getitem__`. The pipeline then shuffles, repeats, transforms and batches them.

        Args:
            rng: A seed or a generator to use in place of the pipeline's seed. An override gets a
                generator that is the same in every process.
        """
        seed = self._seed_from(rng)
        return Shard(self._source, _first_epoch(self._plan(seed)), (), seed)

    def ds_with_transforms(self, rng: np.random.Generator | SeedLike | None = None) -> Shard:
        """The examples of `ds_for_current_process`, transformed as in the first epoch."""
        seed = self._seed_from(rng)
        if not self._has_own_shards:
            return Shard(self._source, _first_epoch(self._plan(seed)), self._steps, seed)
        recipe = self._own_recipe(self._own_shard(seed), seed)
        in_order = Order(len(recipe.source), seed, shuffle=False)
        plan = _first_epoch(dataclasses.replace(recipe.plan, order=in_order))
        return Shard(recipe.source, plan, self._steps, recipe.seed)

    def state_dict(self) -> dict[str, int]:
        """What the loop has consumed, as a few integers that are the same in every process."""
        return self._cursor.state(self._prepare()[1])

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        """Makes the next batch the one after the saved ones, with any workers or processes."""
        recipe, identity = self._prepare()
        self._cursor.restore(state_dict, identity, recipe.plan)

    def close(self) -> None:
        """Ends the workers of an iterator that is still held. The position stays."""
        if self._running is not None and (iterator := self._running()) is not None:
            iterator.close()

    def __iter__(self) -> Iterator[Any]:
        return PassIterator(self._claim, self._cursor, self._workers, self.profile)

    def __len__(self) -> int:
        """The batches of a whole pass, in any process. An endless pipeline says 2**31 - 1."""
        return ENDLESS_LENGTH if self._num_epochs is None else len(self._prepare()[0].plan.starts())

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the position and no running loop, and may live in another process."""
        return {**self.__dict__, "_running": None, "_prepared": {}}

    @property
    def _has_own_shards(self) -> bool:
        return type(self).ds_for_current_process is not Pipeline.ds_for_current_process

    def without_padding(self) -> "Pipeline":
        """A twin that repeats no example, for a loop whose processes need not keep in step."""
        if self._drop_remainder or self._num_epochs is None:
            return self
        if self._running is not None and (earlier := self._running()) is not None:
            earlier.displace()  # The twin shares the position.
        twin: Pipeline = copy.copy(self)
        twin._padded = False
        return twin

    def _claim(self, iterator: PassIterator) -> Recipe:
        recipe = self._prepare()[0]
        if self._running is not None and (earlier := self._running()) is not None:
            earlier.displace()
        self._running = weakref.ref(iterator)
        return recipe

    def _prepare(self) -> tuple[Recipe, Identity]:
        """For the processes as they are now: a host starts them after the pipeline is built."""
        rank, world_size = current_rank()
        key = (rank, world_size, can_ask_other_processes())
        if key in self._prepared:
            return self._prepared[key]
        if self._has_own_shards:
            recipe = self._own_recipe(self._own_shard(self._seed), self._seed)
            length = len(recipe.source)
            lengths = lengths_in_all_processes(length) if key[2] else [length]
            even = min(lengths) if self._drop_remainder else max(lengths)
            plan = dataclasses.replace(recipe.plan, epoch_length=even if self._padded else length)
            recipe, size = dataclasses.replace(recipe, plan=plan), (sum(lengths), world_size)
        else:
            plan = self._plan(self._seed)
            plan = plan if self._padded else plan.without_padding()
            recipe = self._recipe(self._source, plan, self._seed)
            size = (recipe.plan.epoch_length, 0)
        if not recipe.plan.starts():
            raise ValueError(
                f"A pass has {recipe.plan.end} examples, too few for one batch of "
                f"{recipe.plan.batch_size}. Lower batch_size, or pass batch_drop_remainder=False."
            )
        identity = Identity(*size, derive(self._seed, "state")[0] >> 33, int(self._shuffle))
        self._prepared = {key: (recipe, identity)}
        return recipe, identity

    def _plan(self, seed: Seed) -> Plan:
        if self._source is None:
            raise TypeError(
                "The pipeline has no source. Pass one, or override ds_for_current_process()."
            )
        length = checked_length("The source", self._source)
        rank, world_size = current_rank()
        order, size = Order(length, seed, self._shuffle), self._share(world_size) * world_size
        return Plan(order, length, self._num_epochs, size, self._drop_remainder, rank, world_size)

    def _own_shard(self, seed: Seed) -> Any:
        shard = self.ds_for_current_process(np.random.default_rng(derive(seed, "shard")))
        checked_length("What ds_for_current_process() returned", shard)
        return shard

    def _own_recipe(self, shard: Any, seed: Seed) -> Recipe:
        rank, world_size = current_rank()
        seed = (*seed, rank)  # Every shard has an example 0, and they must not share its numbers.
        order, size = Order(len(shard), seed, self._shuffle), self._share(world_size)
        plan = Plan(order, len(shard), self._num_epochs, size, self._drop_remainder)
        return self._recipe(shard, plan, seed)

    def _recipe(self, source: Any, plan: Plan, seed: Seed) -> Recipe:
        batched = self._batch_size is not None
        return Recipe(source, plan, self._steps, seed, batched, self._read_options)

    def _share(self, world_size: int) -> int:
        if self._batch_size is None:
            return 1
        share, rest = divmod(self._batch_size, world_size)
        if rest:
            raise ValueError(
                f"batch_size={self._batch_size} is the size over all processes, and {world_size} "
                f"cannot share it evenly. Pass a multiple, such as {(share + 1) * world_size}."
            )
        return share

    def _seed_from(self, rng: np.random.Generator | SeedLike | None) -> Seed:
        if isinstance(rng, np.random.Generator):
            return as_seed("rng", rng.integers(2**63, size=2))
        return self._seed if rng is None else as_seed("rng", rng)


def _first_epoch(plan: Plan) -> Plan:
    return dataclasses.replace(plan, num_epochs=1)
