"""Real models. On the CPU, what `standard()` costs; on a GPU, what each way of logging does."""

import functools
import itertools
import time
from argparse import Namespace
from typing import Any

import lightning
import psutil
import torch
import wandb

import callbacks

from .lightning_step import QUIET, loggers
from .measure import KEYS, Comparison, Suite, run_and_print, scratch_folder, spread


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
        if self.way == "`.item()`":
            for value in logs.values():
                value.item()
        elif self.way == "Lightning's loggers":
            self.log_dict(logs)
        return logs

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 1e-4)


def lightning_fit(sizes: tuple[int, ...], way: str, steps: int, device: str) -> None:
    net = Gpt(*sizes)
    options = loggers() if way == "Lightning's loggers" else {"logger": False}
    if way == "`standard()`":
        options["callbacks"] = callbacks.standard()
    batch = torch.randint(sizes[-1], (4, net.length + 1), device=device)
    trainer = lightning.Trainer(accelerator=device, precision="bf16-mixed", **options, **QUIET)
    trainer.fit(Module(net, way), itertools.repeat(batch, steps))
    wandb.finish()


def gpu_suite(title: str, sizes: tuple[int, ...]) -> Suite:
    names = ("No logging", "`.item()`", "Lightning's loggers", "`standard()`")
    return Suite(
        title,
        {name: functools.partial(lightning_fit, sizes, name) for name in names},
        [Comparison(f"Beside {peer}", names[0], peer, names[3], 1) for peer in names[1:3]],
        shows_slowdown=True,
    )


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
        small = gpu_suite("A launch-bound GPT (target: 3% over no logging)", (2, 64, 32, 1000))
        large = gpu_suite("A GPT-2-sized one (target: 0.5%)", (12, 768, 1024, 50257))
        run_and_print(small, options.steps // 2, options)
        run_and_print(large, options.steps // 5, options)
        return
    steps = options.steps * 3 // 10
    print(f"\nA small GPT, over {steps:,} steps (target: 1% over no callbacks)\n")
    print("| Way | Step, ms | Wall time beside it, % | CPU time beside it on all cores, % |")
    print("|---|--:|--:|--:|")
    with scratch_folder():
        shares_beside_the_model(3, KEYS)  # Imports are paid once a process.
    for keys in ([], KEYS[:2], KEYS):
        rounds = []
        for _ in range(options.rounds):
            with scratch_folder():
                rounds.append(shares_beside_the_model(steps if keys else steps // 3, keys))
        step, wall, processor = zip(*rounds, strict=True)
        way = f"`standard()`, {len(keys)} scalars" if keys else "No callbacks"
        print(f"| {way} | {spread(step)} | {spread(wall, 2)} | {spread(processor, 2)} |")
