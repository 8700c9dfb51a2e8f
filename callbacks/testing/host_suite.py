"""The tests that every host passes, for the author of a new one."""

import copy
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, cast

from ..hooks.binding import RESERVED
from ..hooks.callback import Callback
from ..hooks.callback_list import CallbackList
from ..hooks.current_fit import log
from ..hooks.loop import Loop
from .checks import PlannedError, check_curve, check_equal
from .doubles import MemoryCallback

_TRAINING_HOOKS = (
    *("on_train_begin", "on_epoch_begin", "on_train_batch_begin", "on_update"),
    *("on_train_batch_end", "on_epoch_end", "on_train_end"),
)
_EVALUATION_HOOKS = ("on_eval_begin", "on_eval_batch_end", "on_eval_end")


def _calling(action: Callable[[str, Loop], object], *hooks: str) -> Callback:
    """A callback that calls `action(hook, loop)` in each of the hooks."""

    def method(hook: str) -> Callable[..., None]:
        def call(callback: Callback, *args: Any) -> None:
            action(hook, callback.loop)

        return call

    return cast(Callback, type("Calls", (Callback,), {hook: method(hook) for hook in hooks})())


class HostSuite(ABC):
    """The promises that hold in every fit loop, as tests for pytest to collect from a subclass.

    Example:
        class TestMyLoop(HostSuite):
            def fit(self, callbacks, epochs): ...
            def evaluate(self, callbacks): ...
    """

    # False for a loop that has no epochs. `fit` then makes at least 3 updates for each of `epochs`.
    has_epochs = True

    @abstractmethod
    def fit(self, callbacks: list[Callback], epochs: int) -> list[float]:
        """Trains a new model, with at least 3 updates an epoch, no accumulation and no evaluation.

        Returns each update's loss, taken from the loop and not from the callbacks.
        """

    def evaluate(self, callbacks: list[Callback]) -> float:
        """Evaluates a new model, on batches of unequal size. Returns the loss over all examples.

        Leave it out for a loop that only evaluates inside its fit. A hand-written one stands in.
        """
        hooks = CallbackList(callbacks)
        hooks.on_eval_begin()
        hooks.on_eval_batch_end(0, {"loss": 1.0, "batch_size": 3})
        hooks.on_eval_batch_end(1, {"loss": 5.0, "batch_size": 1})
        hooks.on_eval_end()
        return 2.0

    def test_each_update_has_its_loss(self) -> None:
        losses = self.fit([memory := _memory()], 2)
        check_curve("train/loss", memory.curves.get("train/loss"), list(enumerate(losses, 1)))
        check_equal("The runs and their error", (len(memory.runs), memory.error), (1, None))

    def test_hooks_come_in_order_and_see_the_step_and_the_epoch(self) -> None:
        calls: list[tuple[str, int, int]] = []
        hooks = self._training_hooks()
        noting = _calling(lambda hook, loop: calls.append((hook, loop.step, loop.epoch)), *hooks)
        steps = len(self.fit([noting], 2)) // 2
        expected = [("on_train_begin", 0, 0)]
        for epoch in range(2):
            expected.append(("on_epoch_begin", epoch * steps, epoch))
            for step in range(epoch * steps + 1, (epoch + 1) * steps + 1):
                expected.append(("on_train_batch_begin", step - 1, epoch))
                expected += [("on_update", step, epoch), ("on_train_batch_end", step, epoch)]
            expected.append(("on_epoch_end", (epoch + 1) * steps, epoch))
        if not self.has_epochs:
            expected = [(hook, step, 0) for hook, step, _ in expected if hook in hooks]
        check_equal("The hooks", calls[:-1], expected)
        check_equal("The last hook", calls[-1][:2], ("on_train_end", 2 * steps))

    def test_log_reaches_the_fit_at_the_step_of_its_batch(self) -> None:
        logs = _calling(lambda _, loop: log({"next": loop.step + 1}), "on_train_batch_begin")
        steps = range(1, len(self.fit([memory := _memory(), logs], 1)) + 1)
        check_curve("train/next", memory.curves.get("train/next"), [(n, n) for n in steps])

    def test_a_requested_stop_ends_the_fit_in_good_order(self) -> None:
        stops = _calling(
            lambda _, loop: loop.request_stop() if loop.step == 2 else None, "on_update"
        )
        self.fit([memory := _memory(), stops], 3)
        steps = [step for step, _ in memory.curves["train/loss"]]
        check_equal("The steps", (steps, memory.error), ([1, 2], None))

    def test_a_callbacks_exception_propagates_and_the_failed_run_is_delivered(self) -> None:
        def fail(hook: str, loop: Loop) -> None:
            if loop.step == 2:
                raise PlannedError

        memory = _memory()
        try:
            self.fit([memory, _calling(fail, "on_update")], 1)
        except PlannedError as error:
            check_equal("The run's error", memory.error, error)
        else:
            raise AssertionError("The loop has swallowed a callback's exception.")
        check_equal("The steps", [step for step, _ in memory.curves["train/loss"]], [1, 2])

    def test_callbacks_that_are_used_again_start_a_new_run(self) -> None:
        memory = _memory()
        expected = [point for _ in range(2) for point in enumerate(self.fit([memory], 1), 1)]
        check_curve("train/loss", memory.curves["train/loss"], expected)
        check_equal("The number of runs", len({run.id for run in memory.runs}), 2)

    def test_an_evaluation_with_no_fit_is_a_run_at_step_0(self) -> None:
        loss = self.evaluate([memory := _memory()])
        check_curve("eval/loss", memory.curves.get("eval/loss"), [(0, loss)])

    def test_an_evaluation_inside_any_hook_leaves_training_as_it_was(self) -> None:
        def evaluate(hook: str, loop: Loop) -> None:
            log({hook: 1})
            expected.setdefault(loop.step, self.evaluate([memory]))  # A step has one point.
            log({f"{hook}_after": 2})

        memory, reference = _memory(), _memory()
        expected: dict[int, float] = {}
        hooks = self._training_hooks()
        only_logs = _calling(lambda hook, _: log({hook: 1, f"{hook}_after": 2}), *hooks)
        self.fit([reference, only_logs], 1)
        losses = self.fit([memory, _calling(evaluate, *hooks)], 1)
        curves = memory.curves
        check_curve("train/loss", curves.get("train/loss"), list(enumerate(losses, 1)))
        check_curve("eval/loss", curves.get("eval/loss"), list(expected.items()))
        for key in (key for key in reference.curves if key.startswith("train/on_")):
            check_curve(key, curves.get(key), reference.curves[key])
        check_equal("The runs and their error", (len(memory.runs), memory.error), (1, None))

    def test_an_evaluation_inside_another_leaves_that_one_as_it_was(self) -> None:
        def evaluate(hook: str, loop: Loop) -> None:
            if not is_inside:
                is_inside.append(True)
                self.evaluate([memory])
                is_inside.clear()

        memory = _memory()
        is_inside: list[bool] = []
        loss = self.evaluate([memory, _calling(evaluate, *_EVALUATION_HOOKS)])
        # All gave the same result. One that differed would have a numbered key.
        check_curve("eval/loss", memory.curves["eval/loss"], [(0, loss)])
        check_equal("A second result", memory.curves.get("eval/loss_2"), None)

    def test_callbacks_can_be_copied_in_the_middle_of_a_fit(self) -> None:
        def take_copies(hook: str, loop: Loop) -> None:
            if loop.step == 1:
                copies.extend([copy.deepcopy(memory), pickle.loads(pickle.dumps(memory))])

        memory = _memory()
        copies: list[MemoryCallback] = []
        self.fit([memory, _calling(take_copies, "on_update")], 1)
        for one in copies:
            one.rows.clear()
            losses = self.fit([one], 1)
            check_curve("A copy's train/loss", one.curves["train/loss"], list(enumerate(losses, 1)))

    def test_a_callback_gets_one_reserved_attribute_and_no_other(self) -> None:
        plain, seen = Callback(), set[str]()
        self.fit([plain, _memory(), _calling(lambda *_: seen.update(vars(plain)), "on_update")], 1)
        check_equal("The attributes", seen | set(vars(plain)), {RESERVED})

    def _training_hooks(self) -> list[str]:
        return [hook for hook in _TRAINING_HOOKS if self.has_epochs or "epoch" not in hook]


def _memory() -> MemoryCallback:
    """Strict, so that a warning fails the test."""
    return MemoryCallback(strict=True)
