"""How long a batch of pictures or a large histogram holds the training thread."""

import contextlib
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Iterator

import torch
from torch.utils.tensorboard import SummaryWriter

import callbacks

from .measure import scratch_folder

CALLS = 3
# The rest of a step, during which the background side works.
GAP_SECONDS = 0.3

Log = Callable[[str, torch.Tensor, int], None]


@contextlib.contextmanager
def ours() -> Iterator[Log]:
    kinds = {"images": callbacks.Image, "histogram": callbacks.Histogram}
    with callbacks.CallbackList(callbacks.TensorBoardCallback()) as hooks:
        yield lambda kind, data, step: hooks.on_train_batch_end(step, {kind: kinds[kind](data)})


@contextlib.contextmanager
def summary_writer() -> Iterator[Log]:
    with SummaryWriter("runs") as writer:
        yield lambda kind, data, step: getattr(writer, f"add_{kind}")(kind, data, step)


def milliseconds(way: Callable, kind: str, data: torch.Tensor, gap: float) -> tuple[float, float]:
    """For each call: the time inside it, and the time of the whole run with its drain."""
    with scratch_folder():
        held, began = 0.0, time.perf_counter()
        with way() as log:
            for step in range(CALLS):
                started = time.perf_counter()
                log(kind, data, step)
                held += time.perf_counter() - started
                time.sleep(gap)
        return held / CALLS * 1e3, (time.perf_counter() - began) / CALLS * 1e3


def report(options: Namespace) -> None:
    rounds, device = 3 * options.rounds, options.device
    cases = {
        "16 images of 224x224": ("images", torch.rand(16, 3, 224, 224, device=device)),
        "A histogram of 10 million values": ("histogram", torch.randn(10**7, device=device)),
    }
    print("\nTyped values to TensorBoard\n")
    print(
        "| Value | Time | `SummaryWriter`, ms | Ours, ms | Ratio | Target |"
        "\n|---|---|--:|--:|--:|--:|"
    )
    measures = [("On the training thread", GAP_SECONDS, 0, 5), ("Whole, with the drain", 0, 1, "")]
    for title, case in cases.items():
        for way in (summary_writer, ours):
            milliseconds(way, *case, 0)  # Imports are paid once a process.
        for label, gap, which, target in measures:
            pairs = [
                [milliseconds(way, *case, gap)[which] for way in (summary_writer, ours)]
                for _ in range(rounds)
            ]
            peer, own = map(statistics.median, zip(*pairs, strict=True))
            print(f"| {title} | {label} | {peer:,.1f} | {own:,.1f} | {peer / own:.1f} | {target} |")
