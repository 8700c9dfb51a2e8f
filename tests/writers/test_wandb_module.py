"""What `callbacks.wandb` adds to the real module. tests/differential has what is the same."""

import copy
import gc
import math
import os
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import wandb as real
from wandb.agents.pyagent import Agent

import callbacks
from callbacks import wandb
from callbacks.backends.wandb import login
from callbacks.writers.wandb import front, module, sending
from tests.support.datatables import table_curves
from tests.support.loops import eventually, run_script
from tests.support.media import Datatables, Wandb, assert_content, one_of_each
from tests.support.reads import counting_reads
from tests.support.tensorboard_files import read_hparams, read_scalars, read_tensors, run_folders
from tests.support.wandb_files import finished_wandb_run, records, wandb_runs
from tests.support.wandb_versions import needs_finish_timeout, needs_several_runs


def curve(rows, key):
    return [(row["_step"], row[key]) for row in rows if key in row]


def test_no_tensor_is_read_on_the_callers_thread():
    with wandb.init(mode="offline"), counting_reads() as reads:
        for step in range(3):
            loss = torch.ones((), requires_grad=True) * step
            more = {"nested": {"ok": loss > 0}, "row": loss[None], "spread": torch.rand(64)}
            wandb.log({"loss": loss, **more}, step=step)
            wandb.summary["best"] = loss
            wandb.config.update({"step": step}, allow_val_change=True)
    assert reads == []
    assert curve(finished_wandb_run().history, "loss") == [(0, 0), (1, 1), (2, 2)]


def test_tensorboard_and_the_tables_get_numbers_media_and_the_config():
    with wandb.init(mode="offline", name="a/b", config={"lr": 0.5}) as run:
        run.config.depth = 2
        wandb.log({"loss": torch.tensor(3.0), "val": {"acc": 0.5}, "list": [1, 2]}, step=10)
        image = wandb.Image(np.zeros((4, 4, 3), np.uint8))
        wandb.log({"image": image, "loss": "text", "page": wandb.Html("<b>")}, step=20)
        wandb.log({"early": 1}, step=2)  # W&B drops it, and says so.
    curves = {"loss": [(10, 3)], "val/acc": [(10, 0.5)], "early": [(2, 1)]}
    assert read_scalars() == table_curves() == curves
    assert [len(read_tensors(key)) for key in ("image", "loss_text")] == [1, 1]
    assert read_hparams() == {"lr": 0.5, "depth": 2}


def test_typed_values_reach_wandb_and_the_tables():
    typed = one_of_each(torch.tensor)
    with wandb.init(mode="offline"):
        wandb.log({kind: value for kind, (value, _) in typed.items()}, step=3)
    assert [row["_step"] for row in finished_wandb_run().history] == [3]
    for kind, (_, content) in typed.items():
        assert Datatables().step(kind) == 3
        for reader in (Wandb(), Datatables()):
            assert_content(getattr(reader, kind)(kind), content)


def test_a_typed_value_is_copied_at_the_call_and_a_bad_one_costs_nothing_else(warned):
    data, text = torch.arange(4.0), callbacks.Text("a")
    bad = {"image": callbacks.Image(torch.zeros(2, 7, 7, 7)), "list": [text]}
    with wandb.init(mode="offline"):
        wandb.log({"loss": 1, "val": {"spread": callbacks.Histogram(data, bins=2)}, **bad})
        data.zero_()
    assert sorted(message.split()[0] for message in warned()) == ["'image'", "'list'"]
    (row,) = finished_wandb_run().history
    assert row["loss"] == 1 and not bad.keys() & row.keys()
    assert Datatables().histogram("val/spread")[0].tolist() == [2, 2]


def test_a_nan_gives_an_alert_while_the_script_runs(warned):
    with wandb.init(mode="offline"):
        wandb.log({"loss": torch.tensor(1.0)})
        wandb.log({"loss": torch.tensor(math.nan)})
        messages = []
        eventually(lambda: messages.extend(warned()) or messages)
    assert messages == ["Alert: loss is nan at step 1."]
    alerts = [
        one.alert.text for one in records(finished_wandb_run().paths[0]) if one.HasField("alert")
    ]
    assert alerts == ["loss is nan at step 1."]


def test_a_value_that_cannot_be_logged_gives_one_warning_and_costs_nothing_else(warned):
    (loop := []).append(loop)
    bad = {"object": object(), "lock": threading.Lock(), "loop": loop, "complex": torch.tensor(1j)}
    bad |= {"meta": torch.empty((), device="meta"), "nans": np.full(40, np.nan)}
    with wandb.init(mode="offline"):
        for step in range(3):
            wandb.log({"loss": torch.tensor(step), 7: 1, "list": [step], **bad})
            wandb.summary.update({"object": object(), "best": step})
        wandb.log({"loss": 3}, step="last")
    named = sorted(message.split()[0].strip("'") for message in warned())
    assert named == sorted([*bad, "Values"])
    run = finished_wandb_run()
    assert curve(run.history, "loss") == table_curves()["loss"] == [(n, n) for n in range(4)]
    assert curve(run.history, "list") == [(n, [n]) for n in range(3)]
    assert run.summary["best"] == 2 and run.summary["7"] == 1


