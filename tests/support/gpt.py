"""A small GPT, the usual formula for its FLOPs, and a stand-in for a GPU's name."""

import contextlib
from unittest import mock

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from callbacks.hooks import flop_sources

VOCABULARY, WIDTH, LAYERS, HEAD = 96, 64, 2, 16
# NVIDIA's figures for an A100.
PEAKS = {"float32": 19.5e12, "tfloat32": 156e12, "bfloat16": 312e12}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norm, self.drop = nn.LayerNorm(WIDTH), nn.Dropout(0.1)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        normed = self.norm(x)
        heads = (
            f(normed).unflatten(2, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.drop(self.down(functional.gelu(self.up(x))))


class GPT(nn.Module):
    def __init__(self, reentrant=None):
        torch.manual_seed(0)
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.blocks, self.reentrant = nn.ModuleList(Block() for _ in range(LAYERS)), reentrant

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            is_plain = self.reentrant is None
            x = block(x) if is_plain else checkpoint(block, x, use_reentrant=self.reentrant)
        return functional.cross_entropy(self.head(x).flatten(0, 1).float(), ids.flatten())


def usual_flops(rows, length, weights=None):
    """6N + 12LHQT for each token, as in the PaLM paper. N leaves out the embedding."""
    weights = weights or sum(p.numel() for p in GPT().parameters()) - VOCABULARY * WIDTH
    return rows * length * (6 * weights + 12 * LAYERS * WIDTH * length)


@contextlib.contextmanager
def cpu_named(name="NVIDIA A100-SXM4-80GB"):
    """Lightning's real table is asked for a GPU of this name, in place of the CPU."""
    real = flop_sources.flop_sources()
    stand_in = real._replace(peak=lambda _, precision: real.peak(torch.device("cuda"), precision))
    with (
        mock.patch.object(flop_sources, "_sources", stand_in),
        mock.patch("torch.cuda.get_device_name", lambda device=None: name),
        mock.patch("torch.cuda.get_device_capability", lambda device=None: (8, 0)),
    ):
        yield
