"""`Pipeline`: seeded, sharded and resumable batches for any fit loop."""

import copy
import dataclasses
import operator
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from .._utils.ranks import current_rank
from .batches import Recipe
from .cursor import Cursor, Identity
from .errors import flag, optional_number, whole_number
from .iterator import PassIterator
from .order import Order
from .plan import BatchPlan
from .profiling import Profile, stage_names
from .reading import ReadOptions, as_read_options
from .seeds import Seed, SeedLike, ShardKey, as_seed, derive
from .shards import Shard, can_ask_other_processes, lengths_in_all_processes
from .sources import Examples, Transformed, in_epoch, narrowed, without_gaps
from .structure import spec_of
from .transforms import Step, as_steps
from .workers import Workers

# Lightning fetches a batch ahead from a loader with no length, which would put its checkpoints one
# batch off. A larger number overflows the time left in its progress bar.
ENDLESS_LENGTH = 2**31 - 1
_REMAINDERS = ("drop", "keep", "pad")


class _Argument:
    """Reads back as it was given, unless a subclass keeps something of its own under that name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, pipeline: Any, owner: type | None = None) -> Any:
        return self if pipeline is None else vars(pipeline)["_arguments"][self._name]


class Pipeline:
    """Shuffles, shards, transforms and batches a source, and resumes at any batch.

    One `for` loop is a *pass* of `num_epochs` epochs, and the next loop goes on with the epochs
    after those. The order and each example's random numbers depend only on the seed, the epoch and
    the example's index.

    Args:
        source: Anything with `__len__` and `__getitem__`. A subclass may override
            `ds_for_current_process` in its place.
        batch_size: The examples of one step over all processes. None gives single examples.
        seed: An integer, several, or a JAX key, the same in every process. None is 0.
        shuffle: Whether each epoch has a random order of its own.
        transforms: `MapTransform`s, `RandomMapTransform`s, Grain's, or functions of `(element)`
            or `(element, rng)`.
        num_epochs: The epochs of one pass. None goes on for ever.
        batch_drop_remainder: For a pass's last batch, if it is short: `"drop"` or True, `"keep"` or
            False, or `"pad"`, which fills it up with zeros.
        num_workers: The processes that make batches. 0 stays in this one, and None picks a number
            that fits the machine.
        read_options: `ReadOptions`, or Grain's, to read a slow source in threads.
        enable_profiling: Times the source and each transform in worker 0, keeps the times in
            `profile`, and prints them when a loop ends.
        per_worker_buffer_size: The batches that each worker fetches ahead.
        worker_init_fn: Called in each worker with its index and the number of workers.
        shard_by_process: With False, each process gets every example.

    Example:
        pipeline = Pipeline(dataset, batch_size=64, transforms=[RandomFlip()], num_epochs=1)
        model.fit(pipeline, epochs=10)
    """

    batch_sampler = None  # Lightning expects one of whatever has a `sampler`.
    seed = _Argument()
    shuffle = _Argument()
    transforms = _Argument()
    batch_drop_remainder = _Argument()
    num_workers = _Argument()
    read_options = _Argument()
    enable_profiling = _Argument()
    per_worker_buffer_size = _Argument()
    worker_init_fn = _Argument()
    shard_by_process = _Argument()

    def __init__(
        self,
        source: Any = None,
        *,
        batch_size: int | None = None,
        seed: Any = 0,
        shuffle: bool = True,
        transforms: Any = (),
        num_epochs: int | None = None,
        batch_drop_remainder: bool | str = True,
        num_workers: int | None = None,
        read_options: Any = None,
        enable_profiling: bool = False,
        per_worker_buffer_size: int = 1,
        worker_init_fn: Callable[[int, int], object] | None = None,
        shard_by_process: bool = True,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        if worker_init_fn is not None and not callable(worker_init_fn):
            raise TypeError(
                f"worker_init_fn={worker_init_fn!r} cannot be called. "
                "Pass a function of (worker_index, worker_count)."
            )
        self._source = source
        self._batch_size = optional_number("batch_size", batch_size, 1)
        self._seed = as_seed("seed", 0 if seed is None else seed)
        self._shuffle = flag("shuffle", shuffle)
        self._steps = as_steps(transforms)
        self._num_epochs = optional_number("num_epochs", num_epochs, 1)
        self._remainder = _remainder(batch_drop_remainder)
        self._drop_remainder = self._remainder == "drop"
        self._shard_by_process = flag("shard_by_process", shard_by_process)
        self._read_options = as_read_options(read_options)
        self._workers = Workers(
            optional_number("num_workers", num_workers, 0),
            whole_number("per_worker_buffer_size", per_worker_buffer_size, 1),
            worker_init_fn,
            flag("enable_profiling", enable_profiling),
        )
        self.profile = Profile(stage_names(self._steps)) if enable_profiling else None
        # These are kept, since a filter reads every example.
        self._gapless: Any = None
        self._narrowed: tuple[Any, tuple[Any, tuple[Step, ...]]] | None = None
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
        return spec_of(_batch_at(self._recipe(self._final_examples(self._seed), self._seed), 0))

    def ds_for_current_process(self, rng: np.random.Generator | SeedLike | None = None) -> Any:
        """This process's examples of the first epoch, in order, with random access.

        An override returns this process's own examples, as anything with `__len__` and
        `__getitem__`. The pipeline then shuffles, repeats, transforms and batches them.

        Args:
            rng: A seed or a generator to use in place of the pipeline's seed. An override gets a
                generator that is the same in every process.
        """
        seed = self._seed_from(rng)
        return self._shard(self._given_examples(seed), seed)

    def ds_with_transforms(self, rng: np.random.Generator | SeedLike | None = None) -> Any:
        """The examples of `ds_for_current_process`, transformed as in the first epoch.

        An override returns this process's finished examples, which the pipeline shuffles, repeats
        and batches.
        """
        seed = self._seed_from(rng)
        return self._shard(self._examples_to_transform(seed), seed)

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

    def __getitem__(self, index: int) -> Any:
        """This process's batch of that number, in the first pass. It consumes nothing."""
        recipe = self._prepare()[0]
        starts, index = recipe.plan.starts(), operator.index(index)
        if not (0 if self._num_epochs is None else -len(starts)) <= index < len(starts):
            count = "no last batch" if self._num_epochs is None else f"{len(starts):,} batches"
            raise IndexError(f"There is no batch {index}: a pass has {count}.")
        return _batch_at(recipe, starts[index])

    def __getitems__(self, indices: object) -> NoReturn:
        """What a `DataLoader` would call to batch these batches."""
        raise TypeError(
            "A Pipeline was passed to a DataLoader, but it is a loader itself. Iterate over it in "
            "place of the DataLoader. To combine pipelines, use Mix."
        )

    def __setattr__(self, name: str, value: Any) -> None:
        is_ours = type(self).__module__.startswith(f"{__package__}.")
        if is_ours and name in vars(self).get("_arguments", ()):
            warnings.warn(
                f"Setting {name} on an existing pipeline has no effect on its batches. Make a new "
                "pipeline with that value.",
                stacklevel=2,
            )
        super().__setattr__(name, value)

    def __len__(self) -> int:
        """The batches of a whole pass, in any process. An endless pipeline says 2**31 - 1."""
        return ENDLESS_LENGTH if self._num_epochs is None else len(self._prepare()[0].plan.starts())

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the position and no running loop, and may live in another process."""
        own = {"_narrowed": None} if self._has_own_shards else {}
        return {**self.__dict__, "_running": None, "_prepared": {}, **own}

    @property
    def _has_own_shards(self) -> bool:
        return self._overrides("ds_for_current_process") or self._overrides("ds_with_transforms")

    def without_padding(self) -> "Pipeline":
        """A twin with no repeat and no zeros, for a loop whose processes need not keep in step."""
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
        examples = self._final_examples(self._seed)
        recipe, length = self._recipe(examples, self._seed), len(examples.source)
        if examples.is_own:
            lengths = lengths_in_all_processes(length) if key[2] else [length]
            even = min(lengths) if self._drop_remainder else max(lengths)
            plan = dataclasses.replace(recipe.plan, epoch_length=even if self._padded else length)
            size = (sum(lengths), world_size)
        else:
            plan, size = recipe.plan if self._padded else recipe.plan.without_padding(), (length, 0)
        recipe = dataclasses.replace(recipe, plan=plan)
        if not recipe.plan.starts():
            raise ValueError(
                f"A pass has {recipe.plan.end} examples, too few for one batch of "
                f"{recipe.plan.batch_size}. Lower batch_size, or pass batch_drop_remainder=False."
            )
        seed_hash = derive(self._seed_of_the_state(), "state")[0] >> 33
        identity = Identity(*size, seed_hash, int(self._shuffle))
        self._prepared = {key: (recipe, identity)}
        return recipe, identity

    def _seed_of_the_state(self) -> Seed:
        return self._seed

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Pipeline, method)

    def _given_examples(self, seed: Seed) -> Examples:
        if self._source is None:
            raise TypeError(
                "The pipeline has no source. Pass one, or override ds_for_current_process()."
            )
        if isinstance(self._source, Pipeline):
            raise TypeError("The source is a Pipeline. To draw from one, use Mix([pipeline]).")
        if self._gapless is None:
            self._gapless = without_gaps("The source", self._source)
        return Examples(self._gapless, (), is_own=False, needs_shuffle=self._shuffle)

    def _examples_to_transform(self, seed: Seed) -> Examples:
        if self._overrides("ds_for_current_process"):
            own = self._result_of("ds_for_current_process", seed)
            given = Examples(own, (), is_own=True, needs_shuffle=self._shuffle)
        else:
            given = self._given_examples(seed)
        if self._narrowed is None or self._narrowed[0] is not given.source:
            self._narrowed = (given.source, narrowed(given.source, self._steps))
        return Examples(*self._narrowed[1], given.is_own, given.needs_shuffle)

    def _final_examples(self, seed: Seed) -> Examples:
        if not self._overrides("ds_with_transforms"):
            return self._examples_to_transform(seed)
        with in_epoch(0):
            own = Transformed(self._result_of("ds_with_transforms", seed))
        return Examples(own, (), is_own=True, needs_shuffle=self._shuffle)

    def _result_of(self, method: str, seed: Seed) -> Any:
        result = getattr(self, method)(ShardKey(derive(seed, "shard")))
        return without_gaps(f"What {method}() returned", result)

    def _recipe(self, examples: Examples, seed: Seed) -> Recipe:
        rank, world_size = current_rank()
        share, length = self._share(world_size), len(examples.source)
        if examples.is_own:  # Every shard has an example 0, and they must not share its numbers.
            seed = (*seed, rank if self._shard_by_process else 0)
        if examples.is_own or not self._shard_by_process:
            rank, world_size = 0, 1
        order, size = Order(length, seed, examples.needs_shuffle), share * world_size
        plan = BatchPlan(
            order, length, self._num_epochs, size, self._drop_remainder, rank, world_size
        )
        batched = self._batch_size is not None
        pads = batched and self._remainder == "pad" and self._padded
        return Recipe(
            examples.source, plan, examples.steps, seed, batched, self._read_options, pads
        )

    def _shard(self, examples: Examples, seed: Seed) -> Shard:
        """A process's own examples stay in their order."""
        shuffle = examples.needs_shuffle and not examples.is_own
        recipe = self._recipe(examples._replace(needs_shuffle=shuffle), seed)
        plan = dataclasses.replace(recipe.plan, num_epochs=1)
        return Shard(recipe.source, plan, recipe.steps, recipe.seed)

    def _share(self, world_size: int) -> int:
        if self._batch_size is None:
            return 1
        share, rest = divmod(self._batch_size, world_size)
        if rest:
            raise ValueError(
                f"batch_size={self._batch_size} is the global batch size, and cannot be split "
                f"evenly over {world_size} processes. Pass a multiple of {world_size}, such as "
                f"{(share + 1) * world_size}."
            )
        return share

    def _seed_from(self, rng: np.random.Generator | SeedLike | None) -> Seed:
        if isinstance(rng, np.random.Generator):
            return as_seed("rng", rng.integers(2**63, size=2))
        return self._seed if rng is None else as_seed("rng", rng)


def _batch_at(recipe: Recipe, start: int) -> Any:
    recipe = dataclasses.replace(recipe, read_options=ReadOptions(0, 0))
    (loaded,) = recipe.make(0, range(start, start + 1), profiled=False)
    return loaded.batch


def _remainder(given: Any) -> str:
    if not isinstance(given, str):
        return "drop" if flag("batch_drop_remainder", given) else "keep"
    if given not in _REMAINDERS:
        raise ValueError(f'batch_drop_remainder={given!r} is not "drop", "keep" or "pad".')
    return given