def test_secrets_are_not_written_and_the_script_still_reads_them(monkeypatch):
    key, password = "k3y" * 8, "hunter2-" * 2
    monkeypatch.setattr(sys, "argv", ["train.py", "--api-key", key])
    monkeypatch.delenv("WANDB_X_DISABLE_MACHINE_INFO")
    config = {"note": f"was {password}", "db": {"password": password, "port": 1}}
    with wandb.init(mode="offline", config=config):
        wandb.config.api_key = key
        assert wandb.config.api_key == key and dict(wandb.config) == {**config, "api_key": key}
        wandb.log({"said": f"used {key}"})
        wandb.summary["said"] = password
        assert copy.deepcopy(wandb.config).db == config["db"]
    assert finished_wandb_run().config["db"] == {"password": "***", "port": 1}
    files = (path for path in Path().rglob("*") if path.is_file())
    secrets = (key.encode(), password.encode())
    assert [path for path in files if any(one in path.read_bytes() for one in secrets)] == []


@pytest.mark.parametrize("way", ["argument", "WANDB_MODE", "CALLBACKS_MODE"])
def test_disabled_it_writes_nothing(way, monkeypatch):
    if way != "argument":
        monkeypatch.setenv(way, "disabled")
    run = wandb.init(config={"lr": 1}, mode="disabled" if way == "argument" else None)
    wandb.log({"loss": torch.ones(())})
    wandb.summary["best"] = wandb.config.lr
    assert run is wandb.run is real.run and run.disabled
    wandb.finish()
    assert os.listdir() == []


def test_with_no_open_run_it_raises_what_the_real_one_does():
    with pytest.raises(real.Error, match="must call"):
        wandb.log({"loss": 1})
    run = wandb.init(mode="offline")
    assert copy.deepcopy(run) is run
    with pytest.raises((TypeError, ValueError), match="dictionary"):
        wandb.log(1)
    wandb.finish()
    with pytest.raises(real.errors.UsageError, match="finished"):
        run.log({"loss": 1})


@needs_several_runs
def test_each_run_of_a_script_gets_its_own_rows():
    first = wandb.init(mode="offline", id="first")
    assert wandb.init(mode="offline") is first
    beside = wandb.init(mode="offline", id="beside", reinit="create_new")
    wandb.log({"n": 1})
    beside.log({"n": 2})
    wandb.init(mode="offline", id="next", reinit="finish_previous")
    wandb.log({"n": 3})
    wandb.teardown()
    expected = {"first": [(0, 1)], "beside": [(0, 2)], "next": [(0, 3)]}
    assert {run.id: curve(run.history, "n") for run in wandb_runs()} == expected
    assert {folder.name: read_scalars(folder)["n"] for folder in run_folders()} == expected


def test_a_resumed_run_goes_on_in_wandb_and_in_its_folder(wandb_server):
    for first in (0, 3):
        with wandb.init(id="job", resume="allow") as run:
            assert run.resumed == bool(first)
            for value in range(first, first + 3):
                wandb.log({"loss": torch.tensor(value)})
    points = [(n, n) for n in range(6)]
    assert curve(wandb_server.run.history, "loss") == points
    assert read_scalars()["loss"] == table_curves()["loss"] == points


def test_a_resume_from_an_earlier_checkpoint_replaces_the_later_steps_of_the_copy():
    for first, last, code in ((1, 6, 1), (4, 8, 0)):
        wandb.init(id="job", resume="allow", mode="offline")
        for step in range(first, last):
            wandb.log({"attempt": first}, step=step)
        wandb.finish(code)
    points = [(step, 1 if step < 4 else 4) for step in range(1, 8)]
    assert read_scalars()["attempt"] == table_curves()["attempt"] == points


@pytest.mark.parametrize("fault", ["no server", "refused"])
def test_a_run_that_cannot_start_online_is_kept_offline(
    fault, wandb_server, refusing_url, monkeypatch, warned
):
    wandb_server.status = 401
    if fault == "no server":
        monkeypatch.setenv("WANDB_BASE_URL", refusing_url)
        monkeypatch.setattr(login, "_CONNECT_SECONDS", 0.1)
    with wandb.init(project="p"):
        wandb.log({"loss": 1})
    (warning,) = warned()
    assert "kept offline" in warning and "wandb sync wandb/offline-run" in warning
    wandb.teardown()  # The failed start may have left a finished file too.
    assert curve(finished_wandb_run().history, "loss") == [(0, 1)]


@needs_finish_timeout
def test_an_outage_in_the_run_ends_with_the_command_that_uploads_it(wandb_server, warned):
    with wandb.init(settings={"finish_timeout": 1}):
        wandb_server.status = 503
        wandb.log({"loss": 1})
    (warning,) = warned()
    assert "timed out" in warning and "wandb sync" in warning
    assert curve(finished_wandb_run().history, "loss") == table_curves()["loss"] == [(0, 1)]


