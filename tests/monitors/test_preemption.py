import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest
import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment

import callbacks
from callbacks import CheckpointSaver
from callbacks.runs.preemption import before_the_kill
from callbacks.testing import FakeClock
from tests.hosts.test_lightning import Given, given, trainer_with
from tests.support.datatables import table_curves
from tests.support.hosts import HOSTS
from tests.support.loops import Memory, eventually, fit_with_losses, in_a_thread, script
from tests.support.ranks import free_port, run_ranks
from tests.support.regression import batches, new_net
from tests.support.tensorboard_files import read_scalars
from tests.support.warm import WarmProcess, run_warm

EXAMPLE = Path(__file__).parents[2] / "examples/preemptible.py"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs glibc's mutex")


class Signals(callbacks.Callback):
    """Sends them to this process, in the middle of a step."""

    def __init__(self, step, *numbers, then=lambda: None):
        self._step, self._numbers, self._then = step, numbers, then

    def on_train_batch_begin(self, step, logs=None):
        if self.loop.step + 1 == self._step:
            for number in self._numbers:
                signal.raise_signal(number)
            self._then()


def suite(*others, **options):
    saver = CheckpointSaver("saved", save_steps=1000, **options)
    return [callbacks.DatatableCallback(), saver, *others]


def train(suite, steps=9, each=lambda: None):
    with callbacks.CallbackList(suite, model=new_net()) as hooks:
        for index in range(steps):
            hooks.on_train_batch_begin(index)
            each()
            hooks.on_train_batch_end(index, {"loss": 1})


def outcome():
    steps = [step for step, _ in table_curves()["train/loss"]]
    assert steps == [*range(1, len(steps) + 1)]
    saved = int(CheckpointSaver.latest("saved").name.partition("-")[2].partition(".")[0])
    return callbacks.read_run("runs").status, len(steps), saved


@pytest.fixture(autouse=True)
def handlers_are_put_back():
    numbers = (signal.SIGTERM, signal.SIGUSR1)
    before = list(map(signal.getsignal, numbers))
    yield
    assert list(map(signal.getsignal, numbers)) == before


@pytest.mark.parametrize("name", [name for name in HOSTS if "self.log" not in name])
def test_every_host_saves_the_step_of_the_signal_and_ends(name):
    number = random.Random(name).choice([signal.SIGTERM, signal.SIGUSR1])
    with pytest.raises(SystemExit) as ended:
        HOSTS[name]().fit(new_net(), suite(Signals(3, number)), batches([2] * 6))
    callbacks._utils.shutdown._close_all()  # Some hosts tell no callback of an exception.
    assert (ended.value.code, outcome()) == (143, ("preempted", 3, 3))


@pytest.mark.parametrize("name", ["model", "lightning-self.log", "keras", "transformers"])
def test_the_evaluation_and_the_epochs_end_at_that_step_still_come(name):
    def fit(*ours):
        HOSTS[name]().fit(new_net(), list(ours), batches([2] * 3), batches([2]), epochs=2)

    fit(whole := Memory())
    with pytest.raises(SystemExit):
        fit(*suite(Signals(3, signal.SIGUSR1), keep_best="eval/loss"))
    callbacks._utils.shutdown._close_all()
    early = {key: [p for p in curve if p[0] <= 3] for key, curve in whole.curves.items()}
    timeless = {key for key, curve in early.items() if curve and "sec" not in key}
    assert {"eval/loss", "train/loss"} <= timeless == {k for k in table_curves() if "sec" not in k}
    assert (table_curves()["eval/loss"], outcome()) == (early["eval/loss"], ("preempted", 3, 3))
    index = json.loads(Path("saved/model.ckpt.index.json").read_text())
    assert index["checkpoints"][-1]["score"] == early["eval/loss"][0][1]


