"""`plan_run`, as a table."""

import copy
from dataclasses import replace

import pytest

from callbacks.runs.plan import History, Start, Unavailable, plan_run
from callbacks.runs.run import Run

FRESH, SAVED = Run("fresh", "new"), Run("old", "r", attempt=1)
CRASHED = replace(SAVED, step=8, trained=True, failed=True)
FINISHED = replace(SAVED, step=8, trained=True, finished=True)
KILLED = replace(SAVED, trained=True)
REWOUND = replace(CRASHED, attempt=2, starts=((1, 0), (2, 2)))
EVALUATED = Run("old", "r", step=3)
ANOTHER = replace(FINISHED, id="another")
UNREADABLE, BUSY = Unavailable("unreadable"), Unavailable("busy", is_busy=True)
LOCAL = {"has_global_names": False, "is_local": True}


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
    "unreadable": (fit(5), {"saved": SAVED, "stored": UNREADABLE}, "fresh new", 5, "unreadable"),
    "unreadable, by name": (
        fit(5),
        {"continue_run": "r", "stored": UNREADABLE},
        "fresh r",
        5,
        "unr",
    ),
    "unreadable, but known": (fit(8), {"last": FINISHED, "stored": UNREADABLE}, "old r", 8, None),
    "busy": (fit(8), {"last": FINISHED, "stored": BUSY}, "fresh new", 8, "busy"),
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


@pytest.mark.parametrize("row", TABLE)
def test_the_table(row):
    start, known, identity, step, warning = TABLE[row]
    history = History(**known)
    before = copy.deepcopy(history)
    plan = plan_run(start, [history], FRESH)
    assert (f"{plan.runs[0].id} {plan.runs[0].name}", plan.start.step) == (identity, step)
    assert plan.is_new == [identity.startswith("fresh")]
    assert [warning in said for said in plan.warnings] == ([] if warning is None else [True])
    assert history == before


@pytest.mark.parametrize(
    ("second", "ids"),
    [
        ({}, ["old", "old"]),
        ({"continue_run": False}, ["old", "fresh"]),
        ({"saved": SAVED, "stored": FINISHED}, ["fresh", "fresh"]),
        ({"saved": SAVED, "stored": UNREADABLE}, ["fresh", "fresh"]),
        ({"saved": SAVED, "stored": BUSY}, ["fresh", "fresh"]),
    ],
)
def test_destinations_decide_together(second, ids):
    histories = [History(saved=SAVED, stored=CRASHED), History(**second)]
    assert [run.id for run in plan_run(fit(5), histories, FRESH).runs] == ids
