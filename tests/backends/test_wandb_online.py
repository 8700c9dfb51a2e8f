"""The real client, against a server on loopback."""

import io
import math
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import wandb

import callbacks
from callbacks.backends.wandb.writer import WandbWriter
from tests.support.loops import evaluate, eventually, fit_with_losses, run_script
from tests.support.terminal import Terminal
from tests.support.wandb_files import wandb_run
from tests.support.wandb_versions import (
    has_finish_timeout,
    needs_finish_timeout,
    needs_several_runs,
)

CURVE = [(1, 3), (2, 1), (3, 2)]


def fit(*suite):
    return fit_with_losses([3, 1, 2], suite)


def sync(message):
    """Runs the printed command in a shell, with this Python's wandb."""
    script = f'wandb() {{ {shlex.quote(sys.executable)} -m wandb "$@"; }}; '
    subprocess.run(
        script + re.search("wandb sync .*", message)[0], shell=True, check=True, timeout=120
    )


def test_a_run_reaches_the_server_and_its_address_is_printed(wandb_server):
    stream = io.StringIO()
    fit(callbacks.WandbCallback("digits", config={"lr": 1}), callbacks.StdoutCallback(stream))
    run = wandb_server.run
    assert (run.curve("train/loss"), run.config, run.exit_code) == (CURVE, {"lr": 1}, 0)
    assert [run.summary[f"{prefix}train/loss"] for prefix in ("", "min/", "max/")] == [2, 1, 3]
    assert f"/team/digits/runs/{run.fields['name']}" in stream.getvalue()


def test_a_later_test_and_a_continued_fit_join_the_run_on_the_server(wandb_server):
    callback = callbacks.WandbCallback()
    hooks = fit(callback)
    evaluate(hooks, result={"loss": 7}, phase="test")
    fit_with_losses([4], callback, step=3)
    assert wandb_server.run.curve("test/loss") == [(3, 7)]
    assert wandb_server.run.curve("train/loss") == [*CURVE, (4, 4)]


@pytest.mark.parametrize("by_variable", [False, True])
def test_offline_sends_nothing(wandb_server, monkeypatch, by_variable):
    if by_variable:
        monkeypatch.setenv("CALLBACKS_MODE", "offline")
    fit(callbacks.WandbCallback(mode="online" if by_variable else "offline"))
    assert wandb_run().curves["train/loss"] == CURVE
    assert wandb_server.requests == 0


@needs_several_runs
def test_an_offline_destination_never_adopts_an_online_run(wandb_server, warned):
    with wandb.init() as theirs:
        fit(callbacks.WandbCallback(mode="offline", dir="ours"))
        assert wandb.run is theirs
    assert wandb_server.run.history == []
    assert wandb_run("ours").curves["train/loss"] == CURVE
    assert ["offline run of its own" in message for message in warned()] == [True]


def test_a_refused_login_keeps_the_run_offline_and_the_printed_command_uploads_it(
    wandb_server, warned
):
    wandb_server.status = 401
    fit(callbacks.WandbCallback("digits"))
    (message,) = warned()
    assert "kept offline" in message

    wandb_server.status = 200
    sync(message)
    assert wandb_server.run.curve("train/loss") == CURVE


@pytest.mark.parametrize("machine", ["the server's", "api.wandb.ai"])
def test_a_login_in_netrc_counts_wherever_the_client_finds_it(machine, wandb_server, monkeypatch):
    names = [machine]
    if machine == "the server's":  # Older clients leave the port out.
        names = ["127.0.0.1", f"127.0.0.1:{wandb_server.server_port}"]
    else:  # Only in its search of that file, the client takes our server for its default one.
        search = pytest.importorskip("wandb.sdk.lib.wbauth.wbnetrc")
        if not hasattr(getattr(search, "urls", None), "forge_upstream_url"):
            pytest.skip("this wandb has one name for its server")
        urls = SimpleNamespace(forge_upstream_url=lambda _: f"https://{machine}")
        monkeypatch.setattr(search, "urls", urls)
    monkeypatch.delenv("WANDB_API_KEY")
    entries = (f"machine {name} login user password {'0' * 40}\n" for name in names)
    Path(os.environ["NETRC"]).write_text("".join(entries))
    fit(callbacks.WandbCallback())
    assert wandb_server.run.curve("train/loss") == CURVE