@needs_finish_timeout
def test_a_large_saved_file_may_take_longer_than_the_limit_on_an_outage(wandb_server, warned):
    def slowly(path, stream, size):
        if path.endswith("/model.pt"):
            time.sleep(2)
        return stream.read(size)

    wandb_server.read = slowly
    Path("model.pt").write_bytes(weights := os.urandom(5 * 2**20))
    with wandb.init(settings={"finish_timeout": 1}):
        wandb.save("model.pt", policy="end")
    assert wandb_server.bodies.count(weights) == 1
    warned()  # On a busy machine, the small files may need more than that second.


def test_no_table_is_waited_for_and_a_hung_wandb_costs_one_wait_for_media(monkeypatch, warned):
    answers, waits, make = threading.Event(), [], sending._CallsWriter._make
    monkeypatch.setattr(sending._CallsWriter, "_make", lambda *a: answers.wait(60) and make(*a))
    monkeypatch.setattr(front, "_SECONDS_FOR_MEDIA", 0.1)
    with wandb.init(mode="offline", settings={"allow_offline_artifacts": False}):
        with monkeypatch.context() as patch:
            catch_up = front.Front.catch_up
            patch.setattr(front.Front, "catch_up", lambda *a: waits.append(1) or catch_up(*a))
            wandb.log({"table": (table := wandb.Table(columns=["text"], data=[["a"]]))})
            table.add_data("b")
            assert (waits, warned()) == ([], [])
            for _ in range(3):
                wandb.log({"image": wandb.Image(np.zeros((4, 4, 3), np.uint8))})
        answers.set()
    assert waits == [1] and ["no longer waits" in message for message in warned()] == [True]
    first, *images = finished_wandb_run().history
    assert first["table"]["nrows"] == 1 and ["image" in row for row in images] == [True] * 3


def test_the_run_outlives_wandbs_service_process(warned):
    others = set(psutil.Process().children())
    run = wandb.init(mode="offline", config={"lr": 1})
    wandb.define_metric("loss", summary="min")
    for step in range(400):
        wandb.log({"loss": torch.tensor(step), "padding": "x" * 200 if step % 2 else None})
        if step == 200:
            assert run.step == 201
            (service,) = (
                p for p in set(psutil.Process().children()) - others if "core" in p.name()
            )
            service.kill()
            eventually(lambda: service.status() == psutil.STATUS_ZOMBIE)  # noqa: B023
        if step == 300:
            wandb.config.depth = 2
            assert wandb.run is run and run.step == 301
    wandb.finish()
    (warning,) = warned()
    assert "reopened" in warning
    wandb.teardown()
    written = finished_wandb_run()
    assert curve(written.history, "loss") == table_curves()["loss"] == [(n, n) for n in range(400)]
    assert written.config == {"lr": 1, "depth": 2} and written.metrics[-1].summary.min
    assert module.active_run() is None


def test_what_wandb_has_had_is_not_kept_in_memory():
    with wandb.init(mode="offline"):
        image = wandb.Image(np.zeros((4, 4, 3), np.uint8))
        wandb.log({"image": image})
        gone = weakref.ref(image)
        del image
        eventually(lambda: gc.collect() is not None and gone() is None)


def test_a_sweeps_trials_read_their_settings_and_deliver_with_no_finish(wandb_server, monkeypatch):
    def train():
        wandb.init(config={"lr": 9, "depth": 2})
        wandb.log({"loss": torch.tensor(wandb.config.lr * wandb.config.depth)})

    monkeypatch.setattr(Agent, "HEARTBEAT_SLEEP_SECONDS", 0.02, raising=False)
    for number in (1, 2):
        wandb_server.add_trial(f"trial{number}", lr=number)
    wandb.agent("team/p/sweep", train, count=2)
    served = {name: curve(run.history, "loss") for name, run in wandb_server.runs.items()}
    assert served == {"trial1": [(0, 2)], "trial2": [(0, 4)]}
    assert {folder.name: read_scalars(folder)["loss"] for folder in run_folders()} == served


def test_a_forked_child_logs_as_with_the_real_module():
    run_script(
        """
        import multiprocessing, torch
        from callbacks import wandb

        wandb.init(mode="offline")
        wandb.log({"parent": torch.ones(())})
        child = multiprocessing.get_context("fork").Process(target=wandb.log, args=[{"child": 2}])
        child.start()
        child.join()
        """
    )
    assert {"parent": 1, "child": 2}.items() <= finished_wandb_run().summary.items()


def test_a_training_loop_beside_it_keeps_its_own_values():
    with wandb.init(mode="offline"):
        callbacks.log_config({"lr": 1})
        with callbacks.CallbackList(callbacks.TensorBoardCallback("own")) as hooks:
            wandb.log({"mine": 1})
            hooks.on_train_batch_end(0, {"loss": 2})
        callbacks.log({"stray": 3})
    assert read_scalars() == {"mine": [(0, 1)]}
    assert read_scalars(*run_folders("own")) == {"train/loss": [(1, 2)]}
