"""What holds for all monitors, in every host."""

import copy
import pickle
import re
import threading

import pytest

import callbacks
from tests.support.datatables import table_curves
from tests.support.hosts import HOSTS
from tests.support.loops import Memory
from tests.support.reads import counting_reads
from tests.support.regression import batches, new_net

TRAIN, EVALUATION = batches([4] * 6), batches([5, 2], seed=1)


def summary():
    return {"x": 1}


def importance():
    return ["a"], [1], [2]


def monitors(host):
    return [
        callbacks.StepCounter(2),
        callbacks.TimeBudget(2),
        callbacks.Goodput(2),
        callbacks.SystemMonitor(),
        callbacks.WeightSummary(2),
        callbacks.Alerts(),
        callbacks.FailureReport(),
        *[callbacks.DivergenceMonitor(2)] * host.has_gradients,
        callbacks.RunInfo(),
        callbacks.SummarySaver(summary, 2),
        callbacks.FeatureImportance(importance, 2),
        *[callbacks.GradientMonitor(2)] * host.has_gradients,
    ]


@pytest.fixture(params=[name for name in HOSTS if "self.log" not in name and "pytorch" not in name])
def host(request):
    return HOSTS[request.param]()


def test_monitors_add_no_read_and_document_their_keys(host):
    def reads(suite):
        with counting_reads() as counted:
            host.fit(new_net(), suite, TRAIN, EVALUATION)
        return len(counted)

    plain, memory, suite = Memory(), Memory(), monitors(host)
    assert reads([memory, *suite]) == reads([plain])
    items = {item.key: item.value for item in memory.items}
    curves, docs = memory.curves, "".join(type(monitor).__doc__ for monitor in suite)
    patterns = [re.sub("<.*?>", ".+", key) for key in re.findall("`(.*?)`", docs) if "/" in key]
    for key in (curves.keys() | items.keys()) - plain.curves.keys() - {"train/x"}:
        assert any(re.fullmatch(pattern, key) for pattern in patterns), key

    assert curves["throughput/total_samples"][-1] == (6, 24)
    assert [step for step, _ in curves["throughput/samples_per_sec"]] == [2, 4, 6]
    assert [step for step, _ in curves["weight_norm/all"]] == [2, 4, 6]
    shares = [dict(points)[4] for key, points in curves.items() if key.startswith("time/")]
    assert (len(shares), sum(shares)) == (5, pytest.approx(1))
    assert curves["goodput/restarts"] == [(2, 0), (4, 0), (6, 0)]
    assert 0 < curves["goodput/fraction"][-1][1] < 1
    assert not (type(host).__name__ == "Keras" and "goodput/data_seconds" in curves)
    assert items["run_info/parameters"].rows[-1][3] == 4
    assert items["run_info/batch"].rows[0][1] == "(4, 3)"
    assert ("grad/norm" in curves) == host.has_gradients


def test_monitors_do_no_work_while_every_destination_is_disabled():
    class Looks(callbacks.Callback):
        def on_update(self):
            seen.append(threading.active_count())

    host, seen, before = HOSTS["hand-written"](), [], threading.active_count()
    suite = [*monitors(host), callbacks.SummarySaver(lambda: 1 / 0, 1), Memory(mode="disabled")]
    host.fit(new_net(), [*suite, Looks()], TRAIN)
    assert max(seen) <= before


def test_monitors_can_be_copied_in_the_middle_of_a_fit():
    host, copies = HOSTS["hand-written"](), []
    suite = [*monitors(host), callbacks.Profiler(1), callbacks.CheckpointSaver("c", save_steps=9)]

    class Copies(callbacks.Callback):
        def on_gradients(self):
            if self.loop.step == 3:
                copies.extend([pickle.loads(pickle.dumps(suite)), copy.deepcopy(suite)])

    host.fit(new_net(), [*suite, Copies(), Memory()], TRAIN)
    for duplicate in copies:
        host.fit(new_net(), [*duplicate, memory := Memory()], TRAIN)
        assert memory.curves["throughput/total_samples"][-1] == (6, 24)


def test_standard_is_one_line(capsys):
    suite = callbacks.standard("project", mode="offline", name="one", config={"a": 1}, tags=["t"])
    HOSTS["model"]().fit(new_net(), suite, TRAIN, EVALUATION)
    keys = {"train/loss", "eval/loss", "global_step/sec", "time/data", "system/cpu_percent"}
    assert keys <= table_curves().keys()
    assert callbacks.read_run("runs/one").config["a"] == 1
    printed = capsys.readouterr().out
    assert [word in printed for word in ("Bottleneck", "wandb sync", "system/")] == [1, 1, 0]