def test_they_also_come_in_a_loop_that_tells_of_no_batchs_beginning():
    with pytest.raises(SystemExit), callbacks.CallbackList(suite(), model=new_net()) as hooks:
        for index in range(9):
            if index == 2:
                signal.raise_signal(signal.SIGTERM)
            hooks.on_train_batch_end(index, {"loss": 1})
            hooks.on_eval_end({"loss": index})
    assert (table_curves()["eval/loss"][-1], outcome()) == ((3, 2), ("preempted", 3, 3))


def test_an_evaluation_that_outlasts_the_grace_time_is_named(warned):
    ours = suite(Signals(1, signal.SIGTERM), grace_time="2s")
    with pytest.raises(SystemExit), callbacks.CallbackList(ours, model=new_net()) as hooks:
        hooks.on_train_batch_begin(0)
        hooks.on_train_batch_end(0, {"loss": 1})
        hooks.on_eval_begin()
        time.sleep(60)
    assert outcome() == ("preempted", 1, 1)
    assert ["before that step's evaluation ended" in message for message in warned()] == [True]


def begin_one_by_one():
    loops = [callbacks.CallbackList(Memory()) for _ in range(2)]
    loops.insert(1, callbacks.CallbackList(CheckpointSaver("old", save_steps=9), model=new_net()))
    for hooks in loops:
        hooks.on_train_begin()
    return loops


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
def test_fits_that_end_in_any_order_leave_no_handler_behind(order):
    loops = begin_one_by_one()
    for index in order:
        loops[index].on_train_end()
    assert signal.getsignal(signal.SIGTERM) == signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


def test_a_fit_that_ended_on_another_thread_does_not_swallow_the_signal():
    for hooks in begin_one_by_one():
        in_a_thread(hooks.on_train_end)
    with pytest.raises(SystemExit, match="pre-empted"):
        train(suite(Signals(3, signal.SIGTERM)))
    assert callbacks.read_run("runs").status == "preempted"


def test_nor_does_a_fit_that_is_still_open():
    with pytest.raises(SystemExit, match="pre-empted"), callbacks.CallbackList(Memory()):
        train([callbacks.DatatableCallback(), Signals(3, signal.SIGTERM)])
    assert callbacks.read_run("runs").status == "preempted"


def test_further_signals_do_not_cost_the_save():
    with pytest.raises(SystemExit, match="pre-empted"):
        train(suite(Signals(3, signal.SIGUSR1, signal.SIGTERM, signal.SIGTERM)))
    assert outcome() == ("preempted", 3, 3)


def test_a_step_that_outlasts_the_grace_time_is_given_up_and_the_last_checkpoint_named(warned):
    with pytest.raises(SystemExit):
        train(suite(Signals(3, signal.SIGUSR1, then=lambda: time.sleep(60)), grace_time="50ms"))
    assert outcome() == ("preempted", 2, 0)
    assert [message.endswith("model.ckpt-0, of step 0.") for message in warned()] == [True]


def test_a_save_that_outlasts_it_is_not():
    class Slow:
        def before_save(self, step):
            if step == 2:
                signal.raise_signal(signal.SIGTERM)
                time.sleep(0.8)

    saver = CheckpointSaver("saved", save_steps=2, listeners=[Slow()], grace_time="50ms")
    with pytest.raises(SystemExit), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It is told that the kill may come first.
        train([callbacks.DatatableCallback(), saver])
    assert Path("saved/model.ckpt-2").exists()


@pytest.mark.parametrize("name", ["hand-written", "model", "keras", "transformers"])
def test_a_signal_in_a_long_evaluation_saves_at_once(name, warned):
    class LongEvaluation(callbacks.Callback):
        def on_eval_batch_end(self, step, logs=None):
            if step == 0:
                signal.raise_signal(signal.SIGTERM)
            else:
                seen.append(CheckpointSaver.latest("saved").name)
                time.sleep(60)

    seen, ours = [], suite(LongEvaluation(), grace_time="2s")
    with pytest.raises(SystemExit):
        HOSTS[name]().fit(new_net(), ours, batches([2] * 3), batches([2] * 3), epochs=2)
    callbacks._utils.shutdown._close_all()
    assert seen[0].startswith("model.ckpt-3") and outcome() == ("preempted", 3, 3)
    assert ["before that step's evaluation ended" in message for message in warned()] == [True]


