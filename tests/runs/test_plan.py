"""`load_runs` and `plan_run`, as a table."""

import copy
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from callbacks.runs import load
from callbacks.runs.load import BusyRunError, History, Start, UnreadableRecordError, load_runs
from callbacks.runs.lock import RunLock
from callbacks.runs.plan import plan_run
from callbacks.runs.run import Run
from callbacks.runs.store import RunStore, write_record

FRESH, SAVED = Run("fresh", "new"), Run("old", "r", attempt=1)
CRASHED = replace(SAVED, step=8, trained=True, failed=True)
FINISHED = replace(SAVED, step=8, trained=True, finished=True)
KILLED = replace(SAVED, trained=True)
REWOUND = replace(CRASHED, attempt=2, starts=((1, 0), (2, 2)))
EVALUATED = Run("old", "r", step=3)
ANOTHER = replace(FINISHED, id="another")
UNREADABLE, BUSY = "unreadable", "busy"
LOCAL = {"has_global_names": False}


def fit(step):
    return Start(True, step)


def evaluation(step=0):
    return Start(False, step)


# The start, what the destination knows; the run's id and name, its first step, and the warning.
TABLE = {
    "a first fit": (fit(0), {}, "fresh new", 0, None),
    "a name": (fit(0), {"name": "n"}, "fresh n", 0, None),
    "callbacks used before": (fit(0), {"last": FINISHED}, "fresh new", 0, None),
    "loaded state, from step 0": (fit(0), {"saved": SAVED}, "fresh new", 0, None),
    "the same callbacks go on": (fit(8), {"last": FINISHED}, "old r", 8, None),
    "after a crash": (fit(5), {"saved": SAVED, "stored": CRASHED}, "old r", 5, None),
    "after a kill": (fit(5), {"saved": SAVED, "stored": KILLED}, "old r", 5, None),
    "from a finished run's end": (fit(8), {"saved": SAVED, "stored": FINISHED}, "old r", 8, None),
    "a branch": (fit(5), {"saved": SAVED, "stored": FINISHED}, "fresh new", 5, None),
    "a branch, from memory": (fit(5), {"saved": SAVED, "last": FINISHED}, "fresh new", 5, None),
    "another went on": (fit(5), {"last": KILLED, "stored": FINISHED}, "fresh new", 5, None),
    "a stale record": (fit(5), {"last": FINISHED, "stored": KILLED}, "fresh new", 5, None),
    "never continue": (fit(5), {"saved": SAVED, "continue_run": False}, "fresh new", 5, None),
    "by name": (fit(8), {"continue_run": "r", "stored": FINISHED}, "old r", 8, None),
    "by name, not there": (fit(0), {"continue_run": "r", **LOCAL}, "fresh r", 0, None),
    "by a global name": (fit(3), {"continue_run": "r"}, f"{Run.named('r').id} r", 3, None),
    "by name, too early": (
        fit(0),
        {"continue_run": "r", "stored": FINISHED},
        "fresh r",
        0,
        "step 8",
    ),
    "by name, going back": (fit(5), {"continue_run": "r", "stored": FINISHED}, "old r", 5, None),
    "by name and by state": (
        fit(5),
        {"continue_run": "r", "saved": SAVED, "stored": FINISHED},
        "old r",
        5,
        None,
    ),
    "a name wins over state": (
        fit(5),
        {"continue_run": "r", "saved": Run("base", "b", attempt=1), "stored": CRASHED},
        "old r",
        5,
        None,
    ),
    "and over name=": (fit(0), {"continue_run": "r", "name": "n", **LOCAL}, "fresh r", 0, None),
    "by name, past a rewound end": (
        fit(10),
        {"continue_run": "r", "stored": REWOUND, **LOCAL},
        "old r",
        10,
        "9 to 10",
    ),
    "another model, further on": (
        fit(9),
        {"last": FINISHED, "has_same_model": False},
        "fresh new",
        9,
        None,
    ),
    "a reloaded model": (fit(8), {"last": FINISHED, "has_same_model": False}, "old r", 8, None),
    "its folder is gone": (
        fit(5),
        {"saved": SAVED, **LOCAL},
        "old r",
        5,
        "lacks the steps up to 5",
    ),
    "its name is another's": (
        fit(5),
        {"saved": SAVED, "stored": ANOTHER, **LOCAL},
        "old r",
        5,
        "lacks",
    ),
    "steps replaced": (fit(5), {"saved": SAVED, "stored": REWOUND, **LOCAL}, "old r", 5, "3 to 5"),
    "unreadable, but known": (fit(8), {"last": FINISHED, "stored": UNREADABLE}, "old r", 8, None),
    "opened ahead": (fit(0), {"last": EVALUATED, "is_open": True}, "old r", 0, None),
    "held after a fit": (fit(0), {"last": FINISHED, "is_open": True}, "fresh new", 0, None),
    "shared": (fit(0), {"last": KILLED, "is_open": True, "is_shared": True}, "old r", 0, None),
    "a lone evaluation": (evaluation(), {}, "fresh new", 0, None),
    "a test after the fit": (evaluation(), {"last": FINISHED}, "old r", 8, None),
    "another model": (
        evaluation(),
        {"last": FINISHED, "has_same_model": False},
        "fresh new",
        0,
        None,
    ),
    "the last checkpoint": (evaluation(8), {"saved": SAVED, "stored": FINISHED}, "old r", 8, None),
    "an earlier one": (evaluation(5), {"saved": SAVED, "stored": FINISHED}, "fresh new", 5, None),
    "a killed run's": (evaluation(5), {"saved": SAVED, "stored": KILLED}, "old r", 5, None),
    "a test by name": (evaluation(), {"continue_run": "r", "stored": FINISHED}, "old r", 8, None),
}


