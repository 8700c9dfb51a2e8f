"""Stdout as a terminal or a notebook."""

import re

import nbclient
import nbformat
import pytest

from tests.support.terminal import Terminal

LOOP = """
import os, sys, time
import callbacks

def train(*others, each_step=lambda step: None, keys=()):
    with callbacks.CallbackList([callbacks.StdoutCallback(), *others], total_steps=10**6) as hooks:
        while not os.path.exists("stop"):
            step = hooks.loop.step + 1
            hooks.on_train_batch_end(step, {"loss": 1 / step, **dict.fromkeys(keys, 1)})
            if step == 5:
                hooks.on_eval_end({"accuracy": 0.5})
            each_step(step)
            time.sleep(0.01)
"""


def stop(terminal, tmp_path):
    (tmp_path / "stop").touch()
    return terminal.finish()


def starts(lines):
    return [line.split()[0] for line in lines]


@pytest.mark.parametrize(("encoding", "falling"), [("utf-8", "█▁"), ("ascii", "#_")])
def test_the_live_view_shows_progress_and_trends_and_leaves_only_results(
    encoding, falling, tmp_path
):
    with Terminal(LOOP + "train()", PYTHONIOENCODING=encoding) as terminal:
        result, headline, loss, accuracy = terminal.wait_for(" left", "eval/accuracy ", falling)
        assert result == "step 5/1000000  epoch 0 | eval/accuracy=0.5"
        assert re.search(r"0%  step \d+/1000000  epoch 0  \S+ steps/s  \S+ left", headline)
        assert re.fullmatch(rf"  train/loss +0\.\d+  {falling}+", loss)
        assert accuracy.split()[:2] == ["eval/accuracy", "0.5"]
        lines = stop(terminal, tmp_path)
    assert starts(lines) == ["step", "Run", "last", "train/loss", "eval/accuracy"]


def test_the_users_own_output_stays_whole(tmp_path):
    source = """
def talk(step):
    if step % 20 == 0 and step <= 200:
        print("note", end=" ", flush=True)
        time.sleep(0.1)
        print(step, file=sys.stderr if step % 40 else sys.stdout)

train(each_step=talk)
"""
    with Terminal(LOOP + source) as terminal:
        terminal.wait_for("note 200", " left")
        lines = stop(terminal, tmp_path)
    assert [line for line in lines if "note" in line] == [f"note {n}" for n in range(20, 201, 20)]
    assert not any("left" in line for line in lines)


def test_the_view_fits_a_small_terminal(tmp_path):
    with Terminal(LOOP + "train(keys=range(50))", 40, 10) as terminal:
        lines = terminal.wait_for("more keys", "  eval/accuracy ")
        assert sum("%" in line for line in lines) == 1
        stop(terminal, tmp_path)


@pytest.mark.parametrize("online", [False, True])
def test_the_view_is_live_beside_wandb(online, wandb_server, tmp_path):
    source = f"train(callbacks.WandbCallback(mode={'online' if online else 'offline'!r}))"
    with Terminal(LOOP + source, WANDB_CONSOLE="wrap") as terminal:
        terminal.wait_for("0%  step", " left")
        lines = stop(terminal, tmp_path)
    assert not any("left" in line for line in lines)


def test_a_terminal_asks_for_a_login_and_a_refusal_keeps_the_run_offline(tmp_path):
    with Terminal(LOOP + "train(callbacks.WandbCallback())") as terminal:
        choices = "\n".join(terminal.wait_for("Enter your choice"))
        terminal.type(re.search(r"\((\d)\) Don't visualize", choices)[1] + "\n")
        terminal.wait_for(" left")
        assert any("wandb sync" in line for line in stop(terminal, tmp_path))


@pytest.mark.parametrize("bar", ["TQDMProgressBar", "RichProgressBar"])
def test_beside_lightnings_bar_results_are_whole_lines(bar):
    source = f"""
        import time, lightning.pytorch as pl, torch, callbacks
        from torch.utils.data import DataLoader

        class Module(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch, batch_idx):
                time.sleep(0.05)
                return self.weight * 0

            def validation_step(self, batch, batch_idx):
                return {{"accuracy": 0.5}}

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        pl.Trainer(
            callbacks=[callbacks.StdoutCallback(), pl.callbacks.{bar}()], max_epochs=3,
            accelerator="cpu", logger=False, enable_checkpointing=False,
        ).fit(Module(), DataLoader(range(20)), DataLoader(range(2)))
    """
    with Terminal(source, columns=120, rows=100) as terminal:
        lines = terminal.finish()
    assert [line for line in lines if "eval/accuracy=" in line] == [
        f"step {20 * n + 20}/60  epoch {n} | eval/accuracy=0.5" for n in range(3)
    ], "\n".join(lines)
    bars = [line for line in lines if "it/s" in line]
    assert bars[-1].startswith("Epoch 2")
    assert not any("train/loss" in bar or "eval/accuracy" in bar for bar in bars)
    assert sum(line.startswith("Run ") for line in lines) == 1


def test_a_notebook_updates_one_output_in_place():
    frames = []

    class Watching(nbclient.NotebookClient):
        def process_message(self, message, cell, index):
            if message["msg_type"] == "update_display_data":
                frames.append(message["content"]["data"].get("text/html", ""))
                if "left" in frames[-1] and "bold" in frames[-1]:
                    open("stop", "w").close()
            return super().process_message(message, cell, index)

    cell = nbformat.v4.new_code_cell(LOOP + "train(keys=['<b>bold[/]'])")
    Watching(nbformat.v4.new_notebook(cells=[cell]), timeout=120).execute()
    assert any("train/loss" in frame and "&lt;b&gt;bold[/]" in frame for frame in frames)
    assert [output.output_type for output in cell.outputs].count("display_data") == 1
    printed = "".join(output.get("text", "") for output in cell.outputs)
    assert "eval/accuracy=0.5" in printed
    assert "finished at step" in printed
