"""The examples, and the snippets of the README and the docs, run as they are written."""

import math
import os
import re
from pathlib import Path

import pytest

import callbacks
from callbacks.values.kinds import KINDS
from tests.support.loops import run_script
from tests.support.regression import assert_same_curves
from tests.support.tensorboard_files import read_hparams, read_scalars, run_folders
from tests.support.wandb_files import wandb_run, wandb_runs
from tests.support.warm import run_warm

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
# Taken before each test gets a home of its own, so that the model is downloaded once.
MODELS = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run_example(name):
    done = run_warm([EXAMPLES / name])
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    ("example", "steps", "result"),
    [
        ("digits.py", 900, "eval/accuracy"),
        ("lightning_trainer.py", 225, "test/accuracy"),
        ("hand_written_loop.py", 225, "eval/accuracy"),
        ("keras_fit.py", 225, "eval/accuracy"),
        ("paddle_fit.py", 225, "eval/accuracy"),
        ("fabric_loop.py", 225, "train/accuracy"),
        ("accelerate_loop.py", 225, "train/accuracy"),
        ("ignite_engine.py", 225, "eval/accuracy"),
    ],
)
def test_an_example_learns_and_logs_the_same_curves_everywhere(example, steps, result):
    done = run_example(example)
    curves = read_scalars()
    assert [step for step, _ in curves["train/loss"]] == list(range(1, steps + 1))
    assert max(value for _, value in curves[result][-5:]) > 0.9
    assert_same_curves(wandb_run().curves, curves)
    assert read_hparams().keys() == wandb_run().config.keys()
    assert re.search(rf"{result}(=| +){curves[result][-1][1]:.4g}", done.stdout)
    assert "LoggingWarning" not in done.stderr


def test_the_readmes_snippets_write_three_runs():
    done = run_script("\n".join(snippets(PAGES[0])))
    assert [len(run.curves["train/loss"]) for run in wandb_runs()] == [75, 25, 25]
    assert "LoggingWarning" not in done.stderr


@pytest.mark.parametrize("page", [*filter(snippets, PAGES[1:])], ids=lambda page: page.name)
def test_a_pages_snippets_run_by_themselves(page):
    done = run_script("\n".join(snippets(page)))
    warnings = re.findall(r"LoggingWarning: (\w+)", done.stderr)
    assert warnings == (["Alert"] if page.name == "divergence.md" else [])


def test_the_example_of_typed_values_logs_every_kind_in_each_epoch():
    done = run_example("every_kind.py")
    logged = {(item.step, item.value.kind) for item in callbacks.read_run("runs").items()}
    assert logged == {(step, kind) for step in (45, 90, 135) for kind in KINDS}
    assert "LoggingWarning" not in done.stderr


def test_the_transformers_example_fine_tunes_a_pretrained_model(monkeypatch):
    monkeypatch.setenv("HF_HOME", MODELS)
    done, curves = run_example("transformers_trainer.py"), read_scalars()
    (_, before), _, (last_step, after) = curves["eval/loss"]
    assert (len(curves["train/loss"]), last_step, after < before - 1) == (6, 6, True)
    assert_same_curves(wandb_run().curves, curves)
    assert "LoggingWarning" not in done.stderr


def test_the_diverging_example_names_the_step_and_the_key():
    done = run_example("diverging_run.py")
    ((cause, step),) = re.findall(r"Alert: (.*? at step (\d+)\..*?) Training stops", done.stderr)
    curves = read_scalars()
    bad = [(step, key) for key in curves for step, v in curves[key] if not math.isfinite(v)]
    report = (run_folders()[0] / "artifacts/failure.txt").read_text()
    key = re.search(rf"(\S+) is (?:nan|inf) at step {step}", report)[1]
    assert int(step) == min(bad)[0] and (int(step), key) in bad
    assert cause.rstrip(".") in report


def test_the_mixing_example_keeps_its_proportions_and_resumes():
    done, curves = run_example("mixed_sources.py"), read_scalars()
    assert sum(share for _, share in curves["train/prose"]) == pytest.approx(75)
    assert curves["train/loss"][-1][1] < curves["train/loss"][0][1] / 2
    assert "goes on with batch 100: True" in done.stdout


def test_the_sweep_example_ends_with_the_table_and_the_page():
    header, *rows = run_example("sweep.py").stdout.splitlines()[:4]
    assert header.split()[:5] == ["run", "status", "count", "step", "eval/loss"]
    assert [row.count("seed") for row in rows] == [2, 2, 2]
    assert "Report on 6 runs" in Path("report.html").read_text("utf-8")


def test_the_cartpole_example_learns_on_the_episode_clock():
    run_example("cartpole.py")
    curve = read_scalars(run_folders()[0] / "episodes")["episode/return"]
    assert [episode for episode, _ in curve] == [*range(1, 120, 10)]
    assert max(value for _, value in curve[3:]) > 2 * curve[1][1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_ignite_host_in_the_docs_is_the_tested_example():
    (shown, *_), example = snippets(ROOT / "docs/own-loop.md"), EXAMPLES / "ignite_host.py"
    assert example.read_text().endswith(shown)
