"""The public suite, on every built-in backend and on two of a user's."""

import json
import re
from collections import defaultdict

import numpy as np
import pytest

import callbacks
from callbacks.testing import BackendSuite
from tests.support.datatables import table_curves
from tests.support.loops import fit_with_losses
from tests.support.mlflow_store import mlflow_curves
from tests.support.tensorboard_files import read_scalars, run_folders
from tests.support.trackio_store import trackio_curves
from tests.support.wandb_files import wandb_run


def curves_of(points):
    curves = defaultdict(list)
    for step, key, value in points:
        curves[key].append((int(step), float(value)))
    return curves


class TestTensorBoard(BackendSuite):
    replaces_steps = True

    def make(self, folder, **options):
        return callbacks.TensorBoardCallback(folder, **options)

    def read(self, folder):
        (run,) = run_folders(folder)
        return read_scalars(run)


class TestDatatables(BackendSuite):
    replaces_steps = True

    def make(self, folder, **options):
        return callbacks.DatatableCallback(folder, **options)

    def read(self, folder):
        return table_curves(folder)


class TestWandb(BackendSuite):
    def make(self, folder, mode="offline", **options):
        return callbacks.WandbCallback(dir=folder, mode=mode, **options)

    def read(self, folder):
        return wandb_run(folder).curves


class TestMLflow(BackendSuite):
    def make(self, folder, **options):
        return callbacks.MLflowCallback(tracking_uri=(folder / "store").as_uri(), **options)

    def read(self, folder):
        return mlflow_curves((folder / "store").as_uri())


class TestTrackio(BackendSuite):
    def make(self, folder, **options):
        return callbacks.TrackioCallback(**options)

    def read(self, folder):
        return trackio_curves()


class TestStdout(BackendSuite):
    def make(self, folder, **options):
        self.has_windows = options["every"] > 1
        return callbacks.StdoutCallback(open(folder / "out.txt", "a"), **options)

    def read(self, folder):
        lines = re.findall(r"^step (\d+)(.*)", (folder / "out.txt").read_text(), re.MULTILINE)
        points = []
        for step, rest in lines:
            for key, value, highest in re.findall(r"(\S+/\S+)=(\S+)(?: \[\S+ (\S+)\])?", rest):
                points.append((step, key, value))
                if self.has_windows:  # A range is printed only where it says something.
                    points.append((step, f"max/{key}", highest or value))
        return curves_of(points)


class Lines(callbacks.BackendCallback):
    def __init__(self, path, **options):
        super().__init__(**options)
        self.path = path

    def write_scalars(self, row):
        with open(self.path, "a") as file:
            file.writelines(json.dumps([row.step, *pair]) + "\n" for pair in row.values.items())


class TestARowAtATime(BackendSuite):
    def make(self, folder, **options):
        return Lines(folder / "lines", **options)

    def read(self, folder):
        return curves_of(map(json.loads, (folder / "lines").read_text().splitlines()))


class BlockWriter(callbacks.Writer):
    def open(self):
        self.folder = self.context.claim_folder()
        self.location = callbacks.Location("Blocks", str(self.folder))
        if (kept := self.context.keeps_through) is not None:
            for path in self.folder.glob("*.npz"):
                block = dict(np.load(path))
                np.savez(path, **{n: part[block["steps"] <= kept] for n, part in block.items()})

    def write(self, rows):
        path = self.folder / f"{len(list(self.folder.glob('*.npz'))):06d}.npz"
        keys = np.array([rows.names[key] for key in rows.key_ids])
        np.savez(path, steps=rows.steps.repeat(np.diff(rows.starts)), keys=keys, values=rows.values)


class Blocks(callbacks.Backend):
    has_global_names = False

    def __init__(self, root):
        self.root = root

    def folder_of(self, name, mode):
        return self.root / name

    def writer(self, context):
        return BlockWriter(context)


class TestWholeBlocks(BackendSuite):
    replaces_steps = True

    def make(self, folder, **options):
        return callbacks.Destination(Blocks(folder), **options)

    def read(self, folder):
        (run,) = folder.iterdir()
        blocks = map(np.load, sorted(run.glob("*.npz")))
        return curves_of(p for b in blocks for p in zip(*(b[n] for n in b.files), strict=True))


def test_a_block_holds_many_steps_and_cannot_be_changed():
    class Keeps(callbacks.Writer):
        def write(self, rows):
            blocks.append(rows)

    blocks, backend = [], type("Mine", (callbacks.Backend,), {"writer": lambda _, c: Keeps(c)})()
    fit_with_losses(range(1000), callbacks.Destination(backend))
    assert (backend.label, len(blocks) < 20, blocks[0].keys) == ("Mine", True, ["train/loss"])
    assert np.concatenate([b.curve("train/loss").values for b in blocks]).tolist() == [*range(1000)]
    with pytest.raises(ValueError, match="read-only"):
        blocks[0].values[0] = 1


def test_the_suite_fails_a_backend_that_drops_a_nan(tmp_path):
    class DropsNan(TestARowAtATime):
        def read(self, folder):
            return {k: [p for p in c if p[1] == p[1]] for k, c in super().read(folder).items()}

    with pytest.raises(AssertionError, match="nan"):
        DropsNan().test_nan_is_a_value_like_any_other(tmp_path)
