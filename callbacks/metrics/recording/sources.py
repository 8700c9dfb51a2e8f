"""Who may write a key, when several sources give it."""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ..._utils.problems import BadValueError, Reporter
from ...values.keys import PRIVATE, TOKENS, Scope, curve_key
from ...values.scalars.points import KEYS, UNASKED, USUAL

# A slot is a key's id and its source's priority, in one integer.
PRIORITY_BITS = 3
WEIGHT_SLOT = -1
MAX_KEYS = 100_000
# Keys that differ only in a number may be a model's layers, but those do not keep on coming.
_STEPS_WITH_A_NEW_ONE = 100
_NUMBER = re.compile(r"\d+")

_FALLBACK, _UNASKED, _SECOND, _FIRST, _RESULT = 0, UNASKED, 2, USUAL, 4


class Source(NamedTuple):
    """A way by which values arrive."""

    label: str
    # Names that the user did not choose, such as the host's `loss`. At a step at which the user
    # logs their key, they give way in silence.
    unasked: tuple[str, ...] = ()
    # Whether any other value of the same key and step replaces its own, with no warning.
    is_fallback: bool = False
    # The result of an evaluation or an epoch, which wins over the mean of its batches.
    is_result: bool = False
    # The name of a count, which is summed, and weighs the values that have no `batch_size`.
    count_name: str | None = None


LOG_CALL = Source("callbacks.log")
BATCH_LOGS = Source("the batch's logs", unasked=("loss",), count_name=TOKENS)
MONITOR = Source("a monitor")
DIRECT = Source("a direct write")
FIT_LOGS = Source("the fit's logs")
LEARNING_RATE = Source("the optimizer", is_fallback=True)
EVALUATION_LOGS = Source("the evaluation's logs", unasked=("loss",), is_result=True)
EPOCH_LOGS = Source("the epoch's logs", unasked=("loss",), is_result=True)


def is_fallback_value(priority: int) -> bool:
    return priority % _RESULT == _FALLBACK


def is_unasked(priority: int) -> bool:
    return priority % _RESULT == _UNASKED


class Claims:
    """Gives each source's names their slots, and warns when two of them meet in one key."""

    def __init__(self, reporter: Reporter, takes_typed: bool, step: Callable[[], int]) -> None:
        self._step = step
        self._keys: set[str] = set()
        self._newest_of: dict[str, int] = {}  # By pattern, as is the next.
        self._steps_with_a_new_one: Counter[str] = Counter()
        self.takes_typed = takes_typed
        self._passed_over = 0
        self._reporter = reporter
        self._owners: dict[Hashable, tuple[Source, str]] = {}
        self._reductions: dict[str, str] = {}
        self._unasked: set[str] = set()
        self._kinds: dict[str, str] = {}
        self.evaluated: set[str] = set()  # The keys that evaluations give.
        # Rises when a slot given out earlier no longer holds.
        self.revision = 0

    def knows(self, key: str) -> bool:
        return key in self._reductions or key in self._unasked

    def passed_over(self) -> list[str]:
        """The keys of typed values that are new since the last call, where none is taken."""
        if self.takes_typed:
            return []
        keys = list(self._kinds)[self._passed_over :]
        self._passed_over += len(keys)
        return keys

    def typed_key(self, name: str, scope: Scope, kind: str) -> str | None:
        """A backend's panel for a key shows one kind of value. None past the limit of keys."""
        key = curve_key(name, scope)
        if not self._admits(key):
            return None
        if (first := self._kinds.setdefault(key, "scalar" if self.knows(key) else kind)) != kind:
            raise BadValueError(
                f"its key already holds {first} values, and a key can hold only one kind. Give it "
                "another name."
            )
        return key

    def slot(self, name: str, scope: Scope, source: Source, reduce: str) -> int | None:
        """Returns None for a name whose key holds typed values, or is past the limit."""
        key = curve_key(name, scope)
        if not self._admits(key):
            return None
        if (kind := self._kinds.get(key, "scalar")) != "scalar":
            self._reporter.report(
                ("value", name),
                f"{name!r} was not logged: its key already holds {kind} values, and a key can "
                "hold only one kind. Give it another name.",
            )
            return None
        if scope.phase != "train":
            self.evaluated.add(key)
        # Results and rows of their own meet the batches' values only in the background.
        contest = (key, scope.as_given, source.is_result, source.is_result and scope.whole_epoch)
        if source.is_fallback or name in source.unasked:
            self._unasked.add(key)
            priority = _FALLBACK if source.is_fallback else _UNASKED
            reduce = self._reductions.get(key, reduce)
        else:
            priority = self._claim(key, contest, source, name)
            reduce = self._reduction(key, source, "sum" if name == source.count_name else reduce)
        if source.is_result:
            priority += _RESULT
        return KEYS.id_of(key, reduce) << PRIORITY_BITS | priority

    def _admits(self, key: str) -> bool:
        if key in self._keys:
            return True
        if len(self._keys) >= MAX_KEYS and not key.startswith(PRIVATE):
            self._reporter.report(
                "too many keys",
                f"The run has reached the limit of {MAX_KEYS:,} keys, so {key!r} and all further "
                "new ones are not written. Log many values as one callbacks.Histogram, Array or "
                "Table.",
            )
            return False
        self._keys.add(key)
        pattern, step = _NUMBER.sub("<n>", key), self._step()
        if pattern != key and self._newest_of.get(pattern) != step:
            self._newest_of[pattern] = step
            self._steps_with_a_new_one[pattern] += 1
            if self._steps_with_a_new_one[pattern] == _STEPS_WITH_A_NEW_ONE:
                self._reporter.report(
                    ("pattern", pattern),
                    f"New keys of the form {pattern!r} keep coming, each with a curve of its own. "
                    "If the number is the step or the epoch, leave it out of the name.",
                )
        return True

    def _claim(self, key: str, contest: Hashable, source: Source, name: str) -> int:
        if contest not in self._owners and key in self._unasked:
            self.revision += 1
        first_source, first_name = self._owners.setdefault(contest, (source, name))
        if (first_source, first_name) == (source, name):
            return _FIRST
        self._reporter.report(
            ("sources", key),
            f"{key!r} has two sources: {first_name!r} in {first_source.label} and {name!r} in "
            f"{source.label}. Where both give a value, the first is written. Rename or drop one.",
        )
        return _SECOND

    def _reduction(self, key: str, source: Source, wanted: str) -> str:
        reduce = self._reductions.setdefault(key, wanted)
        if reduce != wanted and not source.is_result:
            self._reporter.report(
                ("sources", key),
                f"{key!r} is logged with reduce={reduce!r} and with reduce={wanted!r}. All of its "
                f"values are reduced with {reduce!r}. To have both, give each its own name.",
            )
        return reduce
