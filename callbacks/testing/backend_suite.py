"""The tests that every backend passes, for the author of a new one."""

import contextlib
import math
import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..backends.destination import Destination
from ..hooks.callback_list import CallbackList
from .checks import Curve, PlannedError, check_curve, check_equal


class BackendSuite(ABC):
    """The promises that hold for every destination, as tests for pytest to collect from a subclass.

    Example:
        class TestMyBackend(BackendSuite):
            def make(self, folder, **options): ...
            def read(self, folder): ...
    """

    # Whether the steps that a resumed fit trains again take the place of the earlier ones.
    replaces_steps = False

    @abstractmethod
    def make(self, folder: Path, **options: Any) -> Destination:
        """A destination that writes under `folder`. `options` are the shared keywords."""

    @abstractmethod
    def read(self, folder: Path) -> Mapping[str, Curve]:
        """The only run's scalars, as `{key: [(step, value), ...]}`, by the backend's own reader."""

    def test_each_step_is_a_point(self, tmp_path: Path) -> None:
        losses = [(step * 37 % 101) / 4 for step in range(1, 301)]
        _fit(self._made(tmp_path), losses)
        check_curve("train/loss", self.read(tmp_path).get("train/loss"), list(enumerate(losses, 1)))

    def test_nan_is_a_value_like_any_other(self, tmp_path: Path) -> None:
        _fit(self._made(tmp_path), losses := [1.0, math.nan, -2.0])
        check_curve("train/loss", self.read(tmp_path).get("train/loss"), list(enumerate(losses, 1)))

    def test_a_spike_survives_a_window(self, tmp_path: Path) -> None:
        _fit(self._made(tmp_path, every=10), [901.0 if n == 13 else 1.0 for n in range(1, 26)])
        curves = self.read(tmp_path)
        check_curve("train/loss", curves.get("train/loss"), [(10, 1), (20, 91), (25, 1)])
        check_curve("max/train/loss", curves.get("max/train/loss"), [(10, 1), (20, 901), (25, 1)])

    def test_filters_choose_the_keys(self, tmp_path: Path) -> None:
        with CallbackList(self._made(tmp_path, include="train/*", exclude="*/noise")) as hooks:
            hooks.on_train_batch_end(0, {"loss": 1, "noise": 2, "grad/norm": 3})
        check_equal("The keys", set(self.read(tmp_path)), {"train/loss"})

    def test_an_evaluation_after_the_fit_reopens_its_run(self, tmp_path: Path) -> None:
        hooks = _fit(self._made(tmp_path, config={"lr": 0.5}), [1.0, 2.0])
        hooks.on_eval_end({"loss": 7})
        curves = self.read(tmp_path)
        check_curve("train/loss", curves.get("train/loss"), [(1, 1), (2, 2)])
        check_curve("eval/loss", curves.get("eval/loss"), [(2, 7)])

    def test_a_failed_fit_is_delivered_and_resumes_as_the_same_run(self, tmp_path: Path) -> None:
        with contextlib.suppress(PlannedError), CallbackList(self._made(tmp_path)) as hooks:
            for step in range(1, 5):
                hooks.on_train_batch_end(step, {"loss": 1})
                if step == 2:
                    state = hooks.state_dict()
            raise PlannedError
        _fit(self._made(tmp_path), [2.0] * 3, state)
        stale = [] if self.replaces_steps else [(3, 1), (4, 1)]
        expected = sorted([(1, 1), (2, 1), *stale, (3, 2), (4, 2), (5, 2)])
        check_curve("train/loss", sorted(self.read(tmp_path).get("train/loss", ())), expected)

    def test_a_pickled_copy_writes(self, tmp_path: Path) -> None:
        _fit(pickle.loads(pickle.dumps(self._made(tmp_path))), [3.0])
        check_curve("train/loss", self.read(tmp_path).get("train/loss"), [(1, 3)])

    def test_disabled_it_writes_nothing(self, tmp_path: Path) -> None:
        _fit(self._made(tmp_path, mode="disabled"), [1.0])
        written = [path for path in tmp_path.rglob("*") if path.is_dir() or path.stat().st_size]
        check_equal("The files", written, [])

    def _made(self, folder: Path, **options: Any) -> Destination:
        """Strict, so that a warning fails the test."""
        return self.make(folder, **{"every": 1, "strict": True, "close_timeout": 30, **options})


def _fit(
    destination: Destination, losses: Iterable[float], state: dict[str, Any] | None = None
) -> CallbackList:
    hooks = CallbackList(destination)
    if state is not None:
        hooks.load_state_dict(state)
    with hooks:
        for index, loss in enumerate(losses):
            hooks.on_train_batch_end(index, {"loss": loss})
    return hooks
