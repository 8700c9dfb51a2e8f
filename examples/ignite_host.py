"""Teaches the callbacks PyTorch Ignite, which has events and no list of callbacks."""

from ignite.engine import Engine, Events

import callbacks


class IgniteHost(callbacks.Host):
    """Each engine's step returns its logs, such as `{"loss": loss, "batch_size": len(x)}`."""

    label, trainer = "Ignite", None

    def attach_trainer(self, trainer: Engine) -> None:
        self.trainer, hooks = trainer, self.hooks
        trainer.on(Events.STARTED)(self.begin)
        trainer.on(Events.EPOCH_STARTED)(lambda: hooks.on_epoch_begin(trainer.state.epoch - 1))
        trainer.on(Events.ITERATION_STARTED)(lambda: hooks.on_train_batch_begin(index(trainer)))
        trainer.on(Events.ITERATION_COMPLETED)(self.catch_up)
        trainer.on(Events.EPOCH_COMPLETED)(lambda: hooks.on_epoch_end(trainer.state.epoch - 1))
        trainer.on(Events.COMPLETED | Events.TERMINATE)(lambda: hooks.on_train_end())
        trainer.on(Events.EXCEPTION_RAISED)(self.fail)

    def attach_evaluator(self, evaluator: Engine, name: str | None = None) -> None:
        hooks = self.hooks
        evaluator.on(Events.STARTED)(lambda: hooks.on_eval_begin({"name": name}))
        evaluator.on(Events.ITERATION_COMPLETED)(
            lambda: hooks.on_eval_batch_end(index(evaluator), evaluator.state.output)
        )
        evaluator.on(Events.COMPLETED)(lambda: hooks.on_eval_end(evaluator.state.metrics))
        evaluator.on(Events.EXCEPTION_RAISED)(self.fail)

    def begin(self, trainer: Engine) -> None:
        state = trainer.state
        self.total_steps = (state.epoch_length or 0) * (state.max_epochs or 0) or None
        self.hooks.start_at(state.iteration, state.epoch)  # Not 0 after Ignite's own resume.
        self.hooks.on_train_begin()

    def catch_up(self) -> None:
        """Also called before an evaluation, whose handler may come before ours."""
        trainer = self.trainer
        is_done = trainer is not None and trainer.last_event_name == Events.ITERATION_COMPLETED
        if is_done and trainer.state.iteration > self.hooks.loop.step:
            self.hooks.on_train_batch_end(index(trainer), trainer.state.output)

    def fail(self, engine: Engine, error: BaseException) -> None:
        self.hooks.on_failure(error) if engine is self.trainer else self.hooks.cancel_evaluation()
        raise error

    def request_stop(self) -> None:
        self.trainer.terminate()


def index(engine: Engine) -> int:
    return (engine.state.iteration - 1) % (engine.state.epoch_length or engine.state.iteration)
