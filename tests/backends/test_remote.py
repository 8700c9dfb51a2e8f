"""Folders on a real S3-compatible server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import s3fs
from moto.server import ThreadedMotoServer

import callbacks
from callbacks._utils import storage
from callbacks.cli.main import main
from tests.support.datatables import table_curves
from tests.support.loops import eventually, fit_with_logs, fit_with_losses, running_fit
from tests.support.media import Datatables, TensorBoard, assert_content, one_of_each
from tests.support.tensorboard_files import read_scalars, read_status

URL = "s3://bucket/logs"


@pytest.fixture
def store(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    files = s3fs.S3FileSystem(use_listings_cache=False)
    files.mkdir("bucket")
    yield files
    files.rm("bucket", recursive=True)
    server.stop()


def suite(**options):
    kinds = (callbacks.TensorBoardCallback, callbacks.DatatableCallback)
    return [kind(URL, "one", **options) for kind in kinds]


def test_a_run_is_readable_while_it_trains_and_is_resumed(store, monkeypatch):
    monkeypatch.setattr("callbacks.backends.datatable.writer.SECONDS_AN_OBJECT", 0.2)
    with pytest.raises(ZeroDivisionError), callbacks.CallbackList(suite()) as hooks:
        for step in (1, 2, 3):
            hooks.on_train_batch_end(step, {"loss": step})
            eventually(lambda step=step: len(table_curves(URL).get("train/loss", ())) == step)
            if step == 2:
                state = hooks.state_dict()
        raise ZeroDivisionError
    hooks = callbacks.CallbackList(suite())
    hooks.load_state_dict(state)
    with hooks:
        hooks.on_train_batch_end(0, {"loss": 30})
    assert not Path("runs").exists()

    store.get("bucket/logs", "runs", recursive=True)
    assert read_scalars() == table_curves(URL) == {"train/loss": [(1, 1), (2, 2), (3, 30)]}
    assert (read_status(), callbacks.read_run(URL).status) == ("success", "finished")
    assert len(store.glob("bucket/logs/one/events.out.tfevents.1*")) >= 2


def test_no_byte_is_sent_twice_and_rows_are_gathered(store, monkeypatch):
    sent, pipe_file = [], s3fs.S3FileSystem._pipe_file

    async def counted(self, path, data, *arguments, **options):
        sent.append(len(data))
        return await pipe_file(self, path, data, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_pipe_file", counted)
    s3fs.S3FileSystem.clear_instance_cache()
    with callbacks.CallbackList(suite()) as hooks:
        for step in range(3000):
            hooks.on_train_batch_end(step, {f"k{n}": step / (n + 7) for n in range(20)})
            if step % 50 == 0:
                running_fit(hooks).pipeline.flush() if step % 500 == 0 else running_fit(
                    hooks
                ).settle()
    assert 2**20 < store.du("bucket") < sum(sent) < 1.1 * store.du("bucket")
    assert len(store.glob("bucket/logs/one/scalars-*")) < 15
    assert len(table_curves(URL)["train/k0"]) == 3000


def test_a_mounted_bucket_gets_closed_files(monkeypatch, tmp_path):
    mounts = [("/", "ext4", "/dev/sda"), (str(tmp_path.resolve()), "fuse.gcsfuse", "bucket")]
    found = [SimpleNamespace(mountpoint=at, fstype=kind, device=name) for at, kind, name in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: found)
    monkeypatch.setattr(storage, "_mounts", storage._mounts.__wrapped__)
    both = [callbacks.TensorBoardCallback(name="one"), callbacks.DatatableCallback(name="one")]
    with callbacks.CallbackList(both) as hooks:
        for step in (1, 2):
            hooks.on_train_batch_end(step, {"loss": step})
            hooks.state_dict()
            eventually(lambda step=step: len(list(Path().glob("runs/one/scalars-*"))) == step)
        running_fit(hooks).pipeline.flush()
        names = [Path(file.path).name for file in psutil.Process().open_files()]
        assert not [name for name in names if name.startswith(("events", "scalars"))]
        assert read_scalars() == table_curves() == {"train/loss": [(1, 1), (2, 2)]}


def test_every_kind_arrives_and_a_taken_name_gets_a_suffix(store, capsys):
    fit_with_logs([{kind: value for kind, (value, _) in one_of_each().items()}], suite())
    store.get("bucket/logs", "runs", recursive=True)
    for kind, (_, expected) in one_of_each().items():
        for reader in (TensorBoard(), Datatables()):
            assert_content(getattr(reader, kind)(f"train/{kind}"), expected)

    fit_with_losses([1], [*suite(), callbacks.StdoutCallback()])
    assert f"tensorboard --logdir {URL} " in capsys.readouterr().out
    assert main(["show", f"{URL}/one-2"]) == 0
    assert "train/loss" in capsys.readouterr().out


def test_a_table_of_metrics_is_found_in_a_bucket(store):
    store.pipe("bucket/logs/a/metrics.csv", b"step,loss\n1,2\n")
    store.pipe("bucket/logs/a/hparams.yaml", b"lr: 1")
    (run,) = callbacks.read_runs(URL)
    assert (run.name, run.config, run.scalars()["value"].to_pylist()) == ("a", {"lr": 1}, [2])


def test_one_of_two_writers_creates_a_file_in_a_store_with_no_exclusive_write(store, monkeypatch):
    def write_together(place, content):
        if threading.get_ident() not in waited:  # Both are about to write for the first time.
            waited.add(threading.get_ident())
            together.wait(60)
        write_whole(place, content)

    path, waited, together = storage.as_folder(URL) / "record", set(), threading.Barrier(2)
    pipe_file, write_whole = path.fs.pipe_file, storage.write_whole
    monkeypatch.setattr(path.fs, "pipe_file", lambda place, content: pipe_file(place, content))
    monkeypatch.setattr(storage, "write_whole", write_together)
    with ThreadPoolExecutor(2) as pool:
        created = list(pool.map(lambda content: storage.create_file(path, content), (b"0", b"1")))
    assert sorted(created) == [False, True]
    assert path.read_bytes() == str(created.index(True)).encode()
    assert store.find("bucket") == ["bucket/logs/record"]


def test_a_missing_bucket_is_reported_and_not_created(store, warned):
    fit_with_losses([1], callbacks.DatatableCallback("s3://missing/logs", close_timeout=2))
    assert "were not delivered" in warned()[-1]
    assert store.ls("") == ["bucket"]


def test_offline_nothing_leaves_the_machine(store, warned):
    fit_with_losses([1], suite(mode="offline"))
    assert read_scalars() == table_curves() == {"train/loss": [(1, 1)]}
    assert (store.ls("bucket"), len(warned())) == ([], 2)
