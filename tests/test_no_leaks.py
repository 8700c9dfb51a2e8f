"""A real job with made-up secrets. Every byte that it writes or sends is searched for them."""

import json
import math
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import callbacks
from tests.support.loops import Memory, eventually, fit_with_logs, run_script
from tests.utils.test_secrets import made_up

PLACES = ("flag", "variable", "database", "token", "hook", "cookie", "list", "remote", "printed")
SECRETS = {place: made_up(place) for place in PLACES}
SECRETS["token"] = f"hf_{SECRETS['token']}"
JOB = """
    import contextlib, json, os, sys, callbacks

    given = json.loads(sys.stdin.read())
    config = {
        "headers": {"Cookie": f"id={given['cookie']}"},
        "worker": ["--token", given["list"]],
        "command": " ".join(sys.argv),
        "pad_token": "PAD",
    }
    suite = callbacks.standard("p", config=config, notify=given["url"])
    everything = " ".join([sys.argv[2], os.environ["HUB_TOKEN"], given["cookie"], given["list"]])
    with contextlib.suppress(OSError), callbacks.CallbackList(suite) as hooks:
        next(one for one in suite if isinstance(one, callbacks.WandbCallback)).run
        print("own line:", everything, "password:", given["printed"])
        notes = {"text": callbacks.Text(everything), "table": callbacks.Table({"a": [everything]})}
        hooks.on_train_batch_end(0, {"loss": 1.0, **notes})
        places = f"postgres://me:{given['database']}@db {given['token']} {given['url']}"
        raise OSError(f"\\x1b[2Jno answer: {places} {everything}")
    """


@pytest.fixture
def chat():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_no_byte_that_a_failing_job_writes_or_sends_holds_a_secret(
    wandb_server, chat, monkeypatch, tmp_path
):
    for name in ("WANDB_CONSOLE", "WANDB_X_DISABLE_MACHINE_INFO"):  # As users have them.
        monkeypatch.delenv(name)
    monkeypatch.setenv("HUB_TOKEN", SECRETS["variable"])
    monkeypatch.setenv("WANDB_API_KEY", key := made_up("key", 40, "0123456789abcdef"))
    remote = f"http://{SECRETS['remote']}:x-oauth-basic@127.0.0.1/team/repo.git"
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in ("init", f"remote add origin {remote}", "commit --allow-empty -m Start"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    given = SECRETS | {"url": f"http://127.0.0.1:{chat.server_port}/in/{SECRETS['hook']}"}

    done = run_script(JOB, "--api-key", SECRETS["flag"], "--lr=0.25", input=json.dumps(given))

    paths = [*tmp_path.rglob("*"), *Path.home().rglob("*")]
    found = {str(p): p.read_bytes() for p in paths if p.is_file() and ".git" not in p.parts}
    ours = [line for line in done.stdout.splitlines() if not line.startswith("own line:")]
    found |= {"terminal": "\n".join([*ours, done.stderr]).encode(), "chat": b"".join(chat.bodies)}
    found["W&B"] = uploaded = b"".join(wandb_server.bodies)
    found["tables"] = repr(
        [vars(item.value) for item in callbacks.read_run("runs").items()]
    ).encode()
    secrets = {place: secret[-16:].encode() for place, secret in (SECRETS | {"key": key}).items()}
    assert [(p, where) for p, s in secrets.items() for where in found if s in found[where]] == []

    (report,) = Path("runs").glob("*/artifacts/failure.txt")
    for text in (found["terminal"], found["chat"], report.read_bytes(), uploaded):
        assert b"x1b[2Jno answer: postgres://***@" in text and b"\x1b[2J" not in text
    (metadata,) = Path("wandb").glob("run-*/files/wandb-metadata.json")
    assert json.loads(metadata.read_text())["args"] == ["--api-key", "***", "--lr=0.25"]
    assert b"own line: *** *** *** *** password: ***" in uploaded and b"team/repo.git" in uploaded
    assert wandb_server.run.config["pad_token"] == "PAD"


def test_a_secret_that_is_found_while_text_waits_for_a_backend_is_hidden():
    secret, is_found = SECRETS["flag"], threading.Event()
    slow, quick = Memory(before_write=lambda row: is_found.wait(60)), Memory()
    with callbacks.CallbackList([slow, quick]) as hooks:
        callbacks.log_config({"note": secret})
        texts = {"first": callbacks.Text("a"), "second": callbacks.Text(f"it is {secret}")}
        hooks.on_train_batch_end(0, texts)
        eventually(lambda: len(quick.items) == 2)
        callbacks.log_config({"api_key": secret})
        is_found.set()
    assert slow.config == {"note": "***", "api_key": "***"}
    assert [item.value.text for item in slow.items] == ["a", "it is ***"]


def test_the_text_of_a_summary_writer_is_cleared():
    with callbacks.SummaryWriter("events") as writer:
        writer.add_text("arguments", f"Namespace(lr=0.1, api_key='{SECRETS['flag']}')")
    (path,) = Path("events").glob("*tfevents*")
    assert b"Namespace(lr=0.1, api_key='***')" in path.read_bytes()


def test_escape_codes_in_a_key_stay_text_in_each_notice(warned, capsys):
    told, memory = [], Memory()
    suite = [callbacks.Alerts(notify=told.append), callbacks.FailureReport(), memory]
    fit_with_logs([{"a\x1b]0;title\x07\x9b2J\r": math.nan}], [*suite, callbacks.StdoutCallback()])
    texts = [*warned(), *told, *(item.value.text for item in memory.items), capsys.readouterr().out]
    assert len(texts) >= 5 and all(r"a\x1b]0;title\x07\x9b2J\r" in text for text in texts)
    assert not set("".join(texts)) & set("\x1b\x07\x9b\r")
