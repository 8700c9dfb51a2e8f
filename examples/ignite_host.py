"""Teaches the callbacks PyTorch Ignite, which has events and no list of callbacks."""

from ignite.engine import Engine, Events

import callbacks


class IgniteHost(callbacks.Host):
    """Each engine's step returns its logs, such as `{"loss": loss, "batch_size": len(x)}`."""

    label = "Ignite"

    def attach_trainer(self, trainer: Engine) -> None:
        self.trainer, hooks = trainer, self.hooks
        trainer.on(Events.STARTED)(self.begin)
        trainer.on(Events.EPOCH_STARTED)(lambda: hooks.on_epoch_begin(trainer.state.epoch - 1))
        trainer.on(Events.ITERATION_STARTED)(lambda: hooks.on_train_batch_begin(index(trainer)))
        trainer.on(Events.ITERATION_COMPLETED)(
            lambda: hooks.on_train_batch_end(index(trainer), trainer.state.output)
        )
        trainer.on(Events.EPOCH_COMPLETED)(lambda: hooks.on_epoch_end(trainer.state.epoch - 1))
        trainer.on(Events.COMPLETED)(lambda: hooks.on_train_end())
        trainer.on(Events.EXCEPTION_RAISED)(self.fail)

    def attach_evaluator(self, evaluator: Engine, name: str | None = None) -> None:
        hooks = self.hooks
        evaluator.on(Events.STARTED)(lambda: hooks.on_eval_begin({"name": name}))
        evaluator.on(Events.ITERATION_COMPLETED)(
            lambda: hooks.on_eval_batch_end(index(evaluator), evaluator.state.output)
        )
        evaluator.on(Events.COMPLETED)(lambda: hooks.on_eval_end(evaluator.state.metrics))

    def begin(self, trainer: Engine) -> None:
        state = trainer.state
        if state.epoch_length and state.max_epochs:
            self.total_steps = state.epoch_length * state.max_epochs
        self.hooks.start_at(state.iteration, state.epoch)  # Not 0 after Ignite's own resume.
        self.hooks.on_train_begin()

    def fail(self, trainer: Engine, error: BaseException) -> None:
        self.hooks.on_failure(error)
        raise error

    def request_stop(self) -> None:
        self.trainer.terminate()

    def current_batch(self) -> object:
        return self.trainer.state.batch


def index(engine: Engine) -> int:
    state = engine.state
    return (state.iteration - 1) % (state.epoch_length or state.iteration)
