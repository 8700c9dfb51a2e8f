"""What a service's bad moment causes is retried, and a bad value holds up no other."""

import email.utils
import json
import random
import re
import shutil
import tempfile
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
from botocore.exceptions import ClientError

import callbacks
from callbacks._utils.retrying import AnswerError, asked_wait
from callbacks.backends.tensorboard.writer import TensorBoardWriter
from callbacks.metrics.export import doubts, retries
from callbacks.runs.tables import rescue
from tests.support.datatables import table_curves
from tests.support.loops import Memory, eventually, fit_with_logs, fit_with_losses
from tests.support.tensorboard_files import read_scalars

RAMP = [(step, step) for step in range(1, 11)]
PAGE = b"<html>Bad Gateway \xff</html>"
# What a client's code may do with a gateway's error page.
READINGS = {
    "JSONDecodeError": lambda: json.loads("<html>"),
    "UnicodeDecodeError": PAGE.decode,
    "KeyError": lambda: {"error": "busy"}["id"],
    "TypeError": lambda: json.loads("null")["id"],
    "AttributeError": lambda: re.match(b"id", PAGE).group(),
    "ValueError": lambda: int(PAGE),
}


def saved_in(message):
    return Path(re.search(r"callbacks show (\S+)", message)[1])


def failing(times, fault):
    left = iter(range(times))
    return lambda *_: next(left, None) is None or fault()


def blocks_to(write):
    writer = type("Blocks", (callbacks.Writer,), {"write": lambda _, rows: write(rows)})
    backend = type("Mine", (callbacks.Backend,), {"writer": lambda _, context: writer(context)})
    return callbacks.Destination(backend())


@pytest.fixture
def hurried(monkeypatch):
    """Later values go ahead at once."""
    monkeypatch.setattr(doubts, "_SECONDS_IN_ORDER", 0)
    monkeypatch.setattr(doubts, "_FIRST_PAUSE", 0.001)