def test_so_does_one_that_calls_no_hook_and_the_fit_ends_after_the_next_step():
    with pytest.raises(SystemExit), callbacks.CallbackList(suite(), model=new_net()) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        hooks.on_eval_begin()
        signal.raise_signal(signal.SIGTERM)
        eventually(Path("saved/model.ckpt-1").exists)
        hooks.on_eval_end({"loss": 2})
        hooks.on_train_batch_end(1, {"loss": 1})
    assert (outcome(), table_curves()["eval/loss"]) == (("preempted", 2, 2), [(1, 2)])


@pytest.mark.parametrize("evaluators", ["all", "rank 0"])
def test_and_one_on_several_ranks(evaluators):
    """With all of them, the signal comes to another rank, and the save needs them all."""
    run_ranks(
        """
        import signal

        class Parts:
            def save(self, path, step):
                dist.barrier()
                torch.save(step, f"{path}.{RANK}")

        is_for_all = sys.argv[1] == "all"
        saver = callbacks.CheckpointSaver("saved", 999, saver=Parts() if is_for_all else None)
        with callbacks.CallbackList([saver, tables], model=torch.nn.Linear(1, 1)) as hooks:
            hooks.on_train_batch_end(0, {"loss": 1})
            if is_for_all or RANK == 0:
                hooks.on_eval_begin()
                if RANK == is_for_all:
                    signal.raise_signal(signal.SIGTERM)
                is_saved = torch.zeros(1)
                while not is_saved:
                    hooks.on_eval_batch_end(0) if is_for_all else time.sleep(0.05)
                    is_saved += saver.latest("saved").name.startswith("model.ckpt-1")
                    is_for_all and dist.all_reduce(is_saved)
                hooks.on_eval_end()
            dist.barrier()
            for index in range(1, 999):
                dist.barrier()
                hooks.on_train_batch_end(index, {"loss": 1})
        """,
        2,
        evaluators,
        codes=[143, 143],
    )
    assert len(list(Path("saved").glob("model.ckpt-1*"))) == (2 if evaluators == "all" else 1)
    assert outcome() in [("preempted", 2, 2), ("preempted", 3, 3)]  # A rank may be ahead.


def test_no_rank_exits_before_rank_0_has_delivered():
    """Lightning's and Fabric's own launcher would then kill it."""
    run_ranks(
        """
        import signal
        from tests.support.loops import Memory

        slow = Memory(before_close=lambda: (time.sleep(1), open("delivered", "w").close()))
        suite = [callbacks.CheckpointSaver("saved", 999), slow]
        try:
            with callbacks.CallbackList(suite, model=torch.nn.Linear(1, 1)) as hooks:
                signal.raise_signal(signal.SIGTERM)
                hooks.on_train_batch_end(0, {"loss": 1})
        finally:
            assert os.path.exists("delivered")
        """,
        codes=[143, 143],
    )


WITH_WORKERS = """
import multiprocessing, os, signal, sys, torch, callbacks
from callbacks.data import Pipeline

loop, loader, fate, accumulate = *sys.argv[1:4], int(sys.argv[4])
os.setpgid(0, 0)

def signal_the_group():
    os.killpg(0, signal.SIGTERM)
    for worker in multiprocessing.active_children() if fate == "dead" else ():
        worker.kill()  # As the signal does to a spawned one.
        worker.join()

class Signals(callbacks.Callback):
    def on_train_batch_begin(self, step, logs=None):
        if step == 2 * accumulate:
            signal_the_group()

examples = [(torch.ones(1) * index, torch.ones(1)) for index in range(99)]
if loader == "pipeline":
    data = Pipeline(examples, batch_size=1, shuffle=False, num_workers=2)
else:
    data = torch.utils.data.DataLoader(examples, num_workers=2)
net = torch.nn.Linear(1, 1)
suite = [callbacks.DatatableCallback(), callbacks.CheckpointSaver("saved", save_steps=99)]
if loop == "lightning":
    model = callbacks.Model(net)
    model.prepare(torch.optim.SGD(net.parameters(), 0), torch.nn.MSELoss())
    model.fit(data, callbacks=[*suite, Signals()], accumulate_grad_batches=accumulate)
with callbacks.CallbackList([*suite, Signals()], model=net) as hooks:
    for index, (x, _) in enumerate(data):
        assert x.item() == index
        hooks.on_train_batch_begin(index)
        hooks.on_train_batch_end(index, {"loss": 1}, updated=(index + 1) % accumulate == 0)
"""


