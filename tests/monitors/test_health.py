"""`Alerts`, `FailureReport`, `SystemMonitor` and `RunInfo`."""

import io
import json
import math
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import callbacks
from callbacks._utils.ranks import node_led_by
from callbacks._utils.secrets import arguments_without_secrets
from callbacks.testing import FakeClock
from tests.support.loops import Memory, evaluate, eventually, fit_with_losses, run_script
from tests.support.tensorboard_files import read_tensors
from tests.support.wandb_files import records, wandb_run


def alerts(memory):
    return [(item.key, item.step, item.value.text) for item in memory.items]


def test_an_alert_reaches_every_destination_whatever_its_window_and_filter(warned):
    stream, options = io.StringIO(), {"every": 1000, "include": "nothing"}
    suite = [
        callbacks.WandbCallback(mode="offline", **options),
        callbacks.TensorBoardCallback(**options),
        callbacks.DatatableCallback(**options),
        callbacks.StdoutCallback(stream, **options),
    ]
    fit_with_losses([1, 1, math.inf, math.nan, math.nan], [*suite, callbacks.Alerts()])
    text = "train/loss is inf at step 3."
    assert warned() == [f"Alert: {text}"]
    sent = [r.alert for r in records(wandb_run().paths[0]) if r.HasField("alert")]
    assert [(alert.title, alert.text) for alert in sent] == [("alerts/non_finite", text)]
    assert [step for step, _ in read_tensors("alerts/non_finite")] == [3]
    assert [item.value.text for item in callbacks.read_run("runs").items()] == [text]
    assert text in stream.getvalue()


def test_a_spike_stands_out_of_noise_and_a_falling_curve(warned):
    generator, memory = random.Random(0), Memory()
    losses = [5 / (1 + step / 50) + generator.gauss(0, 0.1) for step in range(3000)]
    losses[2000] = 9
    fit_with_losses(losses, [memory, callbacks.Alerts(cooldown="1ms")])
    ((key, step, text),) = alerts(memory)
    assert (key, step, len(warned())) == ("alerts/spike", 2001, 1)
    assert text.startswith("train/loss spiked to 9 at step 2001, from about 0.1")


def test_a_plateau_counts_steps_from_the_best_value(warned):
    memory = Memory()
    monitor = callbacks.Alerts(
        plateau="val_acc", plateau_steps=3, plateau_best="max", plateau_min_delta=0.05
    )
    with callbacks.CallbackList([memory, monitor]) as hooks:
        for accuracy in (0.1, 0.5, 0.4, 0.52, 0.5, 0.9):
            hooks.on_train_batch_end(0)
            evaluate(hooks, result={"acc": accuracy})
    text = "eval/acc has not improved on 0.5 from step 2 to 5."
    assert (alerts(memory), len(warned())) == ([("alerts/plateau", 5, text)], 1)


def test_a_plateau_key_that_never_comes_is_reported(warned):
    fit_with_losses([1], [Memory(), callbacks.Alerts(plateau="eval/los")])
    assert ["plateau='eval/los'" in message for message in warned()] == [True]


def test_alerts_of_one_rule_keep_their_distance(warned):
    memory = Memory()
    with FakeClock() as clock, callbacks.CallbackList([memory, callbacks.Alerts()]) as hooks:
        for seconds in (0, 599, 1):
            clock.advance(seconds)
            hooks.on_train_batch_end(0, {"loss": math.nan})
            hooks.state_dict()  # Waits until the step has been seen.
    assert ([step for _, step, _ in alerts(memory)], len(warned())) == ([1, 3], 2)


def test_a_stall_shows_where_the_training_thread_is(warned):
    memory = Memory()

    def waits_for_a_batch():
        eventually(lambda: clock.advance(10) or memory.items)

    suite = [memory, callbacks.Alerts(stall="1m")]
    with FakeClock() as clock, callbacks.CallbackList(suite) as hooks:
        hooks.on_train_batch_end(0)
        waits_for_a_batch()
    ((key, step, text),) = alerts(memory)
    assert (key, step, len(warned())) == ("alerts/stall", 1, 1)
    assert "MainThread" in text
    assert "in waits_for_a_batch" in text


def test_an_alert_stops_training_also_with_every_destination_disabled(warned):
    suite = [callbacks.Alerts(stop_on="non_finite"), Memory(mode="disabled")]
    with callbacks.CallbackList(suite) as hooks:
        hooks.on_train_batch_end(0, {"loss": torch.tensor(math.nan)})
        eventually(lambda: hooks.loop.stop_requested)
    assert warned() == ["Alert: train/loss is nan at step 1. Training stops."]


