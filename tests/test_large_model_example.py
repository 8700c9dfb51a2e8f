"""The example of a small GPT under FSDP2, on real ranks that are killed and started again."""

import re
import signal
from pathlib import Path

import pytest

import callbacks
from tests.support.datatables import table_curves
from tests.support.ranks import run_ranks
from tests.support.versions import shards_on_a_cpu

EXAMPLE = Path(__file__).parents[1] / "examples/large_model.py"
# What the last checkpoint's weights give for all of the ranks' evaluation rows as one batch.
AS_ONE_BATCH = """
import os
from unittest import mock
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

if os.environ["RANK"] == "0":
    dcp_to_torch_save(CHECKPOINTS / "000060", "whole.pt")
    (whole := GPT()).load_state_dict(torch.load("whole.pt", weights_only=False)["model"])
    parts = []
    for rank in range(2):
        with mock.patch.multiple(dist, get_rank=lambda: rank, get_world_size=lambda: 2):
            parts += [batch(10_000 + index) for index in range(3)]
    print("As one batch:", whole(*map(torch.cat, zip(*parts))).item())
"""


@shards_on_a_cpu
def test_it_is_killed_resumes_and_ends_with_its_goodput(monkeypatch):
    source = EXAMPLE.read_text("utf-8")
    run_ranks(source, prelude="", codes=[-signal.SIGKILL] * 2)
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")  # As torchrun starts it again.
    printed, other = run_ranks(source + AS_ONE_BATCH, prelude="")
    curves, goodput = table_curves(), callbacks.read_run("runs").goodput
    assert [step for step, _ in curves["train/loss"]] == list(range(1, 61))
    assert curves["throughput/total_tokens"][-1][1] == sum(n for _, n in curves["train/tokens"])
    expected = float(re.search(r"As one batch: (\S+)", printed)[1])
    assert curves["eval/loss"][-1] == (60, pytest.approx(expected, rel=2e-3))
    assert (expected < 0.1, goodput.restarts, 0 < goodput.repeated_steps <= 15) == (True, 1, True)
    assert goodput.lost_seconds.keys() == {"down", "startup", "repeated", "saving", "eval", "data"}
    assert str(goodput) in printed
    assert re.search(r"finished at step 60 after \S+ in attempt 2", printed)
    assert "LoggingWarning" not in printed + other
