import threading
from pathlib import Path

import pytest
import torch

import callbacks
from callbacks import StatInitArgs, WriterInitArgs, build_writer, global_stats
from tests.support.datatables import table_curves
from tests.support.loops import Memory, run_script
from tests.support.mlflow_store import mlflow_curves
from tests.support.tensorboard_files import read_scalars, run_folders
from tests.support.wandb_files import wandb_run

PROGRAM = """
from callbacks import StatInitArgs
from callbacks import WriterInitArgs
from callbacks import build_writer
from callbacks import global_stats

args = WriterInitArgs(tb_log_dir="./logs")
writers = [build_writer(name, args) for name in ("tensorboard", "stdout", "aml")]
global_stats.rebuild(StatInitArgs(), writers)
for i in range(10):
    global_stats.update("loss", 2.0 * i, frequent=True)
    global_stats.log_stats(step=i)
"""


def test_pymarlins_program_works_and_a_second_run_clears_nothing():
    runs = [run_script(PROGRAM) for _ in range(2)]
    assert [read_scalars(folder) for folder in run_folders("logs")] == [
        {"loss": [(n, 2 * n) for n in range(10)]}
    ] * 2
    for done in runs:
        assert all(f"step {n} | loss={2 * n}" in done.stdout for n in range(10))
        assert done.stderr.count("not an Azure ML job") == 1


def test_frequent_stats_go_out_at_their_interval_and_the_others_when_told():
    memory, value = Memory(), torch.zeros(())
    global_stats.rebuild(StatInitArgs(log_steps=2), [memory])
    global_stats.log_args({"lr": 1})
    for step in range(1, 6):
        global_stats.update("val_loss", value.add_(1), frequent=True)
        global_stats.update_multi("seen", {"tokens": 10}, reduce="sum")
        global_stats.update("note", callbacks.Text(f"at {step}"))
        global_stats.log_stats(step)
        if step == 3:
            global_stats.log_long_stats(step)
    global_stats.finish()
    assert memory.curves == {
        "val_loss": [(2, 1.5), (4, 3.5), (5, 5)],
        "seen/tokens": [(3, 30), (5, 20)],
    }
    assert [(item.step, item.value.text) for item in memory.items] == [(3, "at 3"), (5, "at 5")]
    assert memory.config == {"lr": 1}


def test_it_does_nothing_before_rebuild_and_each_rebuild_is_a_new_run():
    memory = Memory()
    global_stats.update("early", 1, frequent=True)
    global_stats.log_stats(0)
    for step in (5, 1):
        global_stats.rebuild(StatInitArgs(10), memory)
        global_stats.update("x", step, frequent=True)
        global_stats.log_stats(step, force=True)
    global_stats.finish()
    assert memory.curves == {"x": [(5, 5), (1, 1)]}
    assert len({run.id for run in memory.runs}) == 2


def test_no_update_is_lost_across_threads():
    def count():
        for step in range(500):
            global_stats.update("count", 1, frequent=True, reduce="sum")
            global_stats.log_stats(step)

    memory, threads = Memory(), [threading.Thread(target=count) for _ in range(4)]
    global_stats.rebuild(StatInitArgs(), [memory])
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    global_stats.finish()
    assert sum(value for _, value in memory.curves["count"]) == 2000


def test_an_exit_writes_what_is_still_held():
    run_script(PROGRAM + "global_stats.update('late', 7)")
    assert read_scalars(run_folders("logs")[0])["late"] == [(9, 7)]


def test_build_writer_knows_every_backend():
    args = WriterInitArgs("runs", name="one", project="digits", mode="offline")
    names = ["tensorboard", "datatable", "wandb", "mlflow"]
    global_stats.rebuild(StatInitArgs(), [build_writer(name, args) for name in names])
    global_stats.update("a/b", 2, frequent=True)
    global_stats.log_stats(0)
    global_stats.finish()
    assert (
        read_scalars()
        == table_curves()
        == wandb_run().curves
        == mlflow_curves()
        == {"a/b": [(0, 2)]}
    )
    assert (wandb_run().info.project, [path.name for path in Path("runs").iterdir()]) == (
        "digits",
        ["one"],
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: build_writer("tb"), "tensorboard, stdout, datatable, wandb, mlflow, aml"),
        (lambda: build_writer("stdout", {}), "WriterInitArgs"),
        (lambda: StatInitArgs(0), "log_steps=0"),
        (lambda: global_stats.rebuild(StatInitArgs(), ["stdout"]), "build_writer"),
        (lambda: global_stats.rebuild([], StatInitArgs()), "StatInitArgs"),
        (lambda: global_stats.log_stats(0.5), "whole number"),
    ],
)
def test_a_wrong_call_names_the_cause(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_values_held_for_long_are_all_counted_and_leftovers_get_a_step_of_their_own():
    memory = Memory()
    global_stats.rebuild(StatInitArgs(), [memory])
    for number in range(5001):
        global_stats.update("mean", torch.tensor(float(number)))
        global_stats.update("last", number, reduce="last")
    assert len(global_stats._held[False]._scalars) < 2000
    global_stats.log_long_stats(8)
    global_stats.update("mean", 1.0)
    global_stats.finish()
    assert memory.curves == {"mean": [(8, 2500), (9, 1)], "last": [(8, 5000)]}
