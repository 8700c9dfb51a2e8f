"""Every kind of value, in every backend. A new backend joins `BACKENDS`."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import callbacks
from callbacks.cli.main import main
from callbacks.values.kinds import KINDS
from tests.support import media, trackio_store
from tests.support.hosts import HOSTS
from tests.support.loops import Memory, evaluate, fit_with_logs
from tests.support.media import BACKENDS, assert_content, one_of_each
from tests.support.reads import counting_reads
from tests.support.regression import batches, new_net
from tests.support.wandb_files import wandb_run


def values(wrap=np.asarray):
    return {kind: value for kind, (value, _) in one_of_each(wrap).items()}


def assert_holds_each_kind(reader, phase, step):
    assert one_of_each().keys() == KINDS.keys()
    for kind, (_, expected) in one_of_each().items():
        assert_content(getattr(reader, kind)(f"{phase}/{kind}"), expected)
        assert reader.step(f"{phase}/{kind}") == step, kind


@pytest.mark.parametrize("wrap", [np.asarray, torch.tensor])
@pytest.mark.parametrize("backend", BACKENDS)
def test_each_kind_is_read_back_at_its_own_step(backend, wrap):
    reader = BACKENDS[backend]()
    fit_with_logs([{}, values(wrap), {"loss": 1}], reader.make(every=50))
    assert_holds_each_kind(reader, "train", 2)


@pytest.mark.parametrize("backend", ["tensorboard", "wandb", "mlflow", "trackio"])
def test_each_kind_survives_a_replay(backend):
    evaluate(callbacks.CallbackList(callbacks.DatatableCallback("old"), step=7), result=values())
    assert main(["replay", "old", "--to", backend, "--offline"]) == 0
    assert_holds_each_kind(BACKENDS[backend](), "eval", 7)


def test_each_kind_survives_an_export():
    fit_with_logs([values()], callbacks.DatatableCallback())
    assert main(["export", "runs", "--media", "out"]) == 0
    reader = media.Files()
    reader.folder = lambda: Path("out")
    assert_holds_each_kind(reader, "train", 1)


def test_stdout_describes_each_kind_and_counts_what_it_passes_over():
    stream = io.StringIO()
    fit_with_logs([values(), values()], callbacks.StdoutCallback(stream))
    *described, _, count = stream.getvalue().splitlines()
    assert [line.removeprefix("step 1  epoch 0 | train/") for line in described] == [
        "image: 3 pictures of 6x5",
        "video: 2 clips of 3 frames, 6x5",
        "audio: 2 sounds of 0.00625 s",
        "histogram: histogram of 4 values in 0..4, and 2 not finite",
        rf"text: # {media.TRICKY}\n```\n  end",
        "table: table of 3 rows and 2 columns",
        "point_cloud: 1 cloud of 4 points",
        "pr_curve: PR curve of 6 examples, average precision 0.8542",
        "embedding: 4 vectors of 3 dimensions",
        "array: int64 array of shape (2, 3, 5, 6, 3)",
    ]
    assert count == "  and 10 typed values that were not printed"


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_key_is_never_a_path(backend, tmp_path):
    keys = [
        "../../../../../../up",
        "/abs/x",
        "a/" + "é" * 300,
        "a/*?[x]\n\0",
        "a/con",
        "a/b_",
        "a/b*",
    ]
    logs = {}
    for kind in ("image", "array", "embedding", "text"):
        logs |= {f"{key}{kind[0]}": one_of_each()[kind][0] for key in keys}
    Path("a/b/c/d/e/f/g").mkdir(parents=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("a/b/c/d/e/f/g")
        patch.setenv("MLFLOW_TRACKING_URI", Path("mlruns").absolute().as_uri())
        trackio_store.keep_in(Path("trackio").absolute(), patch)
        fit_with_logs([logs], BACKENDS[backend]().make())
    written = [path.relative_to(tmp_path).parts for path in tmp_path.rglob("*") if path.is_file()]
    assert {parts[7] for parts in written} <= {"runs", "wandb", "mlruns", "trackio"}
    assert not any(parts[-1].startswith("up") and "files" not in parts for parts in written)
    stored = [parts for parts in written if parts[-1].endswith((".png", ".tsv"))]
    assert len(stored) == {"tensorboard": 14, "datatables": 0}.get(backend, 21)


def test_more_pictures_than_wandb_shows_become_one_grid():
    fit_with_logs(
        [{"x": callbacks.Image(np.ones((121, 2, 2, 3)), caption="c")}], media.Wandb().make()
    )
    (grid,), _ = media.Wandb().image("train/x")
    assert (grid.shape, grid.min()) == ((22, 22, 3), 255)


def test_a_long_table_is_whole_in_wandb():
    fit_with_logs([{"x": callbacks.Table({"n": range(12_000)})}], media.Wandb().make())
    # The page shows the table's artifact. The copy among the run's files stops at 10,000 rows.
    staged = max(Path.home().glob("**/artifacts/staging/*"), key=lambda path: path.stat().st_size)
    assert json.loads(staged.read_text())["data"] == [[n] for n in range(12_000)]


def test_an_image_and_a_scalar_of_one_evaluation_share_a_step():
    with callbacks.CallbackList(media.Wandb().make(), step=47) as hooks:
        evaluate(hooks, [{"loss": 1, "image": callbacks.Image(np.zeros((2, 2)))}])
    assert [row["step"] for row in wandb_run().history] == [47, 47]


@pytest.mark.parametrize("host", [name for name in HOSTS if HOSTS[name]().runs_the_net])
def test_typed_values_add_no_read_in_any_host(host):
    net, memory, made = new_net(), Memory(), values(torch.tensor)

    def reads(suite):
        with counting_reads() as counted:
            HOSTS[host]().fit(net, suite, batches([2, 2]))
        return counted

    net.register_forward_hook(lambda *_: callbacks.log(made))
    assert reads([memory]) == reads([])
    assert [(item.step, item.value.kind) for item in memory.items] == [
        (step, kind) for step in (1, 2) for kind in made
    ]