def test_the_report_has_the_traceback_the_first_bad_key_and_the_last_values(warned):
    suite = [callbacks.FailureReport(steps=2), callbacks.TensorBoardCallback(name="one")]
    with pytest.raises(MemoryError), callbacks.CallbackList(suite) as hooks:
        for step in range(1, 10):
            logs = {"loss": math.nan if step > 5 else step, "odd": math.inf if step == 4 else 0}
            hooks.on_train_batch_end(step, logs)
        raise MemoryError("no room")
    report = Path("runs/one/artifacts/failure.txt").read_text()
    for part in (
        "failed after step 9",
        "MemoryError: no room",
        "train/odd is inf at step 4",
        "GiB",
    ):
        assert part in report
    assert [line[:6] for line in report.splitlines() if line.startswith("step")] == [
        *["step 3", "step 4", "step 8", "step 9"]
    ]
    assert all("runs/one/artifacts/failure.txt" in message for message in warned())


def test_with_no_run_folder_the_report_goes_to_its_own_and_ctrl_c_gets_none(warned):
    suite = [callbacks.FailureReport(dir="reports"), Memory()]
    for error in (KeyboardInterrupt, ZeroDivisionError):
        with pytest.raises(error), callbacks.CallbackList(suite):
            raise error
    (path,) = Path("reports").iterdir()
    assert ("ZeroDivisionError" in path.read_text(), len(warned())) == (True, 1)


def test_the_system_is_sampled_once_a_step_at_most(monkeypatch):
    import pynvml

    # No test machine need have a GPU.
    fakes = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": str,
        "nvmlDeviceGetUtilizationRates": lambda gpu: pynvml.c_nvmlUtilization_t(gpu=80),
        "nvmlDeviceGetMemoryInfo": lambda gpu: pynvml.c_nvmlMemory_t(used=2**31),
        "nvmlDeviceGetPowerUsage": lambda gpu: 250_000,
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(pynvml, name, fake)
    memory = Memory()
    with callbacks.CallbackList([memory, callbacks.SystemMonitor("10ms")]) as hooks:
        eventually(lambda: memory.rows)
        hooks.on_train_batch_end(0)
    values = memory.rows[0].values
    assert [row.step for row in memory.rows] == [0, 1]
    assert [values[f"system/gpu0/{n}"] for n in ("percent", "memory_gib", "watts")] == [80, 2, 250]
    assert 0.05 < values["system/process_memory_gib"] < 20
    assert 0 < values["system/memory_percent"] < 100


@pytest.mark.parametrize(
    ("variables", "node"),
    [
        ({"LOCAL_RANK": 0, "GROUP_RANK": 1}, "node1"),
        ({"LOCAL_RANK": 1, "SLURM_PROCID": 8, "SLURM_LOCALID": 0}, None),
        ({"SLURM_PROCID": 8, "SLURM_LOCALID": 0, "SLURM_NODEID": 2}, "node2"),
        ({"SLURM_PROCID": 0, "SLURM_LOCALID": 0}, None),  # One task has spawned the ranks.
        ({"OMPI_COMM_WORLD_LOCAL_RANK": 0}, "node_of_rank8"),
        ({}, None),
    ],
)
def test_only_the_first_rank_of_a_node_samples_it(monkeypatch, variables, node):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert node_led_by(8) == node


def test_run_info_records_the_checkout_and_no_secret(monkeypatch):
    monkeypatch.setenv("MY_VARIABLE", "hunter1")
    source = """
        import callbacks
        from tests.support.regression import HandWritten, batches, new_net

        suite = [callbacks.RunInfo(), callbacks.DatatableCallback()]
        HandWritten().fit(new_net(), suite, batches([4]))
        """
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    Path("script.py").touch()
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    run_script(source, "--lr=0.1", "--api-key", "hunter2")

    run = callbacks.read_run("runs")
    facts = json.loads((run.path / "artifacts/run_info.json").read_text())
    tables = {item.key: item.value.rows for item in run.items()}
    assert facts["command"] == "script.py --lr=0.1 --api-key '***'"
    assert (
        facts["git/commit"] == subprocess.check_output([*git, "rev-parse", "@"], text=True).strip()
    )
    assert (facts["git/clean"], facts["versions/python"]) == (False, sys.version.split()[0])
    assert tables["run_info/batch"] == [["0", "(4, 3)", "float32", 12]]
    assert [(row[0], row[3]) for row in tables["run_info/parameters"]] == [
        *[("weight", 3), ("bias", 1), ("total", 4)]
    ]
    assert "hunter" not in str(tables)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--token=SECRET"],
        ["--hf_token", "SECRET"],
        ["db.password=SECRET"],
        ["--uri", "postgres://me:SECRET@db/x"],
        ["--url=https://store/x?sig=SECRET"],
        ["--options", '{"apiKey": "SECRET"}'],
        ["hf_SECRETSECRETSECRET"],
    ],
)
def test_secrets_are_hidden_and_other_arguments_are_not(arguments):
    plain = ["--max_tokens", "5", "--tokenizer=gpt2", "--author", "me"]
    shown = arguments_without_secrets([*arguments, *plain])
    assert ("SECRET" not in str(shown), shown[-5:]) == (True, plain)
