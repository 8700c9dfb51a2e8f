"""`Alerts(notify=...)`, against a server on loopback."""

import copy
import json
import math
import pickle
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import callbacks
from callbacks.monitors import notifier
from tests.support.loops import Memory, fit_with_logs, fit_with_losses, run_script

SECRET = "T0/B0/s3cr3tpath"
HOSTILE = "<!channel> @everyone ```<@U1>/x"


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            text = payload.get("content" if "/api/webhooks/" in self.path else "text")
            is_sound = self.headers["Content-Type"] == "application/json" and text
            is_sound = is_sound and len(payload.get("content", "")) <= 2000
            server.posts.append(payload)
            server.times.append(time.monotonic())
            status, advice = server.answers.pop(0) if server.answers else (server.status, None)
            self.send_response(status if is_sound else 400)
            if advice is not None:
                self.send_header("Retry-After", advice)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.times, server.answers, server.status = [], [], [], 200
        server.slack = f"http://127.0.0.1:{server.server_port}/services/{SECRET}"
        server.discord = server.slack.replace("services", "api/webhooks")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def fail(*suite, error=KeyError("x")):  # noqa: B008
    with pytest.raises(type(error)), callbacks.CallbackList(suite) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        raise error


def test_a_function_hears_of_an_alert_a_failure_and_if_asked_the_end(warned):
    told, threads = [], set()

    def notify(message):
        told.append(message), threads.add(threading.current_thread())

    fit_with_losses(
        [1, math.nan], [callbacks.Alerts(notify=notify), callbacks.DatatableCallback(name="a")]
    )
    fail(callbacks.Alerts(notify=notify))
    fail(callbacks.Alerts(notify=notify), error=KeyboardInterrupt())
    fit_with_losses(
        [1], [callbacks.Alerts(notify=notify, notify_at_end=True), Memory(mode="disabled")]
    )
    assert told == [
        "Run a: train/loss is nan at step 2.",
        "The fit failed after step 1: KeyError: 'x'",
        "The fit finished at step 1.",
    ]
    assert (threading.current_thread() in threads, len(warned())) == (False, 1)


@pytest.mark.parametrize(
    ("own", "ending"), [(None, "."), ({"stop_on": "non_finite"}, ". Training stops.")]
)
def test_the_standard_suite_tells_of_an_alert_once(own, ending, warned):
    told = []
    suite = callbacks.standard(notify=None if own else told.append)
    suite = [one for one in suite if isinstance(one, callbacks.Alerts)]
    suite += [callbacks.Alerts(notify=told.append, **own)] if own else []
    fit_with_losses([1, math.nan], suite)
    assert (told, len(warned())) == ([f"The fit: train/loss is nan at step 2{ending}"], 1)


def test_the_standard_suite_keeps_the_rules_that_your_own_alerts_lacks(warned):
    suite = [one for one in callbacks.standard() if isinstance(one, callbacks.Alerts)]
    own = callbacks.Alerts(non_finite=False, spike="train/other")
    logs = [{"loss": loss, "other": 1} for loss in [1] * 30 + [100, math.nan]]
    fit_with_logs(logs, [*suite, own])
    assert sorted(message.split()[2] for message in warned()) == ["is", "spiked"]


def test_users_text_mentions_nobody_in_slack_or_discord(server, warned):
    fit_with_logs([{HOSTILE: math.inf}], callbacks.Alerts(notify=server.slack))
    fail(callbacks.Alerts(notify=server.discord), error=ValueError(HOSTILE + "x" * 5000))
    slack, discord = server.posts
    assert slack["text"].startswith("The fit: &lt;!channel&gt; @\u200beveryone")
    assert (discord["allowed_mentions"], discord["content"].count("```")) == ({"parse": []}, 2)
    assert "@everyone" not in discord["content"] and len(warned()) == 1


