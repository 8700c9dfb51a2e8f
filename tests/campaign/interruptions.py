"""Interrupts a short fit at each of its moments in turn, and compares with the whole one."""

import contextlib
import functools
import gc
import importlib
import json
import math
import os
import random
import re
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import callbacks
from callbacks.hooks.callback import HOOKS
from callbacks.values.notices import FAILURE_ALERT
from tests.campaign import backends, processes
from tests.campaign.backends import BACKENDS, WINDOW
from tests.campaign.fits import FITS, STEPS

# It comes on a backend's thread, where an exception is that backend's fault.
DRAIN = "the final drain"
_MEASURED = re.compile("runtime|_per_second|_time$")
_EXIT_CODES = (0, 3, 128 + signal.SIGTERM, -signal.SIGTERM, -signal.SIGKILL)


class Case(NamedTuple):
    host: str
    way: str  # A late kill comes once the backends have taken all that was logged.
    moment: int = 0
    rank: int = 0

    def __str__(self):
        return ":".join(map(str, self))


def _noting(hook):
    return lambda self, *_: self.moment(hook)


_EveryHook = type(
    "EveryHook", (callbacks.Monitor,), {hook: _noting(hook) for hook in {*HOOKS} - {"on_failure"}}
)


class Probe(_EveryHook):
    """Counts the moments, and interrupts the one that it is told to."""

    optional_hooks = ("on_gradients",)
    fit = None

    def __init__(self, way, at):
        self.way, self.at, self.seen, self.updates = way, at, [], 0

    def moment(self, name):
        self.seen.append(name)
        self.updates += name == "on_gradients"
        if len(self.seen) != self.at:
            return
        print(f"Interrupted in {name}, with {self.updates} updates made.", flush=True)
        if self.way == "exception":
            raise processes.PlannedError
        if self.way == "sigterm":
            return os.kill(os.getpid(), signal.SIGTERM)
        if self.way == "late kill" and self.fit and (pipeline := self.fit.pipeline):
            pipeline.flush(closes_windows=False)
        processes.kill_this_job()

    def on_train_begin(self, logs=None):
        self.fit = self.running_fit
        self.moment("on_train_begin")

    def state_dict(self):
        self.moment("the middle of a save")
        return {}


class Drain(callbacks.BackendCallback):
    def __init__(self, probe):
        super().__init__()
        self.probe = probe

    def write_scalars(self, row):
        pass

    def close(self, error):
        if self.probe.at == len(self.probe.seen) + 1:
            backends.let_mlflow_end()
        self.probe.moment(DRAIN)


def attempt(case, names, is_interrupted, rank):
    warnings.simplefilter("ignore")
    warnings.simplefilter("always", callbacks.LoggingWarning)
    probe = Probe(case.way, case.moment if is_interrupted and rank == case.rank else None)
    suite = [probe, *(BACKENDS[name].make() for name in names), Drain(probe)]
    # A periodic save would hide the faults of the one for a pre-emption.
    FITS[case.host].run(suite, probe.moment, case.way != "sigterm", rank)
    if not case.moment:
        Path(f"rank-{rank}.json").write_text(json.dumps([probe.seen, list(sys.modules)]))


def run_attempt(case, names, number):
    """Returns the exit codes, and all that was printed."""
    os.environ["ATTEMPT"], output = str(number), Path(f"attempt-{number}.txt")
    ranks = range(FITS[case.host].ranks)
    programs = [functools.partial(attempt, case, names, number == 1, rank) for rank in ranks]
    codes = processes.wait_for([processes.start(program, output) for program in programs])
    return codes, output.read_text()


@contextlib.contextmanager
def new_folder():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        backends.keep_in(folder)
        yield


def run_uninterrupted(host, names, way):
    """Returns what each backend holds, each rank's moments, and the modules that it took."""
    with new_folder():
        codes, printed = run_attempt(Case(host, way), names, 1)
        assert not any(codes) and "LoggingWarning" not in printed, printed
        told = [json.loads(path.read_text()) for path in sorted(Path().glob("rank-*.json"))]
        stored = {name: BACKENDS[name].read()[0] for name in names}
    for name, run in stored.items():
        assert run.is_finished and "train/loss" in run.curves and "eval/loss" in run.curves, name
        assert run.curves["train/loss"][-1][0] == STEPS, name
    return stored, [moments for moments, _ in told], [*told[0][1], *sys.modules]


