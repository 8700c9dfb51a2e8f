"""The examples, and the snippets of the README and the docs, run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import callbacks
from callbacks.values.kinds import KINDS
from tests.support.loops import run_script
from tests.support.regression import assert_same_curves
from tests.support.tensorboard_files import read_hparams, read_scalars, run_folders
from tests.support.wandb_files import wandb_run, wandb_runs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("example", "steps", "result"),
    [
        ("digits.py", 900, "eval/accuracy"),
        ("lightning_trainer.py", 225, "test/accuracy"),
        ("hand_written_loop.py", 225, "eval/accuracy"),
    ],
)
def test_an_example_learns_and_logs_the_same_curves_everywhere(example, steps, result):
    command = [sys.executable, ROOT / "examples" / example]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    curves = read_scalars()
    assert [step for step, _ in curves["train/loss"]] == list(range(1, steps + 1))
    assert curves[result][-1][1] > 0.9
    assert_same_curves(wandb_run().curves, curves)
    assert read_hparams().keys() == wandb_run().config.keys() != set()
    assert f"{result}={curves[result][-1][1]:.4g}" in done.stdout
    assert "LoggingWarning" not in done.stderr


def test_the_readmes_snippets_write_two_runs():
    done = run_script("\n".join(snippets(PAGES[0])))
    assert [len(run.curves["train/loss"]) for run in wandb_runs()] == [75, 25]
    assert "LoggingWarning" not in done.stderr


def test_the_docs_snippets_run_with_the_readmes_names():
    setup = snippets(PAGES[0])[0].partition("model.fit")[0]
    setup += "loader = torch.utils.data.DataLoader(train_data, batch_size=32)\n"
    pages = [snippets(page) for page in PAGES[1:]]
    done = run_script("\n".join(setup + "\n".join(page) for page in pages))
    assert len(run_folders()) > 3
    assert "LoggingWarning" not in done.stderr


def test_the_example_of_typed_values_logs_every_kind_in_each_epoch():
    command = [sys.executable, ROOT / "examples/every_kind.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    logged = {(item.step, item.value.kind) for item in callbacks.read_run("runs").items()}
    assert logged == {(step, kind) for step in (45, 90, 135) for kind in KINDS}
    assert "LoggingWarning" not in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
