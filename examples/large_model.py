"""Trains a small GPT under FSDP2, is killed between two checkpoints, and resumes.

    torchrun --nproc-per-node=2 --max-restarts=1 examples/large_model.py

It runs on the CPU, learns to count, and ends with its goodput. It needs torch 2.6. To start
over, delete `checkpoints/large-model`.
"""

import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.nn import functional

import callbacks

STEPS, SAVE_EVERY, KILLED_AFTER = 60, 20, 35
VOCABULARY, WIDTH, LENGTH, ROWS, PADDING = 32, 32, 24, 8, -100
CHECKPOINTS = Path("checkpoints/large-model")


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        options = {"dropout": 0.0, "batch_first": True, "norm_first": True}
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, **options) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids, targets):
        """Returns the mean loss of the tokens that are no padding."""
        mask = nn.Transformer.generate_square_subsequent_mask(ids.size(1), ids.device)
        x = self.tokens(ids) + self.places.weight[: ids.size(1)]
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        return functional.cross_entropy(self.head(x).mT, targets, ignore_index=PADDING)


def batch(number):
    """Rows of very different lengths. They depend only on the number and the rank."""
    draw = torch.Generator().manual_seed(number * dist.get_world_size() + dist.get_rank())
    firsts, lengths = (torch.randint(2, LENGTH, (ROWS, 1), generator=draw) for _ in range(2))
    ids = (firsts + torch.arange(LENGTH + 1)) % VOCABULARY
    return ids[:, :-1], ids[:, 1:].masked_fill(torch.arange(LENGTH) >= lengths, PADDING)


def logs_of(loss, targets):
    """With `tokens` and no `batch_size`, each mean is over tokens, and not over rows."""
    return {"loss": loss, "tokens": (targets != PADDING).sum()}


@torch.no_grad()
def evaluate(model, hooks):
    hooks.on_eval_begin()
    for index in range(3):
        ids, targets = batch(10_000 + index)
        hooks.on_eval_batch_end(index, logs_of(model(ids, targets), targets))
    hooks.on_eval_end()
    model.reshard()


def state_of(model, optimizer, hooks):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "hooks": hooks}


def main():
    # torchrun keeps its store across restarts, so each attempt takes a part of its own.
    attempt = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"))
    store, rank, world_size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(f"attempt-{attempt}", store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size)

    torch.manual_seed(0)
    model, mesh = GPT(), dist.init_device_mesh("cpu", (world_size,))
    for part in (*model.blocks, model):
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    suite = callbacks.standard("large-model", mode="offline")
    hooks = callbacks.CallbackList(suite, model=model, optimizer=optimizer, total_steps=STEPS)

    # A checkpoint is whole once it has its `.metadata`.
    if latest := max(CHECKPOINTS.glob("*/.metadata"), default=None):
        dcp.load(state := state_of(model, optimizer, hooks), checkpoint_id=latest.parent)
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )

    with hooks:
        for index in range(hooks.loop.step, STEPS):
            ids, targets = batch(index)
            hooks.on_train_batch_begin(index)
            if index == KILLED_AFTER and not attempt:  # A step hangs, and the job is killed.
                time.sleep(2)
                os.kill(os.getpid(), signal.SIGKILL)
            (loss := model(ids, targets)).backward()
            optimizer.step()
            optimizer.zero_grad()
            hooks.on_train_batch_end(index, logs_of(loss, targets))
            if (step := hooks.loop.step) % SAVE_EVERY == 0:
                evaluate(model, hooks)
                dcp.save(
                    state_of(model, optimizer, hooks), checkpoint_id=CHECKPOINTS / f"{step:06}"
                )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