def test_a_pre_emption_is_told_and_the_url_is_written_nowhere(server):
    source = """
        import os, signal, sys, callbacks

        def fit(alerts):
            suite = [callbacks.DatatableCallback(config={"target": sys.argv[2]}), alerts]
            suite += [callbacks.FailureReport(), callbacks.RunInfo()]
            with callbacks.CallbackList(suite) as hooks:
                hooks.on_train_batch_end(0, {"loss": 1})
                os.kill(os.getpid(), signal.SIGTERM) if sys.argv[1] == "term" else 1 / 0

        fit(callbacks.Alerts(notify=sys.argv[2]))
        """.replace("else 1 / 0", f"else int({server.slack!r})")
    for way in ("term", "raise"):
        run_script(source, way, server.slack, check=False)
    preempted, failed = (post["text"] for post in server.posts)
    assert preempted.endswith("was pre-empted at step 1.") and failed.endswith("'***'")
    (report,) = Path("runs").glob("*/artifacts/failure.txt")
    assert "int('***')" in report.read_text()
    files = [path for path in Path("runs").rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in path.read_bytes() for path in files)


def test_a_pickle_lacks_the_url_and_a_copy_has_it(server, warned):
    pickled = pickle.dumps(alerts := callbacks.Alerts(notify=server.slack))
    assert SECRET.encode() not in pickled and SECRET not in repr(vars(alerts))
    fail(pickle.loads(pickled)), fail(copy.deepcopy(alerts))
    assert (["does not keep its URL" in message for message in warned()], len(server.posts)) == (
        [True],
        1,
    )


@pytest.mark.parametrize(
    ("variable", "destination", "own", "posts", "warnings"),
    [
        ("offline", None, "online", 0, 0),
        ("disabled", None, None, 0, 0),
        ("", "disabled", None, 0, 0),
        ("", "offline", None, 0, 1),
        ("", "offline", "offline", 0, 0),
        ("", "offline", "online", 1, 0),
    ],
)
def test_offline_and_disabled_send_nothing(
    variable, destination, own, posts, warnings, server, monkeypatch, warned
):
    monkeypatch.setenv("CALLBACKS_MODE", variable)
    fail(callbacks.Alerts(notify=server.slack, mode=own, stop_on="spike"), Memory(mode=destination))
    assert (len(server.posts), len(warned())) == (posts, warnings)


def test_a_webhook_that_refuses_or_never_answers_is_a_warning(server, monkeypatch, warned):
    server.status = 404
    fail(callbacks.Alerts(notify=server.slack))
    monkeypatch.setattr(notifier, "TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ConnectionError) as error:
        notifier.Webhook(f"http://127.0.0.1:{silent.getsockname()[1]}/{SECRET}")("text")
    (refused,) = warned()
    assert len(server.posts) == 1
    assert "HTTP 404" in refused and "Timeout" in str(error.value)
    assert SECRET not in f"{refused}{error.value}"


@pytest.mark.parametrize(("answer", "wait"), [((429, "1"), 1), ((502, None), 0)])
def test_a_message_is_sent_after_the_wait_that_a_busy_webhook_asks_for(server, answer, wait):
    server.answers.append(answer)
    fail(callbacks.Alerts(notify=server.slack))
    (first, second), (turned_away, taken) = server.times, server.posts
    assert second - first >= wait and taken == turned_away


def test_a_wait_that_outlasts_the_end_is_not_cut_short_and_the_message_is_named(server, warned):
    server.answers.append((429, "600"))
    fail(callbacks.Alerts(notify=server.slack))
    (message,) = warned()
    assert "HTTP 429. Its service is busy" in message and "The fit failed" in message
    assert len(server.posts) == 1


def test_a_function_that_fails_for_a_moment_gets_each_message_in_order(warned):
    def notify(message):
        told.append(json.loads(next(answers, "true")) and message)

    told, answers = [], iter(["<html>Bad Gateway</html>"])
    fit_with_losses([math.nan], callbacks.Alerts(notify=notify, notify_at_end=True))
    assert told == ["The fit: train/loss is nan at step 1.", "The fit finished at step 1."]
    assert len(warned()) == 1


def test_a_wrong_url_is_refused_and_not_repeated():
    with pytest.raises(ValueError, match="https://") as error:
        callbacks.Alerts(notify=f"hooks.example/{SECRET}")
    assert SECRET not in str(error.value)
