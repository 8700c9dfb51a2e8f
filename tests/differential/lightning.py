"""Runs generated programs with Lightning's `CSVLogger` and with our callbacks, and compares.

Each allowance here is a row of the table of differences in docs/moving.md.
"""

import argparse
import contextlib
import csv
import io
import itertools
import logging
import math
import os
import re
import sys
import tempfile
import traceback
import warnings
from collections import defaultdict
from pathlib import Path
from unittest import mock

import torch

import callbacks
from tests.differential.lightning_programs import Execution, generate
from tests.support.versions import is_older

NOT_VALUES = ("step", "epoch", "updates", "attempt", "in_batch")
UNASKED = {"train/loss", "train/lr", "train/lr_1"}
REDUCTIONS = {"sum": sum, "min": min, "max": max}


def with_csv_logger(execution):
    class Logger(execution.pl.loggers.CSVLogger):
        """Lightning's own step is one behind in a fit, and not that of restored weights."""

        def log_metrics(self, metrics, step=None):
            module, is_rate = execution.module, any(name.startswith("lr-") for name in metrics)
            updates = module.update_of_batch if is_rate else module.count
            super().log_metrics({**metrics, "updates": updates, "attempt": execution.attempt}, step)

    return [], Logger(execution.folder, version=execution.attempt)


def with_ours(execution):
    loggers = {
        "LightningLogger": lambda: callbacks.LightningLogger(),
        "no logger": lambda: False,
        "beside CSVLogger": lambda: [with_csv_logger(execution)[1], callbacks.LightningLogger()],
    }
    suite = [callbacks.DatatableCallback(execution.folder / "runs", "run")]
    return suite, loggers[execution.program.front_door]()


def csv_rows(execution):
    """`(name, attempt, updates, value)`, in the order written."""
    for path in sorted(execution.folder.glob("lightning_logs/*/metrics.csv")):
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                for name in (name for name in row if row[name] and name not in NOT_VALUES):
                    yield name, int(row["attempt"]), int(row["updates"]), float(row[name])


def key_of(log, loader, is_step, program):
    name = re.sub("^(train|val|test)[_/]", "", log.name)
    if log.phase == "train":
        return (name if "/" in name else f"train/{name}") + ("" if is_step else "_epoch")
    if loader is not None:
        name = f"{'abc'[loader] if program.names_its_sets else loader}/{name}"
    return f"{log.phase}/{name}" + ("_step" if is_step else "")


def expected_curves(reference):
    """Those on the step axis, and the values of those on the axis of evaluation batches."""
    program, curves, batch_curves = reference.program, defaultdict(dict), defaultdict(list)
    before_the_crash, repeated = set(), set()
    for name, attempt, step, value in csv_rows(reference):
        is_replaced = attempt < reference.attempt and step > (reference.resumed_at or -1)
        name, _, loader = name.partition("/dataloader_idx_")
        loader = int(loader) if loader else None
        if name.startswith("lr-"):
            if not is_replaced:
                curves[f"train/{name}"][step] = value
            continue
        (log,) = [one for one in program.logs if one.name == re.sub("_(step|epoch)$", "", name)]
        is_step = name.endswith("_step") or not log.on_epoch
        key = key_of(log, loader, is_step, program)
        if is_step and log.phase != "train":
            if reference.resumed_at is not None or attempt == reference.attempt:
                batch_curves[key].append(value)
        elif is_replaced:
            continue
        elif is_step:
            if (own := of_the_update(reference, log, attempt, step, value)) is not None:
                curves[key][step] = own
        elif (
            attempt and (key, step) in before_the_crash - repeated and is_older("lightning", "2.5")
        ):
            repeated.add((key, step))  # It evaluates again where it resumes, on some batches.
        else:
            add_result(curves, key, step, value)
            before_the_crash |= {(key, step)} if attempt < reference.attempt else set()
    for log, step, value in resumed_epochs_values(reference):
        if (key := key_of(log, None, False, program), step) not in before_the_crash:
            curves[key].pop(step, None) if value is None else curves[key].update({step: value})
    return curves, batch_curves


def resumed_epochs_values(reference):
    """Lightning's cover only the batches after the checkpoint. A metric object's is unknown."""
    before, epoch = reference.resumed_epoch or ((), None)
    if epoch not in reference.ends:
        return
    after = reference.calls_of_epoch.get(epoch, [])
    for log in {call[0] for call in before}:
        if log.phase != "train" or not (log.on_epoch and log.logger):
            continue
        calls = [call[5:] for call in after if call[0] == log]
        if not (calls and log.hook in ("on_train_start", "on_train_epoch_start")):
            calls += [call[5:] for call in before if call[0] == log]
        value = None if log.kind == "metric" else reduced(log, *zip(*calls, strict=True))
        yield log, reference.ends[epoch], value


