"""Stdout as a file or a pipe."""

import io
import pickle
import re
import subprocess
from pathlib import Path

import pytest

import callbacks
from callbacks.backends.stdout.pace import ReadableTrigger
from callbacks.testing import FakeClock
from tests.support.loops import evaluate, fit_with_logs, fit_with_losses, script
from tests.support.tensorboard_files import read_scalars


def test_a_file_gets_whole_lines_the_results_and_a_summary(capsys):
    suite = [callbacks.StdoutCallback(every=2), callbacks.TensorBoardCallback(name="one")]
    with callbacks.CallbackList(suite, total_steps=4) as hooks:
        for index, loss in enumerate([4.0, 2.0, 1.0, 1.0]):
            hooks.on_train_batch_end(index, {"loss": loss})
        evaluate(hooks, result={"accuracy": 0.5})
    out = capsys.readouterr().out
    assert re.fullmatch(
        r"step 2/4  epoch 0 \| train/loss=3 \[2, 4\]\n"
        r"step 4/4  epoch 0 \| train/loss=1( \| \S+ \S+)?\n"
        r"step 4/4  epoch 0 \| eval/accuracy=0.5\n"
        r"Run one finished at step 4 after \S+\n"
        r" +last +min +max\n"
        r"  train/loss +1 +1 +4\n"
        r"  eval/accuracy +0.5 +0.5 +0.5\n"
        r"TensorBoard: runs/one\n"
        r"  tensorboard --logdir runs --samples_per_plugin=scalars=100000\n",
        out,
    ), out


def test_the_default_pace_is_readable_but_every_evaluation_prints(capsys):
    with callbacks.CallbackList(callbacks.StdoutCallback()) as hooks:
        for step in range(1, 10_001):
            hooks.on_train_batch_end(step, {"loss": 900 if step == 777 else 1})
            if step % 200 == 0:
                evaluate(hooks, result={"loss": step})
    out = capsys.readouterr().out
    assert re.findall(r"eval/loss=(\d+)", out) == [str(n) for n in range(200, 10_001, 200)]
    assert out.count("train/loss=") < 30
    assert "[1, 900]" in out


def test_with_standard_a_boosting_fit_and_its_hundreds_of_settings_stay_readable(capsys):
    from tests.support.trees_and_rl import XGBoost

    config = {f"settings/group_{n // 10}/option_{n}": n / 7 for n in range(300)}
    _, record = XGBoost().train(callbacks.standard(mode="offline", config=config), 400)
    lines = capsys.readouterr().out.splitlines()
    settings = [line for line in lines if line.startswith("config | ")]
    assert 1 < len(settings) <= 25 and max(map(len, settings)) <= 100
    assert re.search(r"and \d{3} more$", settings[-1])
    assert 10 < sum("eval/valid/rmse=" in line for line in lines) < 50
    (summary,) = (line.split() for line in lines if line.startswith("  eval/valid/rmse "))
    assert float(summary[1]) == pytest.approx(record["valid"]["rmse"][-1], rel=1e-3)


@pytest.mark.parametrize("every", [None, 1])
def test_results_of_step_after_step_are_paced_by_default_and_hide_no_other(every, capsys):
    with FakeClock(), callbacks.CallbackList(callbacks.StdoutCallback(every=every)) as hooks:
        for step in range(1, 51):
            hooks.on_train_batch_end(step)
            evaluate(hooks, result={"loss": step})
        evaluate(hooks, result={"accuracy": 1}, phase="test")
    out = capsys.readouterr().out
    assert re.findall(r"eval/loss=(\d+)", out) == [str(n) for n in range(1, 51 if every else 12)]
    assert "test/accuracy=1" in out


def test_lines_grow_rarer_down_to_two_a_minute():
    trigger = ReadableTrigger(lambda: False)
    times = [now for now in range(1000) if trigger.fires(now, now)]
    assert times[:4] == [0, 2, 4, 6]
    assert times[-1] - times[-2] == 30


@pytest.mark.parametrize(
    ("encoding", "shown"),
    [("ascii", r"train/\u03bb\xe9"), ("cp1252", r"train/\u03bbé"), ("utf-8", "train/λé")],
)
def test_any_encoding_gets_its_lines(encoding, shown):
    with open("out.txt", "w", encoding=encoding) as stream:
        fit_with_logs([{"λé": 1}], callbacks.StdoutCallback(stream))
    assert f"{shown}=1" in Path("out.txt").read_text(encoding)


def test_a_users_text_cannot_break_a_line_or_move_the_cursor(capsys):
    text = "a\r\n\x1b[2J[red]\udc80"
    fit_with_logs([{text: 1}], callbacks.StdoutCallback(config={text: text}))
    out = capsys.readouterr().out
    assert out.count(r"a\r\n\x1b[2J[red]\udc80") == 4
    assert all(line.isprintable() for line in out.split("\n"))


def test_a_pickled_copy_appends_to_the_same_file():
    with open("out.txt", "w") as stream:
        copy = pickle.loads(pickle.dumps(callbacks.StdoutCallback(stream)))
    fit_with_losses([7], copy)
    assert "train/loss=7" in Path("out.txt").read_text()


def test_a_closed_stream_harms_no_other_destination(warned):
    stream = io.StringIO()
    stream.close()
    fit_with_losses([1], [callbacks.StdoutCallback(stream), callbacks.TensorBoardCallback()])
    assert read_scalars() == {"train/loss": [(1, 1)]}
    assert "closed file" in warned()[0]


def test_a_pipe_gets_each_line_while_the_fit_runs():
    command = script(
        """
        import callbacks

        with callbacks.CallbackList(callbacks.StdoutCallback()) as hooks:
            hooks.on_train_batch_end(0, {"loss": 7})
            input()
        """
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"step 1  epoch 0 | train/loss=7\n"
        assert b"finished" in process.communicate(b"\n")[0]
