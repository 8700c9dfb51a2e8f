"""`callbacks.wandb` writes to W&B what the real module does."""

import pytest
import wandb

from tests.differential.wandb_programs import all_that_wandb_has, outcomes
from tests.support.datatables import table_curves
from tests.support.loops import run_script
from tests.support.ranks import run_ranks
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import wandb_run

# In nanoGPT's habits: settings in globals, a late import on rank 0, no step=, and no finish.
PRETRAINING = """
    import os
    import torch

    out_dir, width, eval_interval, max_iters = {folder!r}, 8, 5, 20
    config = {{k: v for k, v in globals().items() if k[0] != "_" and isinstance(v, (int, float))}}
    is_master = int(os.environ.get("RANK", 0)) == 0
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(16, width), torch.nn.Linear(width, 16))
    if "RANK" in os.environ:
        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())

    def batch_loss():
        ids = torch.randint(16, (33,))
        return torch.nn.functional.cross_entropy(model(ids[:-1]), ids[1:])

    if is_master:
        {import_line}
        os.makedirs(out_dir)
        wandb.init(project="owt", name="gpt", config=config, dir=out_dir, mode="offline")
    for iter_num in range(max_iters + 1):
        lr = optimizer.param_groups[0]["lr"] = 0.01 * (1 - iter_num / 40)
        if iter_num % eval_interval == 0 and is_master:
            with torch.no_grad():
                losses = {{s: torch.stack([batch_loss(), batch_loss()]).mean() for s in "ab"}}
            wandb.log(
                {{"iter": iter_num, "train/loss": losses["a"], "val/loss": losses["b"], "lr": lr}}
            )
        batch_loss().backward()
        optimizer.step()
        optimizer.zero_grad()
    {ending}
"""


def pretraining(folder, ending=""):
    line = "import wandb" if folder == "real" else "from callbacks import wandb"
    return PRETRAINING.format(folder=folder, import_line=line, ending=ending)


@pytest.mark.parametrize("seed", range(6))
def test_a_generated_program_writes_and_reads_the_same(seed, tmp_path, warned):
    real, ours = outcomes(seed, tmp_path)
    assert ours == real
    assert len(real) > 300
    assert all(message.startswith("Alert: ") for message in warned())


def test_a_script_that_exits_with_no_finish_writes_the_same_and_keeps_a_copy():
    for folder in ("real", "ours"):
        done = run_script(pretraining(folder, "raise SystemExit(3)"), check=False)
        assert done.returncode == 3 and "LoggingWarning" not in done.stderr, done.stderr
    assert all_that_wandb_has("ours") == all_that_wandb_has("real")
    rows = wandb_run("real").history
    keys = ("iter", "train/loss", "val/loss", "lr")
    curves = {key: [(row["_step"], row[key]) for row in rows] for key in keys}
    assert len(rows) == 5 and table_curves("ours/runs") == curves
    board = read_scalars(f"ours/runs/gpt-{wandb_run('ours').id}")
    assert board == {k: [(s, pytest.approx(v)) for s, v in curve] for k, curve in curves.items()}


def test_rank_zero_alone_may_call_it_in_a_process_group():
    outputs = run_ranks(pretraining("ours", "1 / 0"), prelude="", codes=[1, 1])
    assert "LoggingWarning" not in "".join(outputs)
    run = wandb_run("ours")
    assert [row["iter"] for row in run.history] == [0, 5, 10, 15, 20] and run.exit_code == 1
    assert table_curves("ours/runs")["iter"] == [(n, 5 * n) for n in range(5)]


def test_watch_keeps_its_histograms_in_their_rows(tmp_path):
    import torch

    import callbacks.wandb

    for module in (wandb, callbacks.wandb):
        torch.manual_seed(0)
        (folder := tmp_path / module.__name__).mkdir()
        net = torch.nn.Linear(4, 1)
        with module.init(mode="offline", dir=str(folder)):
            module.watch(net, log_freq=2, idx=0)
            for _ in range(6):
                (loss := net(torch.rand(4)).sum()).backward()
                module.log({"loss": loss})
    ours = all_that_wandb_has("callbacks.wandb")
    assert ours == all_that_wandb_has("wandb")
    assert ["gradients/weight" in row for row in ours["rows"]] == [False, True] * 3
