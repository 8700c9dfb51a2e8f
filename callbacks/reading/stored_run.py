"""`read_run`, `read_runs` and the runs that they give. Arrow loads only once one is called."""

import functools
import operator
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .._utils.config import Config
from .._utils.growing_files import Rewound
from .._utils.problems import describe, warn
from .._utils.storage import as_folder
from ..values.item import Item
from .goodput import GoodputReport
from .key_choice import KeyChoice

if TYPE_CHECKING:
    from .finding import Found
    from .reader import About, Entry, Reader, Wanted

Location = str | os.PathLike[str]
Steps = int | range | slice | tuple[int | None, int | None] | Iterable[int]
_Result = TypeVar("_Result")
_RUNS_LISTED = 5


class StoredRun:
    """One run's logs, in any format that `read_run` takes. Each call reads what is there by then.

    Attributes:
        path: The run's folder or file. One of a file's several runs is at `<file>/<name>`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._found: Found | None = None

    @property
    def name(self) -> str:
        return self._about().name

    @property
    def config(self) -> Config:
        """The hyperparameters, flattened with `/`."""
        return dict(self._about().config)

    @property
    def status(self) -> str:
        """`"finished"`, `"failed"`, `"preempted"`, `"pruned"`, or `"open"`: training, or killed.

        It is `"unknown"` where the format does not say. `is_alive` tells open runs apart.
        """
        status = self._about().status
        return "open" if status in ("running", "killed") else status

    @property
    def is_alive(self) -> bool | None:
        """Whether a process is still writing it. None where that cannot be known."""
        status = self._about().status
        return None if status in ("open", "unknown") else status == "running"

    @property
    def status_text(self) -> str:
        """The status for a reader: `running` or `killed` if known, and a last loss that is NaN."""
        return self._about().status_text

    @property
    def goodput(self) -> GoodputReport | None:
        """What restarts and pauses have cost it, if its record has what `Goodput` measures."""
        return self._about().goodput

    def scalars(
        self,
        keys: str | Iterable[str] | None = None,
        steps: Steps | None = None,
        *,
        wide: bool = False,
        integers: bool = False,
    ) -> Any:
        """An Arrow table with the columns `step`, `epoch`, `time`, `key` and `value`.

        Args:
            keys: Glob patterns. `val_loss` also finds `eval/loss`. One with no match is an error.
            steps: A step, a list, a range or a slice of them, or a tuple `(first, last)`.
            wide: Gives a row for each step, and a column for each key.
            integers: Adds the column `integer`, with the exact value of each integer in datatables
                and null elsewhere. `value` is a float64, which is exact up to 2**53.
        """
        from . import columns

        if wide and integers:
            raise ValueError(
                "wide=True cannot be combined with integers=True. Pass only one of them."
            )
        choice = KeyChoice(keys)
        table = scalars_of(reader_of(self, choice.may_mean), choice, steps)
        choice.check()
        if wide:
            return columns.widened(table)
        return table if integers else table.drop_columns("integer")

    def arrays(self) -> Any:
        """An Arrow table with a row for each typed value, as it is stored. See also `items`."""
        import pyarrow as pa

        from ..runs.tables.batches import ARRAYS_SCHEMA, item_batch

        return pa.Table.from_batches(map(item_batch, self.items()), ARRAYS_SCHEMA)

    def items(self, keys: str | list[str] | None = None) -> Iterator[Item]:
        """Yields the typed values one at a time, with NumPy arrays. `keys` are glob patterns."""
        return items_of(self, KeyChoice(keys))

    def __repr__(self) -> str:
        return f"<StoredRun {self.path}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_follower"}

    @functools.cached_property
    def _follower(self) -> "Reader":
        """Some formats have their settings among their values. It reads each part of them once."""
        return reader_of(self)

    def _about(self) -> "About":
        self._follower.fold(list, list.append)
        return self._follower.about()


def read_run(path: Location) -> StoredRun:
    """Opens one run, also while it is written.

    Args:
        path: A run, or a folder or a glob that has exactly one. A run is a folder of datatables or
            of TensorBoard's event files, a W&B run's folder, a CSV or JSON Lines file of metrics,
            transformers' `trainer_state.json`, or a run in MLflow's or Trackio's store, such as
            `mlflow.db/baseline`. It may be an fsspec URL.

    Example:
        read_run("runs/baseline").scalars("val_loss").to_pandas()
    """
    from .finding import find_runs, only_datatables_in, own_run, place_of

    place = place_of(path)
    found = [own] if (own := only_datatables_in(place) or own_run(place)) else find_runs(path)
    if len(found) > 1:
        names = ", ".join(str(run.path) for run in found[-_RUNS_LISTED:])
        raise ValueError(f"{place} holds {len(found)} runs. Pass one of them, such as: {names}")
    return _stored(found[0])


def read_runs(path: Location | Iterable[Location]) -> list[StoredRun]:
    """Opens every run under a folder, a glob or an fsspec URL, or under several.

    A run that cannot be read is left out, with a warning.

    Example:
        {run.name: run.config["lr"] for run in read_runs("sweeps/*")}
    """

    def checked(run: StoredRun) -> StoredRun:
        reader_of(run).check()
        _ = run.name  # It reads a log to its end, once.
        return run

    return list(each_readable(runs_at(path), checked))


def runs_at(paths: Location | StoredRun | Iterable[Location | StoredRun]) -> list[StoredRun]:
    """As `read_runs`, but nothing is read yet."""
    from .finding import NoRunError, find_runs, without_copies

    given = [paths] if isinstance(paths, str | os.PathLike | StoredRun) else list(paths)
    if not given:
        raise ValueError("No runs were given. Pass a folder, a glob, or a list of them.")
    found: list[Found] = []
    for one in given:
        try:
            found += [_found_of(one)] if isinstance(one, StoredRun) else find_runs(one)
        except NoRunError:  # A shell's glob also gives folders such as `plots`.
            if not found and one is given[-1]:
                raise
            warn(f"{one} was left out, since it holds no logs.")
    return list(map(_stored, without_copies(found) if given[1:] else found))


def each_of(runs: list[StoredRun], read: Callable[[StoredRun], _Result]) -> Iterator[_Result]:
    """A bad run is a warning among several, and an error alone."""
    return each_readable(runs, read) if runs[1:] else map(read, runs)


def each_readable(
    runs: Iterable[StoredRun],
    read: Callable[[StoredRun], _Result],
    on_left_out: Callable[[StoredRun], object] = id,
) -> Iterator[_Result]:
    left_out, others = 0, []
    for run in runs:
        try:
            result = read(run)
        except Exception as error:  # Each format's parser and each store has errors of its own.
            cause = str(error) if str(run.path) in str(error) else f"{describe(error)}."
            cause = cause.replace(f"{run.path} cannot", "It cannot", 1)
            if (left_out := left_out + 1) <= _RUNS_LISTED:
                warn(f"The run {run.path} was left out. {cause}")
            else:
                others.append(str(run.path))
            on_left_out(run)
        else:
            yield result
    if others:
        warn(f"These were left out too. Pass one alone to learn why: {', '.join(others)}.")


def reader_of(
    run: StoredRun, scalars: "Wanted | None" = None, entries: "Wanted | None" = None
) -> "Reader":
    return _found_of(run).open(scalars, entries)


def _stored(found: "Found") -> StoredRun:
    run = StoredRun(found.path)
    run._found = found  # noqa: SLF001
    return run


def _found_of(run: StoredRun) -> "Found":
    from .finding import run_at

    return run._found or run_at(as_folder(run.path))  # noqa: SLF001


def scalars_of(reader: "Reader", choice: KeyChoice, steps: Steps | None = None) -> Any:
    from . import columns

    is_wanted = None if steps is None else _step_filter(steps)
    keys: set[str] = set()

    def add(batches: list[Any], batch: Any) -> None:
        keys.update(columns.keys_of(batch))
        if is_wanted is not None:
            batch = batch.filter(is_wanted(batch["step"].to_numpy()))
        if len(batch):
            batches.append(batch)

    batches = reader.fold(list, add)
    chosen = set(choice.among(keys))
    return columns.table_of([columns.with_keys(batch, chosen.__contains__) for batch in batches])


class ScalarStream:
    """A run's scalars a batch at a time. A first pass learns what a restart has replaced.

    Attributes:
        count: How many there were in that pass.
    """

    def __init__(self, run: StoredRun, choice: KeyChoice) -> None:
        from . import columns

        def add(counts: Counter[str | None], batch: Any) -> None:
            counts.update({key: len(rows) for key, rows in columns.rows_by_key(batch)})
            counts[None] += len(batch) - batch["epoch"].null_count

        self.reader = reader_of(run, choice.may_mean)
        counts: Counter[Any] = self.reader.fold(Counter, add)
        self.has_epochs = counts.pop(None, 0) > 0
        self._keys = set(choice.among(list(counts)))
        self.count = sum(counts[key] for key in self._keys)

    def __iter__(self) -> Iterator[Any]:
        from . import columns

        self.reader.rewind()
        batches = (columns.with_keys(one, self._keys.__contains__) for one in self.reader.read())
        try:
            yield from columns.gathered(batches)
        except Rewound:
            raise ValueError(
                f"{self.reader.path} was resumed or rewritten while it was read. Try again."
            ) from None


def items_of(run: StoredRun, choice: KeyChoice) -> Iterator[Item]:
    left_out: dict[str, str] = {}
    for step, epoch, time, key, kind, load in _shown_entries(run, choice):
        try:
            if load is None:
                raise ValueError(f"{kind} values are not read from this format")
            value = load()
        except (OSError, ValueError, LookupError, RuntimeError) as error:
            left_out.setdefault(key, str(error))
        else:
            yield Item(step, epoch, time, key, value)
    for key, cause in left_out.items():
        warn(f"Values of {key!r} in {run.path} were left out: {cause}.")


def _shown_entries(run: StoredRun, choice: KeyChoice) -> Iterator["Entry"]:
    from .restarts import survivors

    reader = reader_of(run, entries=choice.may_mean)
    if not reader.steps_may_repeat:
        yield from reader.read()
        return
    steps = defaultdict(list)  # A pass of its own, since the values may not fit in memory.
    for entry in reader.read():
        steps[entry.key].append(entry.step)
    is_shown = {key: iter(survivors(np.array(found))) for key, found in steps.items()}
    for entry in reader_of(run, entries=choice.may_mean).read():
        if next(is_shown.get(entry.key, iter(())), True):
            yield entry


def _step_filter(steps: Any) -> Callable[[Any], Any]:
    if isinstance(steps, tuple) and len(steps) == 2:
        steps = slice(steps[0], None if steps[1] is None else steps[1] + 1)
    if isinstance(steps, range | slice) and (steps.step or 1) > 0:
        first, stride = steps.start or 0, steps.step or 1
        end = np.inf if steps.stop is None else steps.stop
        return lambda found: (first <= found) & (found < end) & ((found - first) % stride == 0)
    try:
        chosen = list(map(operator.index, steps if isinstance(steps, Iterable) else [steps]))
    except TypeError:
        raise TypeError(
            f"steps={steps!r} is not a step, a list, a range or a slice of them, or (first, last)."
        ) from None
    return lambda found: np.isin(found, chosen)