@pytest.fixture
def service():
    """It answers with `service.status_of(row)`, and asks for a second's wait with a 429."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            row = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.times.append(time.monotonic())
            self.send_response(status := server.status_of(row))
            server.taken += [row] * (status == 200)
            if status == 429:
                self.send_header("Retry-After", "1")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.times, server.taken = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def by_requests(url, value):
    requests.post(url, json=value, timeout=60).raise_for_status()


def by_urllib(url, value):
    urllib.request.urlopen(url, json.dumps(value).encode(), 60).close()


def wrapped(url, value):
    try:
        by_requests(url, value)
    except OSError as error:
        raise ValueError("the tracker said no") from error


@pytest.mark.parametrize("name", READINGS)
def test_a_row_that_fails_once_is_retried_in_its_place(name, warned):
    fit_with_losses(range(1, 11), memory := Memory(failing(1, READINGS[name])))
    assert memory.curves["train/loss"] == RAMP
    assert [name in message and "is retried" in message for message in warned()] == [True]


@pytest.mark.parametrize("method", ["open", "write_config", "write_item", "flush", "close"])
def test_each_other_call_is_retried_too(method, warned):
    def call(self, *arguments):
        fault()
        calls.append(getattr(Memory, method)(self, *arguments))

    fault, calls = failing(1, READINGS["JSONDecodeError"]), []
    memory = type("Flaky", (Memory,), {method: call})(config={"lr": 1})
    fit_with_logs([{"loss": 1, "note": callbacks.Text("a")}], memory)
    assert (memory.curves, memory.config) == ({"train/loss": RAMP[:1]}, {"lr": 1})
    assert calls and len(memory.items) == len(warned()) == 1


@pytest.mark.parametrize("in_blocks", [False, True])
def test_a_long_outage_costs_no_row_whatever_its_errors(in_blocks, hurried, warned):
    def write(steps):
        if is_down:
            tried.update(steps)
            READINGS["KeyError"]()
        taken.extend(steps)

    is_down, tried, taken = True, set(), []
    by_rows = Memory(lambda row: write([row.step]))
    backend = blocks_to(lambda rows: write(rows.steps.tolist())) if in_blocks else by_rows
    with callbacks.CallbackList(backend) as hooks:
        for step, loss in RAMP:
            hooks.on_train_batch_end(step, {"loss": loss})
            state = hooks.state_dict()
            eventually(lambda step=step: step in tried)
        is_down = False
    assert sorted(taken) == list(range(1, 11)) and len(warned()) == 1
    (carried,) = re.findall(r"'undelivered': .*?'step': (\[.*?\])", repr(state))
    assert set(json.loads(carried)) == set(taken)


@pytest.mark.parametrize("seed", range(5))
def test_among_outages_just_the_bad_rows_are_given_up_and_they_are_saved(seed, hurried, warned):
    def write(row):
        if next(calls) in outage or row.step in bad:
            rng.choice(list(READINGS.values()))()

    rng, calls = random.Random(seed), iter(range(10**9))
    bad = {*rng.sample(range(1, 190), 20), *range(first := rng.randrange(1, 150), first + 30)}
    outage = range(first := rng.randrange(300), first + rng.choice([3, 30, 1000]))
    fit_with_losses(range(1, 201), memory := Memory(write))
    assert sorted(row.step for row in memory.rows) == sorted({*range(1, 201)} - bad)
    saved = table_curves(saved_in(warned()[-1]))["train/loss"]
    assert sorted(saved) == [(step, step) for step in sorted(bad)]


def test_a_backend_that_takes_no_row_is_not_waited_for_to_the_end(hurried, warned, monkeypatch):
    monkeypatch.setattr(retries, "_SECONDS_FOR_A_STRAGGLER", 0.1)
    fit_with_losses(range(1, 11), Memory(lambda row: row.values["typo"], close_timeout=10_000))
    first, last = warned()
    assert re.search(r"step 1, at .*test_bad_moments.py:\d+ \(KeyError", first)
    assert table_curves(saved_in(last)) == {"train/loss": RAMP}


def test_tensorboard_gets_no_row_after_later_ones(hurried, warned, monkeypatch):
    def write_unless_early(writer, rows, write=TensorBoardWriter.write):
        tried.update(rows.steps.tolist())
        write(writer, rows) if 2 in tried else READINGS["KeyError"]()

    tried = set()
    monkeypatch.setattr(TensorBoardWriter, "write", write_unless_early)
    with callbacks.CallbackList(callbacks.TensorBoardCallback()) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        hooks.state_dict()
        eventually(lambda: tried)
        hooks.on_train_batch_end(1, {"loss": 2})
    assert read_scalars() == {"train/loss": [(2, 2)]}
    assert table_curves(re.search(r"replay (\S+)", warned()[-1])[1]) == {"train/loss": [(1, 1)]}


def test_a_row_that_a_server_answers_with_400_holds_up_no_other(service, hurried, warned):
    service.status_of = lambda step: 400 if step == 3 else 200
    fit_with_losses(range(1, 11), Memory(lambda row: by_requests(service.url, row.step)))
    assert service.taken == [1, 2, *range(4, 11)]
    assert table_curves(saved_in(warned()[-1])) == {"train/loss": [(3, 3)]}


@pytest.mark.parametrize("post", [by_requests, by_urllib, wrapped])
def test_after_a_429_nothing_is_sent_for_the_time_that_it_asks(post, service, warned):
    service.status_of = lambda _: 200 if service.times[1:] else 429
    memory = Memory(lambda sent: post(service.url, sent.step))
    fit_with_logs([{"loss": 1, "note": callbacks.Text("a")}, {"loss": 2}], memory)
    assert service.times[1] - service.times[0] >= 1
    assert (memory.curves["train/loss"], len(memory.items), len(warned())) == (RAMP[:2], 1, 1)


def test_the_forms_of_a_wait():
    def wait(advice, status=429):
        return asked_wait(AnswerError("", status, advice))

    assert 3000 < wait(email.utils.formatdate(time.time() + 3300, usegmt=True)) <= 3300
    assert [wait(one) for one in ("7", None, "soon", "-5", "nan", "inf")] == [7, 1, 1, 0, 0, 3600]
    assert (wait("7", 503), wait(None, 503)) == (7, 0)
    about = {"HTTPStatusCode": 503, "HTTPHeaders": {"retry-after": "2"}}
    assert asked_wait(ClientError({"ResponseMetadata": about}, "PutObject")) == 2


def fit_beside_a_backend_that_is_down(*others):
    down = Memory(lambda row: Path("missing").read_text(), close_timeout=0.3)
    fit_with_losses(range(1, 11), [down, *others])


@pytest.mark.parametrize("kind", [callbacks.DatatableCallback, callbacks.TensorBoardCallback])
def test_undelivered_rows_are_beside_the_logs_and_are_no_run(kind, warned):
    fit_beside_a_backend_that_is_down(kind("logs", "job"))
    shutil.rmtree(tempfile.gettempdir())
    folder = saved_in(warned()[-1])
    assert folder.is_relative_to(Path("logs/job").absolute())
    assert table_curves(folder) == {"train/loss": RAMP}
    for place in ("logs", "logs/*", "logs/**", "logs/job"):
        assert [run.path.name for run in callbacks.read_runs(place)] == ["job"]
    assert callbacks.read_run("logs").path.name == "job"


def test_with_no_folder_of_logs_they_are_in_the_default_one(warned):
    fit_beside_a_backend_that_is_down()
    assert saved_in(warned()[-1]).is_relative_to(Path("runs").absolute())


@pytest.mark.parametrize("fault", ["full", "hung"])
def test_they_go_elsewhere_only_if_that_disk_takes_nothing(fault, warned, monkeypatch):
    def write_record(path, run, write=rescue.write_record):
        if path.is_relative_to(Path.cwd()):
            release.wait(60 * (fault == "hung"))
            raise OSError(28, "No space left on device")
        write(path, run)

    def wait(saving, seconds, wait=rescue.futures.wait):
        return wait(saving, next(limits, 60))

    release, limits = threading.Event(), iter([0.01, 0.01] * (fault == "hung"))
    monkeypatch.setattr(rescue, "write_record", write_record)
    monkeypatch.setattr(rescue, "futures", type("Futures", (), {"wait": wait}))
    fit_beside_a_backend_that_is_down(callbacks.DatatableCallback("logs"))
    release.set()
    folder = saved_in(warned()[-1])
    assert folder.is_relative_to(tempfile.gettempdir())
    assert table_curves(folder) == {"train/loss": RAMP}
    eventually(lambda: not list(Path().rglob(f"{rescue.FOLDER}/*")))


@pytest.mark.parametrize("kind", [RuntimeError, OSError, Exception])
def test_a_row_that_always_fails_holds_up_no_other_whatever_its_error(kind, hurried, warned):
    def write(row):
        if row.step in (3, 4):
            raise kind("not this one")

    fit_with_losses(range(1, 11), memory := Memory(write, close_timeout=20))
    assert memory.curves["train/loss"] == [*RAMP[:2], *RAMP[4:]]
    assert table_curves(saved_in(warned()[-1]))["train/loss"] == RAMP[2:4]


def test_an_outage_that_raises_runtime_errors_costs_no_row(hurried, warned):
    def fault():
        raise RuntimeError("down")

    fit_with_losses(range(1, 41), memory := Memory(failing(43, fault)))
    assert sorted(memory.curves["train/loss"]) == [(step, step) for step in range(1, 41)]
    assert len(warned()) == 1
