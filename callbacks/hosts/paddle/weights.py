"""Paddle counts no steps, so a model's weights tell from where a fit goes on."""

import hashlib
import weakref

import paddle

from ..._utils.problems import warn
from ...hooks.hooks import Hooks

_VALUES_A_PARAMETER = 256
_UNKNOWN = (
    "The model's weights are none that run {!r} has had at an epoch's end or at a model.save(), so "
    "their step is not known. The run goes on after its last whole epoch, at step {}. Resume from "
    "a checkpoint that model.save() wrote, or give a new training another name."
)

# The digest of each model's weights when its last fit ended, with the step and the next epoch.
_ends: weakref.WeakKeyDictionary[paddle.Model, tuple[str, tuple[int, int]]]
_ends = weakref.WeakKeyDictionary()


class Weights:
    """Reading them costs no wait of its own, since Paddle reads each batch's loss."""

    def __init__(self, hooks: Hooks, model: paddle.Model) -> None:
        self._hooks, self._model = hooks, model

    def position(self) -> tuple[int, int]:
        """The step and the epoch at which the next fit begins."""
        hooks = self._hooks
        if (loaded := hooks.loaded_position) is not None:
            return loaded
        digest, position = _ends.get(self._model, (None, (0, 0)))
        if digest is not None and hooks.may_go_on and digest == self._digest():
            return position
        if (run := hooks.named_run()) is None:
            return 0, 0
        if (known := run.weights.get(self._digest())) is not None:
            return known
        if run.next_epoch and run.weights and hooks.loop.rank == 0:
            warn(_UNKNOWN.format(run.name, run.next_epoch[0]))
        return run.next_epoch or (0, 0)

    def note(self, next_epoch: int) -> None:
        """In the record of a run that `continue_run` names, for a job that restarts from here."""
        if (fit := self._hooks.fit) is not None and self._hooks.continue_run:
            digest = self._digest()
            for worker in filter(None, (handle.worker for handle in fit.runner.backends)):
                worker.context.run.note_weights(digest, fit.progress.step, next_epoch)
                worker.save_record()

    def note_end(self, next_epoch: int) -> None:
        if (fit := self._hooks.fit) is not None and not fit.is_idle:
            _ends[self._model] = (self._digest(), (fit.progress.step, next_epoch))

    def _digest(self) -> str:
        """Of a sample of each parameter. A static graph's have no values to read."""
        digest = hashlib.sha256()
        for parameter in self._model.parameters() if paddle.in_dynamic_mode() else ():
            values = parameter.detach().flatten()
            stride = max(values.shape[0] // _VALUES_A_PARAMETER, 1)
            digest.update(values[::stride].numpy().tobytes())
        return digest.hexdigest()[:16]