@pytest.mark.parametrize(
    ("loop", "loader", "fate", "step"),
    [
        ("own", "loader", "alive", 3),
        ("own", "pipeline", "alive", 3),
        ("lightning", "loader", "alive", 3),
        ("own", "pipeline", "dead", 3),
        ("own", "loader", "dead", 2),
        ("lightning", "loader", "dead", 2),
    ],
)
def test_a_signal_to_the_process_group_saves_the_last_whole_step(loop, loader, fate, step):
    """The rest of the step needs more batches than the workers have made ahead."""
    done = run_warm([*script(WITH_WORKERS)[1:], loop, loader, fate, 8])
    assert done.returncode == 143, done.stderr
    assert outcome() == ("preempted", step, step) and "LoggingWarning" not in done.stderr


def test_workers_obey_sigterm_again_after_the_fit():
    ours, batches_left = suite(), iter(torch.utils.data.DataLoader(range(9), num_workers=1))
    next(batches_left), train(ours)
    earlier = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        for worker in batches_left._workers:
            worker.terminate(), worker.join(60)
            assert worker.exitcode == 0
    finally:
        signal.signal(signal.SIGCHLD, earlier)


LONG_STEP = """
import ctypes, signal, sys, time, torch, callbacks
from pathlib import Path
from tests.support.loops import Memory

def notify(message):
    Path("draft").write_text(message)
    Path("draft").rename("message")

suite = [callbacks.DatatableCallback(), callbacks.CheckpointSaver("saved", save_steps=99)]
suite += [callbacks.Alerts(notify=notify), Memory(before_write=lambda _: time.sleep(600))]
with callbacks.CallbackList(suite, model=torch.nn.Linear(1, 1)) as hooks:
    hooks.on_train_batch_end(0, {"loss": 1})
    if sys.argv[1] == "native":  # A second lock of one mutex, which no signal interrupts.
        lock, mutex = ctypes.CDLL(None).pthread_mutex_lock, ctypes.create_string_buffer(64)
        lock(mutex), Path("ready").touch(), lock(mutex)
    Path("ready").touch()
    time.sleep(600)
"""


@pytest.mark.parametrize("step", ["python", pytest.param("native", marks=on_linux)])
def test_a_long_step_is_marked_and_told_before_torchrun_kills(step):
    """A backend hangs too. torchrun itself sends the signal, waits for so long, and kills."""
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    settings = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "12"}
    command = [*script(LONG_STEP)[1:], step]
    if step == "python":
        command = [sys.executable, *launcher, f"--master-port={free_port()}", *command]
        process = subprocess.Popen(command, env=os.environ | settings, stderr=subprocess.PIPE)
    else:
        process = WarmProcess(command, os.environ | settings | {"TORCHELASTIC_RUN_ID": "job"})
    try:
        eventually(Path("ready").exists, 120)
        time.sleep(0.2)
        os.kill(process.pid, signal.SIGTERM)
        eventually(Path("message").exists, 18)  # Under the usual 20 s, and under close_timeout.
        eventually(lambda: callbacks.read_run("runs").status == "preempted")
    finally:
        os.kill(process.pid, signal.SIGTERM if step == "python" else signal.SIGKILL)
        printed = str(process.communicate(timeout=60)[1])
    assert Path("message").read_text().endswith("pre-empted at step 1.")
    assert "model.ckpt-0, of step 0." in printed


