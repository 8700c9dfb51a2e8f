"""Real models. On the CPU, what `standard()` costs; on a GPU, what each way of logging does."""

import functools
import itertools
import time
from argparse import Namespace
from typing import Any
from unittest import mock

import lightning
import psutil
import torch
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

import callbacks
from callbacks import standard_suite

from .lightning_step import QUIET, finish_wandb
from .measure import (
    KEYS,
    Comparison,
    Suite,
    is_installed,
    nothing_lost,
    run_and_print,
    scratch_folder,
    spread,
    time_a_fit,
)

NONE, RETURNED, KEPT = "No logging", "Returned, `standard()`", "`self.log`, `standard()`"
ITEM, LOGGERS = "`.item()`", "`self.log`, Lightning's loggers"
# A borrowed machine may lack some of these, and have no network.
NEEDS = {
    callbacks.WandbCallback: "wandb",
    callbacks.TensorBoardCallback: "google_crc32c",
    callbacks.DatatableCallback: "pyarrow",
    WandbLogger: "wandb",
    TensorBoardLogger: "tensorboard",
}
GPTS = {
    "A launch-bound GPT (target: 3% over no logging)": (2, 64, 32, 1000),
    "A GPT-2-sized one (target: 0.5%)": (12, 768, 1024, 50257),
}
_SECONDS_A_FIT = 15  # The 22 fits of the default rounds then take less than ten minutes.


class Gpt(torch.nn.Module):
    def __init__(self, layers: int, width: int, length: int, words: int) -> None:
        super().__init__()
        self.length = length
        self.embedding = torch.nn.Embedding(words, width)
        self.places = torch.nn.Parameter(torch.zeros(length, width))
        layer = torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width, 0, batch_first=True)
        self.layers = torch.nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        mask = torch.nn.Transformer.generate_square_subsequent_mask(length)
        self.register_buffer("mask", mask)

    def forward(self, tokens: torch.Tensor) -> dict[str, Any]:
        hidden = self.embedding(tokens[:, :-1]) + self.places
        logits = self.layers(hidden, self.mask, is_causal=True) @ self.embedding.weight.T
        losses = torch.nn.functional.cross_entropy(logits.mT, tokens[:, 1:], reduction="none")
        parts = losses.detach().flatten()[: len(KEYS) - 1].unbind()
        return dict(zip(KEYS, (losses.mean(), *parts), strict=True))


class Module(lightning.LightningModule):
    def __init__(self, net: Gpt, way: str) -> None:
        super().__init__()
        self.net, self.way = net, way

    def training_step(self, batch: torch.Tensor, batch_idx: int) -> Any:
        logs = self.net(batch)
        if self.way == ITEM:
            for value in logs.values():
                value.item()
        elif self.way in (KEPT, LOGGERS):
            for key, value in logs.items():
                self.log(key, value)
        return logs if self.way == RETURNED else logs["loss"]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 1e-4)


def left_out() -> dict[type, str]:
    return {kind: package for kind, package in NEEDS.items() if not is_installed(package)}


def logging_options(way: str) -> dict[str, Any]:
    missing = left_out()
    if way == LOGGERS:
        kinds: Any = (kind for kind in (TensorBoardLogger, WandbLogger) if kind not in missing)
        return {"logger": [kind(save_dir="runs") for kind in kinds], "log_every_n_steps": 1}
    if way not in (RETURNED, KEPT):
        return {"logger": False}
    nothing = {kind.__name__: lambda *_, **__: None for kind in missing}
    with mock.patch.dict(vars(standard_suite), nothing):
        return {"logger": False, "callbacks": list(filter(None, callbacks.standard()))}


def lightning_fit(net: Gpt, way: str, steps: int, device: str) -> None:
    batch = torch.randint(net.embedding.num_embeddings, (4, net.length + 1), device=device)
    options = logging_options(way)
    trainer = lightning.Trainer(accelerator=device, precision="bf16-mixed", **options, **QUIET)
    trainer.fit(Module(net, way), itertools.repeat(batch, steps))
    finish_wandb()


def gpu_suite(title: str, sizes: tuple[int, ...]) -> Suite:
    net, names = Gpt(*sizes), (NONE, KEPT, RETURNED, ITEM, LOGGERS)
    return Suite(
        title,
        {name: functools.partial(lightning_fit, net, name) for name in names},
        [Comparison(f"{KEPT} beside {peer}", NONE, peer, KEPT, 1) for peer in (ITEM, LOGGERS)],
        shows_slowdown=True,
        slow=(ITEM, LOGGERS),
    )


def report_on_a_gpu(options: Namespace) -> None:
    for kind, package in left_out().items():
        print(f"Left out: {kind.__name__}, which needs {package}.")
    for title, sizes in GPTS.items():
        suite = gpu_suite(title, sizes)
        # The first fit warms the device up, and the second tells how many steps there is time for.
        _, step = (time_a_fit(suite.ways[NONE], n, options.device) for n in (5, 100))
        run_and_print(suite, min(options.steps, int(_SECONDS_A_FIT * 1e6 / step) + 1), options, 3)


def processor_seconds() -> float:
    """Of all threads, and of W&B's service process."""
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def shares_beside_the_model(steps: int, keys: list[str]) -> tuple[float, float, float]:
    """The model's own step is timed apart, since its drift would hide a difference of 1%."""
    net, tokens = Gpt(4, 128, 64, 1000), torch.randint(1000, (9, 65))
    optimizer, wall, processor = torch.optim.SGD(net.parameters(), 1e-4), 0.0, 0.0
    began, processor_began = time.perf_counter(), processor_seconds()
    with callbacks.CallbackList(
        callbacks.standard() if keys else [], model=net, optimizer=optimizer
    ) as hooks:
        for step in range(steps):
            hooks.on_train_batch_begin(step)
            started, processor_started = time.perf_counter(), time.thread_time()
            logs = net(tokens)
            logs["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            wall += time.perf_counter() - started
            processor += time.thread_time() - processor_started
            hooks.on_train_batch_end(step, {key: logs[key] for key in keys} | {"batch_size": 9})
    whole, all_processor = time.perf_counter() - began, processor_seconds() - processor_began
    return wall / steps * 1e3, (whole / processor - 1) * 100, (all_processor / processor - 1) * 100


def report(options: Namespace) -> None:
    if options.device == "cuda":
        return report_on_a_gpu(options)
    steps = max(options.steps // 5, 20)
    print(f"\nA small GPT, over {steps:,} steps (target: 0.5% over no callbacks)\n")
    print("| Way | Step, ms | Wall time beside it, % | CPU time beside it on all cores, % |")
    print("|---|--:|--:|--:|")
    with scratch_folder():
        shares_beside_the_model(3, KEYS)  # Imports are paid once a process.
    for keys in ([], KEYS):
        rounds = []
        for _ in range(options.rounds):  # It is not subject to the drift.
            with scratch_folder(), nothing_lost():
                rounds.append(shares_beside_the_model(steps if keys else steps // 20, keys))
        step, wall, processor = zip(*rounds, strict=True)
        way = f"`standard()`, {len(keys)} scalars" if keys else "No callbacks"
        print(f"| {way} | {spread(step)} | {spread(wall, 2)} | {spread(processor, 2)} |")
