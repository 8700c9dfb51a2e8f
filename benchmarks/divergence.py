"""What `DivergenceMonitor` adds to a small GPT's step, beside `torch.autograd.detect_anomaly`."""

import statistics
import time
from argparse import Namespace

import torch

import callbacks

from .measure import nothing_lost, scratch_folder
from .models import Gpt

STEPS_A_FIT = 10
NONE, OURS, PEER = "No monitor", "`DivergenceMonitor()`", "`detect_anomaly`"


def seconds_of_a_fit(way: str, net: Gpt, tokens: torch.Tensor) -> float:
    """With the monitor's start, its thread and its end."""
    optimizer = torch.optim.SGD(net.parameters(), 1e-4)
    suite = [callbacks.DivergenceMonitor()] * (way == OURS)
    started = time.perf_counter()
    with (
        torch.autograd.set_detect_anomaly(way == PEER),
        callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks,
    ):
        for step in range(STEPS_A_FIT):
            loss = net(tokens)["loss"]
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            hooks.on_train_batch_end(step, {"loss": loss})
    if tokens.is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - started


def report(options: Namespace) -> None:
    net = Gpt(4, 128, 64, 1000).to(options.device)
    tokens = torch.randint(1000, (9, 65), device=options.device)
    shares: dict[str, list[float]] = {OURS: [], PEER: []}
    with scratch_folder(), nothing_lost():
        seconds_of_a_fit(OURS, net, tokens)  # Imports are paid once a process.
        plain = [seconds_of_a_fit(NONE, net, tokens)]
        # Each fit lies between two with no monitor, so that the machine's drift cancels out.
        for way in [*[OURS] * 9, PEER] * (options.rounds * 3):
            own = seconds_of_a_fit(way, net, tokens)
            plain.append(seconds_of_a_fit(NONE, net, tokens))
            shares[way].append((own / statistics.mean(plain[-2:]) - 1) * 100)
    step = statistics.median(plain) / STEPS_A_FIT * 1e3
    print(f"\nA small GPT's step of {step:.0f} ms, in fits of {STEPS_A_FIT} (target: 2%)\n")
    print("| Way | Fits | Slower, % (quartiles) |\n|---|--:|--:|")
    for way, found in shares.items():
        low, middle, high = statistics.quantiles(found)
        print(f"| {way} | {len(found)} | {middle:.1f} ({low:.1f} to {high:.1f}) |")