@pytest.mark.parametrize(
    ("number", "settings", "seconds"),
    [
        (signal.SIGTERM, {}, 30),
        (signal.SIGUSR1, {}, 90),
        (signal.SIGUSR1, {"TORCHELASTIC_RUN_ID": "job"}, 30),
        (signal.SIGTERM, {"TORCHELASTIC_RUN_ID": "job", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "7"}, 7),
    ],
)
def test_the_time_until_the_kill_is_the_launchers(number, settings, seconds, monkeypatch):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    waits = []
    with pytest.raises(SystemExit):
        train(suite(Signals(1, number, then=lambda: waits.append(before_the_kill(999)))))
    assert seconds / 4 < waits[0] <= seconds / 2


def test_each_spell_of_failed_saves_is_told_and_the_end_names_the_last_good_one(warned):
    class Disk:
        def state_dict(self):
            if saver.loop.step == 10 or saver.loop.step >= 25:
                raise OSError("no space")
            return {}

    saver = CheckpointSaver("saved", save_steps=5, extra={"disk": Disk()})
    with pytest.raises(SystemExit):
        train([callbacks.DatatableCallback(), saver, Signals(33, signal.SIGTERM)], steps=40)
    first, second, last = warned()
    assert "save step 10 " in first and "save step 25 " in second and "no space" in last
    assert "no checkpoint of step 33" in last and last.endswith("model.ckpt-20, of step 20.")
    assert outcome() == ("preempted", 33, 20)


def test_it_saves_while_there_is_time_for_no_further_step():
    with FakeClock() as clock, pytest.raises(SystemExit):
        train(suite(time_limit="1h"), each=lambda: clock.advance(600))
    assert outcome() == ("preempted", 5, 5)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_your_own_handler_runs_after_the_save_and_decides(number):
    heard = []
    earlier = signal.signal(number, lambda *_: heard.append(outcome_of_the_saver()))

    def outcome_of_the_saver():
        return CheckpointSaver.latest("saved").name

    try:
        train(suite(Signals(3, number), Signals(5, number)))
    finally:
        signal.signal(number, earlier)
    assert (heard, outcome()[1:]) == (["model.ckpt-3", "model.ckpt-5"], (9, 9))