@pytest.fixture
def planned(monkeypatch):
    """Each destination gets a real folder, with `stored` as the record of the run `r`."""
    monkeypatch.setattr(load, "_SECONDS_BEFORE_A_RETRY", ())
    locks = [another := RunLock()]
    another.owner = threading.main_thread()

    def history(number, stored=None, **known):
        store = RunStore(Path(str(number)).absolute().joinpath, "run.json", lambda folder: False)
        if stored is not None:
            write_record(store.path_of("r"), stored if isinstance(stored, Run) else CRASHED)
        if stored == UNREADABLE:
            store.path_of("r").write_text("{")
        locks.append(lock := RunLock())
        if stored == BUSY:
            lock.owner = threading.Thread()
            another.take(store.folder_of("r"))
        return History(store=store, lock=lock, **known)

    def plan(start, *known):
        histories = [history(number, **one) for number, one in enumerate(known)]
        earlier = load_runs(start, histories, 60)
        return plan_run(start, list(zip(histories, earlier, strict=True)), FRESH)

    yield plan
    for lock in locks:
        lock.release()


@pytest.mark.parametrize("row", TABLE)
def test_the_table(row, planned):
    start, known, identity, step, warning = TABLE[row]
    before = copy.deepcopy(known)
    plan = planned(start, known)
    assert (f"{plan.runs[0].id} {plan.runs[0].name}", plan.start.step) == (identity, step)
    assert [warning in said for said in plan.warnings] == ([] if warning is None else [True])
    assert known == before


@pytest.mark.parametrize(
    ("second", "ids"),
    [
        ({}, ["old", "old"]),
        ({"continue_run": False}, ["old", "fresh"]),
        ({"saved": SAVED, "stored": FINISHED}, ["fresh", "fresh"]),
        ({"continue_run": "r", "stored": FINISHED}, ["old", "old"]),
    ],
)
def test_destinations_decide_together(second, ids, planned):
    plan = planned(fit(5), {"saved": SAVED, "stored": CRASHED}, second)
    assert [run.id for run in plan.runs] == ids


@pytest.mark.parametrize(
    ("known", "error"),
    [
        ({"saved": SAVED, "stored": UNREADABLE}, UnreadableRecordError),
        ({"continue_run": "r", "stored": UNREADABLE}, UnreadableRecordError),
        ({"last": FINISHED, "stored": BUSY}, BusyRunError),
    ],
)
def test_no_run_is_loaded_if_any_record_is_unavailable(known, error, planned):
    with pytest.raises(error, match="a new run"):
        planned(fit(8), {"saved": SAVED, "stored": CRASHED}, known)
