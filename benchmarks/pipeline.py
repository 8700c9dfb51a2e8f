"""How many examples a second the input pipeline gives, and what a start and a resume cost."""

import statistics
import time
import tracemalloc
from argparse import Namespace
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import grain
import numpy as np
from absl import flags
from torch.utils.data import DataLoader

from callbacks.data import Pipeline

BATCH_SIZE = 64
BILLION = 10**9
# Starting workers is left out of every rate: Grain's take seconds, which would flatter ours.
WARM_UP_BATCHES = 20
SECONDS = 0.4


class Arrays:
    """A source of any length that takes its examples from a small table."""

    def __init__(self, length: int, shape: tuple[int, ...]) -> None:
        self.length = length
        self.table = np.random.default_rng(0).integers(256, size=(256, *shape), dtype=np.uint8)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"input": self.table[index % 256], "label": index % 10}

    def __repr__(self) -> str:
        return f"Arrays({self.length}, {self.table.shape[1:]})"


class Scale(grain.transforms.Map):
    def map(self, element: dict[str, Any]) -> dict[str, Any]:
        return {**element, "input": element["input"].astype(np.float32) / 255}


class Flip(grain.transforms.RandomMap):
    def random_map(self, element: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        flipped = rng.random() < 0.5
        return {**element, "input": element["input"][::-1].copy()} if flipped else element


class Transformed:
    """The usual way with a `DataLoader`: one generator, and no means to repeat its draws."""

    def __init__(self, source: Arrays) -> None:
        self.source, self.rng = source, np.random.default_rng(0)
        self.scale, self.flip = Scale(), Flip()

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.flip.random_map(self.scale.map(self.source[index]), self.rng)


def ours(source: Arrays, workers: int) -> Pipeline:
    transforms = [Scale(), Flip()]
    return Pipeline(source, batch_size=BATCH_SIZE, transforms=transforms, num_workers=workers)


def data_loader(source: Arrays, workers: int) -> Iterable[Any]:
    return DataLoader(Transformed(source), BATCH_SIZE, shuffle=True, num_workers=workers)


def grain_dataset(source: Arrays, workers: int) -> Iterable[Any]:
    """With no reading threads, as Grain advises for a source in memory."""
    examples = grain.MapDataset.source(source).seed(0).shuffle().repeat()
    examples = examples.map(Scale()).random_map(Flip())
    batches = examples.to_iter_dataset(grain.ReadOptions(0, 0)).batch(BATCH_SIZE)
    return batches.mp_prefetch(grain.MultiprocessingOptions(workers)) if workers else batches


class Case(NamedTuple):
    title: str
    shape: tuple[int, ...]
    targets: tuple[float | str, float | str]  # Of ours to Grain, and to DataLoader.


CASES = [Case("32 floats", (32,), (2, 0.9)), Case("Images of 3x64x64", (3, 64, 64), ("", 0.9))]


def examples_a_second(batches: Iterable[Any]) -> float:
    iterator = iter(batches)
    for _ in range(WARM_UP_BATCHES):
        next(iterator)
    count, started = 0, time.perf_counter()
    for _ in iterator:
        count += BATCH_SIZE
        if (elapsed := time.perf_counter() - started) > SECONDS:
            break
    if hasattr(iterator, "close"):
        iterator.close()
    return count / elapsed


def first_batch(state: dict[str, int] | None, workers: int) -> float:
    """The seconds from building a pipeline to its first batch."""
    started = time.perf_counter()
    pipeline = ours(Arrays(BILLION, (32,)), workers)
    if state is not None:
        pipeline.load_state_dict(state)
    next(batches := iter(pipeline))
    seconds = time.perf_counter() - started
    del batches
    return seconds


def peak_megabytes(work: Callable[..., object], *arguments: Any) -> float:
    """Of Python's and NumPy's allocations, where an order of a billion examples would lie."""
    tracemalloc.start()
    try:
        work(*arguments)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def report(options: Namespace) -> None:
    rounds = 3 * options.rounds
    flags.FLAGS.mark_as_parsed()  # Grain's workers read absl's flags.
    print(f"\nThe input pipeline, in examples a second, with batches of {BATCH_SIZE}\n")
    print(
        "| Examples | Workers | Grain | `DataLoader` | Ours | To Grain | Target | To `DataLoader` "
        "| Target |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|"
    )
    for title, shape, targets in CASES:
        source = Arrays(10**6, shape)
        for workers in (0, 2):
            rates: dict[Any, list[float]] = {grain_dataset: [], data_loader: [], ours: []}
            for number in range(rounds):
                for way in list(rates)[:: -1 if number % 2 else 1]:
                    rates[way].append(examples_a_second(way(source, workers)))
            theirs, plain, own = map(statistics.median, rates.values())
            print(
                f"| {title} | {workers} | {theirs:,.0f} | {plain:,.0f} | {own:,.0f} "
                f"| {own / theirs:.1f} | {targets[0]} | {own / plain:.2f} | {targets[1]} |"
            )

    print("\nA source of a billion examples\n")
    print(
        "| Until the first batch | Seconds, 0 workers | Seconds, 2 workers | Target "
        "| Peak MB allocated, 0 workers | Target |\n|---|--:|--:|--:|--:|--:|"
    )
    far_in = {**ours(Arrays(BILLION, (32,)), 0).state_dict(), "position": 5 * BILLION // 2}
    for title, state in {"A start": None, "A resume, 2.5 epochs in": far_in}.items():
        alone, spread = (
            statistics.median(first_batch(state, workers) for _ in range(rounds))
            for workers in (0, 2)
        )
        megabytes = peak_megabytes(first_batch, state, 0)
        print(f"| {title} | {alone:.3f} | {spread:.3f} | < 1 | {megabytes:.1f} | < 100 |")