def check(case, expected):
    fit = FITS[case.host]
    codes, printed = run_attempt(case, expected, 1)
    assert "Interrupted" in printed and codes[case.rank] in _EXIT_CODES, printed[-1500:]
    _, step = fit.checkpoint()
    unknown = unknown_steps(case, step, printed)
    codes, printed = run_attempt(case, expected, 2)
    assert not any(codes) and "LoggingWarning" not in printed, printed[-1500:]
    problems = []
    for name, right in expected.items():
        *others, run = BACKENDS[name].read()
        abandoned_from = None if BACKENDS[name].takes_points_back else step
        found = [*differences(run, right, fit, abandoned_from, unknown)]
        found += ["there are several runs"] * bool(others and step)  # From step 0, it starts anew.
        found += ["the run is not finished"] * (not run.is_finished)
        problems += [f"{name}: {problem}" for problem in found[:3]]
    assert not problems, "\n  ".join([f"resumed at step {step}", *problems])


def unknown_steps(case, step, printed):
    """Rank 0 may save a step whose values have died with another rank. It must then say so.

    Returns that step, and the end of its window.
    """
    is_lost = f"with {step} updates made" in printed and case.rank and case.way != "sigterm"
    is_told = re.search(f"LoggingWarning: Rank {case.rank} (failed|is late)", printed)
    return (step, min(math.ceil(step / WINDOW) * WINDOW, STEPS)) if is_lost and is_told else ()


def differences(run, right, fit, abandoned_from, unknown):
    """From the step `abandoned_from` on, it may also hold the points of the first attempt."""

    def is_compared(key):
        """The notice of a rank's failure is no point of the training."""
        return not (_MEASURED.search(key) or key.endswith((*fit.restarted_keys, FAILURE_ALERT)))

    for key in sorted(filter(is_compared, {*run.curves, *right.curves})):
        curve, wanted = run.curves.get(key, []), right.curves.get(key, [])
        if "train/" in key and not key.endswith("_epoch"):
            curve, wanted = ([p for p in c if p[0] not in unknown] for c in (curve, wanted))
        extra = list(curve)
        for point in wanted:
            same = [one for one in extra if one[0] == point[0] and _is_close(one[1], point[1])]
            extra.remove(same[0]) if same else extra.append((-1, "missing"))
        if any(abandoned_from is None or step < abandoned_from for step, _ in extra):
            yield f"{key} is {curve}, not {wanted}"
    for key in filter(is_compared, right.totals or ()):
        if not (unknown and "train/" in key) and not _is_close(
            run.totals.get(key, math.nan), right.totals[key]
        ):
            yield f"the summary's {key} is {run.totals.get(key)}, not {right.totals[key]}"


def _is_close(one, other):
    return math.isclose(one, other, rel_tol=1e-5, abs_tol=1e-7)


def cases_of(host, ways, moments_by_rank, seed):
    for rank, moments in enumerate(moments_by_rank):
        for number, name in enumerate(moments, 1):
            for way in ways:
                if name == DRAIN and way == "exception":
                    continue
                if way == "kill" and name != DRAIN and (number + seed) % 2:
                    way = "late kill"
                yield Case(host, way, number, rank), name


def _problem_of(expected, case):
    with new_folder():
        try:
            check(case, expected)
        except Exception as error:
            return case, str(error) if isinstance(error, AssertionError) else traceback.format_exc()
    return case, None


def import_what_all_need(names):
    for module in ("torch._dynamo", *(BACKENDS[name].module for name in names)):
        importlib.import_module(module)


def run_host(host, options):
    """Returns how many cases it has run, how many have failed, and how many there are."""
    FITS[host].prepare()
    (expected, moments, modules), (_, with_fewer_saves, _) = processes.each(
        functools.partial(run_uninterrupted, host, options.backends), ["kill", "sigterm"], 1
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in (name for name in modules if name not in sys.modules):
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
    gc.freeze()  # Or each child would copy all that it walks.
    gc.enable()
    names = dict(cases_of(host, ("exception", "kill"), moments, options.seed))
    names |= cases_of(host, ["sigterm"], with_fewer_saves, options.seed)
    cases = [case for case in sorted(names) if re.search(options.only, f"{case} {names[case]}")]
    random.Random(f"{options.seed} {host}").shuffle(cases)
    cases = cases[: options.sample][options.shard[0] - 1 :: options.shard[1]]
    failed = 0
    work = functools.partial(_problem_of, expected)
    for case, problem in processes.each(work, cases, options.jobs):
        if problem is not None:
            failed += 1
            print(f"{case}, in {names[case]}: {problem}", flush=True)
    return len(cases), failed, len(names)