@pytest.mark.parametrize("saves", [False, True])
def test_lightnings_requeue_saves_at_the_steps_end(saves, monkeypatch):
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}:{os.environ['PATH']}")
    for name, value in {"JOB_ID": 7, "NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))

    class Signalled(Given):
        def on_before_backward(self, loss):
            if self.global_step == 2:
                signal.raise_signal(signal.SIGUSR1)

    ours = suite() if saves else suite()[:1]
    with pytest.raises(SystemExit) if saves else contextlib.nullcontext():
        trainer_with(*ours, plugins=SLURMEnvironment()).fit(Signalled(), given(*range(6)))
    checkpoint = torch.load("hpc_ckpt_1.ckpt")
    assert checkpoint["global_step"] == checkpoint["fit_callbacks"]["step"] == 3
    assert Path("requeued").read_text() == "requeue 7\n"
    assert len(table_curves()["train/loss"]) == (3 if saves else 6)


def test_latest_is_the_newest_whole_checkpoint():
    assert CheckpointSaver.latest("saved") is None
    fit_with_losses(range(10), CheckpointSaver("saved", save_steps=9), model=new_net())
    Path("saved/model.ckpt-11").write_text("half")
    assert CheckpointSaver.latest("saved") == Path("saved/model.ckpt-10").absolute()
    Path("saved/model.ckpt-10").unlink()
    assert CheckpointSaver.latest(dir=Path("saved")).name == "model.ckpt-9"


@pytest.mark.parametrize("argument", ["time_limit", "grace_time"])
def test_a_bad_duration_is_named(argument):
    with pytest.raises(ValueError, match=f"{argument}=60 is not a duration"):
        CheckpointSaver("saved", save_steps=1, **{argument: 60})


def two_agents(folder, steps, harm=None):
    """Runs the example. `harm` gets the two agents once the fit has begun."""
    Path(folder).mkdir(exist_ok=True)
    before = set(Path(folder).glob("runs/*/scalars-*"))
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    options = {"cwd": folder, "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, "text": True}
    commands = ([*launcher, f"--node-rank={n}", EXAMPLE, f"--steps={steps}"] for n in range(2))
    agents = [subprocess.Popen(one, stderr=subprocess.PIPE, **options) for one in commands]
    try:
        if harm is not None:
            eventually(lambda: set(Path(folder).glob("runs/*/scalars-*")) - before, 120)
            harm(agents)
        errors = [agent.communicate(timeout=120)[1] for agent in agents]
    finally:
        for agent in agents:
            agent.kill()
    assert not any("LoggingWarning" in text for text in errors), errors
    assert [bool(agent.returncode) for agent in agents] == [harm is not None] * 2, errors


def test_a_job_that_is_signalled_at_random_ends_as_one_that_never_was():
    def harm(agents):
        time.sleep(random.Random(0).uniform(0.2, 0.6))  # The step that it meets is left to chance.
        agents[1].send_signal(signal.SIGTERM)

    two_agents("stopped", 10**9, harm)
    run = callbacks.read_run("stopped/runs")
    stop = int(CheckpointSaver.latest("stopped/saved").name.partition("-")[2])
    assert (run.status, max(run.scalars()["step"].to_pylist())) == ("preempted", stop)
    assert Path("stopped/preempted").exists() and not Path("stopped/final.pt").exists()
    for folder in ("stopped", "whole"):
        two_agents(folder, stop + 20)
    (stopped,), (whole,) = (Path(folder, "runs").iterdir() for folder in ("stopped", "whole"))
    assert table_curves(stopped) == table_curves(whole)
    assert read_scalars(stopped) == read_scalars(whole)
    weights = (torch.load(f"{folder}/final.pt") for folder in ("stopped", "whole"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_torchrun_passes_sigusr1_on_to_lightning_and_its_workers_if_told_to():
    """It sends it to each rank's process group, here in the middle of a long validation."""
    from torch.distributed.run import get_args_parser

    if "--signals-to-handle" not in get_args_parser().format_help():
        pytest.skip("this torchrun has no such flag")
    source = """
        import os, signal, time, torch, callbacks

        class LongValidation(callbacks.Callback):
            def on_eval_batch_end(self, step, logs=None):
                if step == 0 and self.loop.rank == 0:
                    os.kill(os.getppid(), signal.SIGUSR1)
                if not os.path.exists("saved/model.ckpt-2"):
                    time.sleep(0.5)
                    assert step < 40

        def loader(size):
            examples = [(torch.ones(1), torch.ones(1))] * size
            return torch.utils.data.DataLoader(examples, num_workers=1)

        model = callbacks.Model(net := torch.nn.Linear(1, 1))
        model.prepare(torch.optim.SGD(net.parameters(), 0), torch.nn.MSELoss())
        saver = callbacks.CheckpointSaver("saved", save_steps=99)
        suite = [callbacks.DatatableCallback(), saver, LongValidation()]
        options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp"}
        model.fit(loader(4), loader(100), epochs=9, callbacks=suite, **options)
        """
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [*launcher, "--signals-to-handle=SIGTERM,SIGUSR1", script(source)[1]]
    settings = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "200"}
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, timeout=250)
    printed = done.stderr.decode()
    assert outcome() in [("preempted", 2, 2), ("preempted", 3, 3)], printed
    assert Path("saved/model.ckpt-2").exists() and "eval/loss" in table_curves()
    assert "LoggingWarning" not in printed and "AssertionError" not in printed
