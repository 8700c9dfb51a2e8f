"""A loop that does nothing but log 20 tensor scalars to TensorBoard."""

from collections.abc import Iterator

import torch
from torch.utils.tensorboard import SummaryWriter

import callbacks

from .measure import KEYS, Comparison, Suite


def _logs(steps: int, device: str) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
    made = [{key: torch.rand((), device=device) for key in KEYS} for _ in range(10)]
    return ((step, made[step % 10]) for step in range(steps))


def no_logging(steps: int, device: str) -> None:
    for _ in _logs(steps, device):
        pass


def stack_alone(steps: int, device: str) -> None:
    for _, logs in _logs(steps, device):
        torch.stack(tuple(logs.values()))


def ours(steps: int, device: str) -> None:
    with callbacks.CallbackList(callbacks.TensorBoardCallback()) as hooks:
        for step, logs in _logs(steps, device):
            hooks.on_train_batch_end(step, logs)


def summary_writer(steps: int, device: str) -> None:
    with SummaryWriter("runs") as writer:
        for step, logs in _logs(steps, device):
            for key, value in logs.items():
                writer.add_scalar(key, value, step)


SUITE = Suite(
    "A hand-written loop to TensorBoard, every step",
    {
        "No logging": no_logging,
        "`torch.stack` alone": stack_alone,
        "`TensorBoardCallback`": ours,
        "`SummaryWriter.add_scalar`": summary_writer,
    },
    [
        Comparison(
            "Over no logging",
            "No logging",
            "`SummaryWriter.add_scalar`",
            "`TensorBoardCallback`",
            50,
        )
    ],
)