def of_the_update(reference, log, attempt, step, theirs):
    """Lightning repeats a value that was not logged again, and keeps the last micro-batch's."""
    by_batch = {call[3]: call[5:] for call in reference.journal if call[:3] == (log, attempt, step)}
    if not by_batch:
        return None
    values, weights = zip(*by_batch.values(), strict=True)
    assert values[-1] == theirs, f"the journal has {values} for {log.name} at {step}, not {theirs}"
    return reduced(log, values, weights)


def reduced(log, values, weights):
    if log.reduce_fx in REDUCTIONS:
        return REDUCTIONS[log.reduce_fx](values)
    return sum(map(math.prod, zip(values, weights, strict=True))) / sum(weights)


def add_result(curves, key, step, value):
    if not key.startswith(("eval/", "test/")):
        curves[key].setdefault(step, value)
        return
    stem = f"{key}_restored" if max(curves[key], default=0) > step else key
    for name in (stem if n == 1 else f"{stem}_{n}" for n in itertools.count(1)):
        if max(curves[name], default=0) <= step and is_close(
            curves[name].setdefault(step, value), value
        ):
            return


def is_close(one, other):
    return math.isclose(one, other, rel_tol=1e-5)


def without_repeats(values):
    return [value for value, _ in itertools.groupby(values)]


def our_curves(execution):
    runs = sorted((execution.folder / "runs").iterdir())
    begins_again = execution.attempt and execution.resumed_at is None
    assert len(runs) == 1 + begins_again, f"the runs are {[run.name for run in runs]}"
    curves = defaultdict(list)
    for row in callbacks.read_run(runs[-1]).scalars().to_pylist():
        curves[row["key"]].append((row["step"], row["value"]))
    return curves


def differences(reference, ours):
    (curves, batch_curves), found = expected_curves(reference), our_curves(ours)
    for key in sorted(({*curves, *batch_curves, *found}) - UNASKED):
        steps, values = [step for step, _ in found[key]], [value for _, value in found[key]]
        if key in batch_curves:
            expected = batch_curves[key]
            is_same = without_repeats(values) == without_repeats(expected)
            is_same &= steps == sorted(set(steps)) and len(values) <= len(expected)
        else:
            expected = sorted(curves[key].items())
            is_same = steps == [step for step, _ in expected]
            is_same &= all(map(is_close, values, (value for _, value in expected)))
        if not is_same:
            yield f"{key}: expected {expected}, and found {found[key]}"
    if ours.results != reference.results:
        yield f"evaluations returned {ours.results}, not {reference.results}"
    for (when, found), (_, expected) in zip(ours.seen, reference.seen, strict=True):
        if found != expected:
            yield f"the trainer's metrics in {when} are {found}, not {expected}"
            break
    is_beside = ours.program.front_door == "beside CSVLogger"
    if is_beside and list(csv_rows(ours)) != list(csv_rows(reference)):
        yield "the CSVLogger beside ours got other rows than alone"


def compare(seed, folder):
    """What differs, with the fast `self.log` on and off, and every warning of ours."""
    program, found = generate(seed), []
    with (
        warnings.catch_warnings(record=True) as caught,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", callbacks.LoggingWarning)
        reference = Execution(program, Path(folder, "theirs"), with_csv_logger).run()
        for switch in ("on", "off"):
            with mock.patch.dict(os.environ, CALLBACKS_FAST_LOG=switch):
                ours = Execution(program, Path(folder, switch), with_ours).run()
            found += [f"fast path {switch}: {one}" for one in differences(reference, ours)]
    warned = (str(one.message) for one in caught)
    return [*found, *(f"warned: {one}" for one in warned if not is_deserved(one, reference))]


def is_deserved(warning, reference):
    """A resume loses the state of a metric object that the checkpoint lacks."""
    is_lost = any(value is None for *_, value in resumed_epochs_values(reference))
    return is_lost and "persistent(True)" in warning


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    args, failed = parser.parse_args(), 0
    torch.set_num_threads(1)
    logging.disable(logging.CRITICAL)
    for seed in range(args.first_seed, args.first_seed + args.programs):
        with tempfile.TemporaryDirectory() as folder:
            try:
                found = compare(seed, folder)
            except Exception:
                found = [traceback.format_exc(limit=-4)]
        if found:
            failed += 1
            print(f"Seed {seed}", *found, generate(seed), sep="\n", end="\n\n", flush=True)
    print(f"{args.programs} programs, of which {failed} differed.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
