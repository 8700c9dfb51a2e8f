"""The public suite, on every built-in host and on two that are built from public names alone."""

import runpy
from pathlib import Path

import pytest
import torch
from ignite.engine import Events

import callbacks
from callbacks.testing import HostSuite
from tests.support.hosts import HOSTS
from tests.support.regression import LR, batch_logs, batches, expected_curves, new_net

TRAIN, EVALUATION = batches([4, 4, 2]), batches([5, 2], seed=1)


def true_losses(epochs):
    return [loss for _, loss in expected_curves(TRAIN, None, epochs, 1)["train/loss"]]


def true_evaluation_loss():
    whole = tuple(map(torch.cat, zip(*EVALUATION, strict=True)))
    return batch_logs(new_net(), whole)["loss"].item()


def step_of(net, optimizer=None):
    def step(engine, batch):
        logs = batch_logs(net, batch)
        if optimizer is not None:
            logs["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
        return {**logs, "batch_size": len(batch[0])}

    return step


class TestBuiltIn(HostSuite):
    @pytest.fixture(autouse=True, params=[name for name in HOSTS if "pytorch" not in name])
    def host(self, request):
        self.make = HOSTS[request.param]

    def fit(self, callbacks, epochs):
        self.make().fit(new_net(), callbacks, TRAIN, epochs=epochs)
        return true_losses(epochs)

    def evaluate(self, callbacks):
        with torch.inference_mode(False):
            self.make().evaluate(new_net(), callbacks, EVALUATION)
        return true_evaluation_loss()


class TestIgniteExample(HostSuite):
    @pytest.fixture(autouse=True)
    def example(self):
        example = runpy.run_path(str(Path(__file__).parents[2] / "examples/ignite_host.py"))
        self.host, self.engine = example["IgniteHost"], example["Engine"]

    def fit(self, callbacks, epochs):
        optimizer = torch.optim.SGD((net := new_net()).parameters(), LR)
        trainer = self.engine(step_of(net, optimizer))
        self.host(callbacks, model=net, optimizer=optimizer).attach_trainer(trainer)
        trainer.run(TRAIN, max_epochs=epochs)
        return true_losses(epochs)

    def evaluate(self, callbacks):
        evaluator = self.engine(step_of(net := new_net()))
        self.host(callbacks, model=net).attach_evaluator(evaluator)
        evaluator.run(EVALUATION)
        return true_evaluation_loss()

    def test_an_evaluation_before_our_handler_has_its_step_and_a_failed_one_is_dropped(self):
        def evaluates():
            with pytest.raises(RuntimeError):
                failing.run([EVALUATION[0], (torch.ones(2, 5), torch.ones(2, 1))])
            callbacks.log({"after": 1})
            evaluator.run(EVALUATION)

        trainer, evaluator, failing = (self.engine(step_of(new_net())) for _ in range(3))
        trainer.on(Events.ITERATION_COMPLETED(every=2))(evaluates)
        host = self.host(memory := callbacks.testing.MemoryCallback())
        host.attach_trainer(trainer)
        host.attach_evaluator(evaluator)
        host.attach_evaluator(failing)
        trainer.run(TRAIN)
        assert memory.curves["eval/loss"] == [(2, pytest.approx(true_evaluation_loss()))]
        assert (memory.curves["train/after"], len(memory.curves["train/loss"])) == ([(2, 1)], 3)


LIBRARY = """
class Runner:
    def __init__(self, callbacks):
        self.callbacks, self.stopped = callbacks, False

    def call(self, name, *args):
        for callback in self.callbacks:
            getattr(callback, name)(*args)

    def run(self, step, data, passes, kind):
        self.call(f"on_{kind}_start")
        for number in range(passes):
            self.call("on_pass_start", kind, number)
            for index, batch in enumerate(data):
                self.call("on_item_start", kind, index)
                self.call("on_item_end", kind, index, step(self, batch))
                if self.stopped:
                    return self.call("on_finish", kind)
            self.call("on_pass_end", kind, number)
        self.call("on_finish", kind)
"""


class RunnerHost(callbacks.ListHost):
    called_from = ("some_library",)
    begins = ("on_learn_start", "on_score_start")

    def request_stop(self):
        self.dispatcher.stopped = True

    def on_learn_start(self):
        self.hooks.on_train_begin()

    def on_score_start(self):
        self.hooks.on_eval_begin()

    def on_pass_start(self, kind, number):
        if kind == "learn":
            self.hooks.on_epoch_begin(number)

    def on_pass_end(self, kind, number):
        if kind == "learn":
            self.hooks.on_epoch_end(number)

    def on_item_start(self, kind, index):
        if kind == "learn":
            self.hooks.on_train_batch_begin(index)

    def on_item_end(self, kind, index, logs):
        end = self.hooks.on_train_batch_end if kind == "learn" else self.hooks.on_eval_batch_end
        end(index, logs)

    def on_finish(self, kind):
        self.hooks.on_train_end() if kind == "learn" else self.hooks.on_eval_end()


class TestAnotherLibrarysList(HostSuite):
    def runner(self, callbacks):
        exec(LIBRARY, library := {"__name__": "some_library.runner"})
        return library["Runner"](callbacks)

    def fit(self, callbacks, epochs):
        optimizer = torch.optim.SGD((net := new_net()).parameters(), LR)
        self.runner(callbacks).run(step_of(net, optimizer), TRAIN, epochs, "learn")
        return true_losses(epochs)

    def evaluate(self, callbacks):
        self.runner(callbacks).run(step_of(new_net()), EVALUATION, 1, "score")
        return true_evaluation_loss()


def test_the_suite_fails_a_loop_that_repeats_a_stale_loss():
    class Stale(HostSuite):
        def fit(self, suite, epochs):
            with callbacks.CallbackList(suite) as hooks:
                for index in range(3):
                    hooks.on_train_batch_end(index, {"loss": 1.0})
            return [1.0, 2.0, 3.0]

        evaluate = None

    with pytest.raises(AssertionError, match=r"train/loss: expected \[\(1, 1.0\), \(2, 2.0\)"):
        Stale().test_each_update_has_its_loss()