def test_in_a_terminal_the_login_is_asked_for_once_and_before_training(wandb_server, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    source = """
        import callbacks

        with callbacks.CallbackList(callbacks.WandbCallback(mode="online")) as hooks:
            hooks.on_train_batch_end(0, {"loss": 1})
        print("trained")
        """
    with Terminal(source, rows=80) as terminal:
        assert "trained" not in "".join(terminal.wait_for("Enter your choice"))
        terminal.type("3\n")
        screen = "".join(terminal.wait_for("trained"))
    assert (screen.count("Enter your choice"), "no W&B login" in screen) == (1, True)
    assert wandb_run().curves["train/loss"] == [(1, 1)]


def test_the_client_waits_as_long_as_a_429_asks(wandb_server):
    wandb_server.retry_after = 4  # Its own first pause is two seconds.
    fit(callbacks.WandbCallback())
    first, second, *_ = wandb_server.times_of_rows
    assert second - first >= 4 and wandb_server.run.curve("train/loss") == CURVE


@pytest.mark.parametrize("has_state", [True, False])
def test_the_summary_keeps_no_last_value_of_an_abandoned_attempt(has_state, wandb_server):
    def log(steps):
        for step in steps:
            logs = {"loss": math.nan if step == 33 else 1 / step}
            logs |= {"early": 1} if step == 5 else {"rare": step} if step in (7, 30) else {}
            hooks.on_train_batch_end(0, logs | ({"late": math.nan} if step > 30 else {}))

    suite = [callbacks.WandbCallback(continue_run="job")]
    with pytest.raises(KeyError), callbacks.CallbackList(suite) as hooks:
        log(range(1, 11))
        state = hooks.state_dict()
        log(range(11, 34))
        raise KeyError
    hooks = callbacks.CallbackList(callbacks.WandbCallback(continue_run="job"), step=10)
    if has_state:
        hooks.load_state_dict(state)
    with hooks:
        log(range(11, 21))
    summary = wandb_server.run.summary
    expected = {"train/loss": 1 / 20, "train/early": 1} | ({"train/rare": 7} if has_state else {})
    assert {key: value for key, value in summary.items() if key.startswith("train/")} == expected
    assert "min/train/late" not in summary


def test_with_no_server_the_run_is_kept_offline(monkeypatch, warned):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    fit(callbacks.WandbCallback())
    assert wandb_run().curves["train/loss"] == CURVE
    assert ["cannot be reached" in m and "wandb sync" in m for m in warned()] == [True]


def test_a_server_that_never_answers_holds_up_neither_training_nor_the_exit(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        done = run_script(
            """
            import sys, callbacks

            callback = callbacks.WandbCallback(settings={"init_timeout": 15})
            with callbacks.CallbackList(callback) as hooks:
                for loss in (3, 1, 2):
                    hooks.on_train_batch_end(0, {"loss": loss})
                print("trained", file=sys.stderr)
            """
        )
    assert re.search("slow to open.*trained.*kept offline", done.stderr, re.DOTALL)
    assert wandb_run().curves["train/loss"] == CURVE


@needs_finish_timeout
def test_an_outage_at_the_end_is_bounded_and_the_printed_command_mends_it(wandb_server, warned):
    with callbacks.CallbackList(callbacks.WandbCallback(close_timeout=5)) as hooks:
        wandb_server.status = 503
        for step, loss in CURVE:
            hooks.on_train_batch_end(step, {"loss": loss})
    (message,) = warned()
    wandb.teardown()

    wandb_server.status = 200
    sync(message)
    assert wandb_server.run.curve("train/loss") == CURVE


@pytest.mark.skipif(has_finish_timeout, reason="needs a wandb that cannot stop its upload")
def test_an_upload_that_cannot_be_stopped_is_reported_and_outlasts_the_outage(wandb_server, warned):
    with callbacks.CallbackList(callbacks.WandbCallback(close_timeout=2)) as hooks:
        wandb_server.status = 503
        for step, loss in CURVE:
            hooks.on_train_batch_end(step, {"loss": loss})
    assert ["waits for the server before it exits" in m for m in warned()] == [True]

    wandb_server.status = 200
    eventually(lambda: wandb.run is None)
    assert wandb_server.run.curve("train/loss") == CURVE


@pytest.mark.parametrize("order", [[1], [0, 1], [1, 0]])
def test_the_printed_commands_sync_a_fit_and_its_test_in_any_order(order, wandb_server):
    stream = io.StringIO()
    suite = [callbacks.WandbCallback(mode="offline"), callbacks.StdoutCallback(stream)]
    evaluate(fit(*suite), result={"loss": 7}, phase="test")
    commands = re.findall("wandb sync .*", stream.getvalue())
    for number in order:
        sync(commands[number])
    run = wandb_server.run
    assert (run.curve("train/loss"), run.curve("test/loss")) == (CURVE, [(3, 7)])
    assert [row["_step"] for row in run.history[:3]] == [0, 1, 2]
    assert run.history[-1]["_step"] >= 3


@pytest.mark.parametrize("mode", ["offline", "online"])
def test_a_kill_just_after_a_checkpoint_leaves_no_gap(mode, wandb_server):
    def suite():
        return [callbacks.WandbCallback(mode=mode), callbacks.StdoutCallback(stream)]

    source = f"""
        import os, torch, callbacks
        from tests.support.loops import eventually

        hooks = callbacks.CallbackList(destination := callbacks.WandbCallback(mode={mode!r}))
        for index in range(700):
            hooks.on_train_batch_end(index, {{"loss": index + 1}})
        torch.save(hooks.state_dict(), "state.pt")
        eventually(lambda: os.path.getsize(destination.run.settings.sync_file) >= 2**16)
        os.kill(os.getpid(), 9)
        """
    run_script(source, check=False)
    stream = io.StringIO()
    hooks = callbacks.CallbackList(suite())
    hooks.load_state_dict(torch.load("state.pt"))
    with hooks:
        hooks.on_train_batch_end(0, {"loss": 701})
    if mode == "offline":
        sync(stream.getvalue())
    curve = wandb_server.run.curve("train/loss")
    assert sorted(set(curve)) == [(n, n) for n in range(1, 702)]
    assert len(curve) - 701 in ((0,) if mode == "offline" else (0, 1))  # The summary's own row.


@pytest.mark.parametrize(("rows_kept", "is_killed"), [(2, True), (3, False)])
def test_a_row_that_only_the_servers_summary_got_is_sent_again(rows_kept, is_killed, wandb_server):
    with callbacks.CallbackList(callbacks.WandbCallback()) as hooks:
        for step, loss in CURVE:
            hooks.on_train_batch_end(step, {"loss": loss})
        state = hooks.state_dict()
    del wandb_server.run.history[rows_kept:]
    if is_killed:
        del wandb_server.run.summary["_sent_until"]
    hooks = callbacks.CallbackList(callbacks.WandbCallback())
    hooks.load_state_dict(state)
    with hooks:
        hooks.on_train_batch_end(0, {"loss": 4})
    assert wandb_server.run.curve("train/loss") == [*CURVE, (4, 4)]


def test_a_checkpoint_before_the_first_write_leads_to_no_repeat(monkeypatch):
    write, is_saved = WandbWriter.write, threading.Event()
    monkeypatch.setattr(WandbWriter, "write", lambda *given: is_saved.wait(60) and write(*given))
    hooks = callbacks.CallbackList(callbacks.WandbCallback(mode="offline"))
    for step, loss in CURVE:
        hooks.on_train_batch_end(step, {"loss": loss})
    state = hooks.state_dict()
    is_saved.set()
    hooks.on_failure(KeyError())
    hooks = callbacks.CallbackList(callbacks.WandbCallback(mode="offline"))
    hooks.load_state_dict(state)
    with hooks:
        hooks.on_train_batch_end(0, {"loss": 4})
    assert wandb_run().curves["train/loss"] == [*CURVE, (4, 4)]
