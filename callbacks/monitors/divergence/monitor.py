"""Drives the search for a divergence from a fit's hooks, and reports what it finds."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ..._utils.arguments import check_version, checked_amount, checked_folder, checked_steps
from ..._utils.problems import describe, warn
from ..._utils.storage import as_folder, replacing
from ..._utils.tensors import cuda
from ...hooks.callback import Logs
from ...hooks.fit import Fit
from ...values.notices import Alert
from ..copies import copies_in, is_news
from ..monitor import NO_MODEL, Monitor
from .finding import Divergence

if TYPE_CHECKING:
    from .judge import Verdict
    from .records import KeptBatch
    from .watch import Watch

_SECONDS_TO_JUDGE = 30.0  # The device may be what has failed.
_IF_IT_STOPS = {
    "loss": " Training stops.",
    "gradient": " Training stops once a logged value is not finite.",
}

_stopping: WeakSet[Fit] = WeakSet()


class DivergenceMonitor(Monitor):
    """Traces the first NaN or inf, or a spike of the loss, to its step, its layer and its batch.

    A finding is added to `.findings`, and is a warning and the alert `alerts/divergence`. Its batch
    is saved among the run's files. No step waits, and training's results do not change.

    | Key | Meaning, with `every` |
    |---|---|
    | `activation_scale/<layer>` | The root mean square of a layer's output |
    | `dead_units/<layer>` | The share of its units that were near zero for the whole batch |

    Args:
        every: Logs those two keys at each step that is a multiple of this.
        spike_deviations: How many standard deviations of the loss make a spike, or None for none.
        steps: How many steps' loss, gradient norm and rate a finding has.
        max_mib: The most memory that the copies of batches take, on the batches' device.
        dir: Where a batch goes if no destination keeps files, and on other ranks than 0.

    Attributes:
        findings: This rank's `Divergence`s, of the running or the last fit.

    Example:
        monitor = DivergenceMonitor()
        model.fit(train_data, callbacks=[*standard(), monitor])
        for finding in monitor.findings:
            print(finding.step, finding.layer, finding.batch_path)
    """

    works_when = "enabled"
    optional_hooks = ("on_gradients",)
    not_copied = ("_watch",)

    def __init__(
        self,
        every: int | None = None,
        *,
        spike_deviations: float | None = 10.0,
        steps: int = 20,
        max_mib: float = 256,
        dir: str | os.PathLike[str] = "runs",
    ) -> None:
        self.findings: list[Divergence] = []
        self._every = None if every is None else checked_steps("every", every)
        is_off = spike_deviations is None
        self._deviations = None if is_off else checked_amount("spike_deviations", spike_deviations)
        self._steps = checked_steps("steps", steps)
        self._max_bytes = int(checked_amount("max_mib", max_mib) * 2**20)
        self._folder = Path(checked_folder("dir", dir))
        self._highest_loss = -math.inf
        self._watch: Watch | None = None

    def begin_observing(self) -> None:
        if self.running_fit.progress.training:
            self.findings = []

    def on_train_begin(self, logs: Logs | None = None) -> None:
        from .judge import Judge
        from .watch import Watch

        fit, self._has_seen_a_step = self.running_fit, False
        self._began = time.strftime("%Y%m%d-%H%M%S")
        if self.loop.step == 0:
            self._highest_loss = -math.inf
        if self.loop.model is None:
            self.warn_once(NO_MODEL)
        judge = Judge(self._steps, self._deviations, fit.world_size == 1, self._highest_loss)
        self._watch = Watch(fit, judge, self._max_bytes, self._add_finding, self._report)
        fit.call_at_close(self._close)
        self._plan_statistics()

    def on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        with self._watching() as watch:
            if watch is not None:
                watch.begin_batch((logs or {}).get("batch"))

    def on_gradients(self) -> None:
        with self._watching() as watch:
            if watch is not None:
                watch.note_gradients()

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        with self._watching() as watch:
            if watch is None:
                return
            if not self._has_seen_a_step:
                self._has_seen_a_step = True
                self._say_what_is_hidden(watch, logs or {})
            if watch.layers is not None and watch.layers.statistics:
                self.running_fit.log(watch.layers.statistics)
            watch.end_batch(logs or {})
            self._plan_statistics()

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        if self._watch is not None:
            self._watch.pause()

    def on_eval_end(self, logs: Logs | None = None) -> None:
        if self._watch is not None:
            self._watch.resume()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._close()

    def on_failure(self, error: BaseException) -> None:
        self.cut_short(error)

    def cut_short(self, error: BaseException) -> None:
        """Ends the watch with the step under way, which may be the bad one."""
        with self._watching() as watch:
            if watch is not None and isinstance(error, Exception):
                watch.end_batch({}, is_cut_short=True)
        self._close()

    def state_dict(self) -> dict[str, Any]:
        highest = self._highest_loss if self._watch is None else self._watch.judge.highest_loss
        return {"version": 1, "highest_loss": highest if math.isfinite(highest) else None}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version(state_dict, 1)
        highest = state_dict["highest_loss"]
        self._highest_loss = -math.inf if highest is None else highest

    def settle(self) -> None:
        """Waits until `findings` covers every batch that has ended."""
        if (watch := self._watch) is not None:
            watch.settle(_SECONDS_TO_JUDGE)

    @contextlib.contextmanager
    def _watching(self) -> Iterator["Watch | None"]:
        if self._watch is not None and self._watch.is_over:
            self._close()
        try:
            yield None if cuda.capturing() else self._watch  # Nothing has a value yet.
        except Exception as error:
            self._report(error)
            self._close()

    def _close(self) -> None:
        if (watch := self._watch) is not None:
            watch.close(_SECONDS_TO_JUDGE)
            self._watch, self._highest_loss = None, watch.judge.highest_loss

    def _plan_statistics(self) -> None:
        if self._every and self._watch is not None and self._watch.layers is not None:
            self._watch.layers.statistics = None if (self.loop.step + 1) % self._every else {}

    def _say_what_is_hidden(self, watch: "Watch", logs: Logs) -> None:
        layers = watch.layers
        if layers is None and self.loop.model is not None:
            self.warn_once(
                "sees the layers of torch modules only. It names the step and the batch."
            )
        elif layers is not None and (layers.has_compiled_parts or not layers.has_seen_a_leaf):
            self.warn_once(
                "cannot see inside compiled code, so a finding may lack its layer. It still has "
                "the step and the batch. To find the layer, run the saved batch with no compiling."
            )
        if "loss" not in logs and self.running_fit.layout.is_last_stage:
            self.warn_once('finds no "loss" in the logs, and so watches the gradients alone.')

    def _report(self, problem: str | Exception) -> None:
        if isinstance(problem, Exception):
            problem = f"has stopped after a fault ({describe(problem)}). Training goes on."
        self.warn_once(problem)

    def _add_finding(self, step: int, verdict: "Verdict") -> None:
        fit, watch = self.running_fit, self._watch
        assert watch is not None
        if verdict.kind is None:
            return self.warn_once(
                f"saw the gradients go bad at step {step}, but not begin to on rank "
                f"0. Look for another rank's finding. {verdict.where}"
            )
        where = f" on rank {fit.rank}" * (fit.world_size > 1)
        path, indices, remark = self._save(verdict.batch, step)
        cause = " ".join(
            filter(None, [f"{verdict.what} at step {step}{where}.", verdict.where, remark])
        )
        history = list(watch.judge.history)
        finding = Divergence(
            verdict.kind, step, fit.rank, verdict.layer, path, indices, history, cause
        )
        self.findings.append(finding)
        if is_news(fit, (DivergenceMonitor, verdict.kind, step)):
            ending = _IF_IT_STOPS.get(verdict.kind, "") if fit in _stopping else ""
            text = str(dataclasses.replace(finding, cause=cause + ending))
            warn(f"Alert: {text}")
            self.log_at(step, {"alerts/divergence": Alert(text)})

    def _save(self, kept: "KeptBatch | None", step: int) -> tuple[Path | None, Any, str]:
        """The batch's file, its examples' indices, and a remark."""
        import torch

        from . import batches

        if kept is None:
            return None, None, 'No batch was seen: pass {"batch": batch} to on_train_batch_begin.'
        if kept.content is None:
            return None, None, "Its batch was not kept, for want of memory: raise max_mib."
        batch = batches.on_the_cpu(kept.content)
        origin = batches.origin_of(batch, kept.candidates)
        if origin is not None and not kept.is_whole:
            batch = batches.on_the_cpu(batches.copied(origin.batch))
        place = batches.first_non_finite(batch)
        remark = f"The batch itself holds NaN or inf, first at {place}." if place else ""
        fit, indices = self.running_fit, origin and origin.indices()
        name = f"batch-step{step}{f'-rank{fit.rank}' * bool(fit.rank)}.pt"
        path = self._folder / f"{self._began}-{os.getpid()}-{name}"
        if fit.files_folder is not None:
            path = as_folder(fit.files_folder).absolute() / name
        try:
            with replacing(path) as file:
                torch.save(batch, file)
        except OSError as error:
            return None, indices, f"{remark} It could not be saved ({describe(error)}).".lstrip()
        return path, indices, remark


def note_stop_at_non_finite(fit: Fit) -> None:
    """A finding's alert takes the place of the one that would have said so."""
    _stopping.add(fit)


def findings_so_far(fit: Fit) -> list[Divergence]:
    found = (finding for monitor in _monitors_in(fit) for finding in monitor.findings)
    return list({(finding.kind, finding.step): finding for finding in found}.values())


def settled_findings(fit: Fit, error: BaseException | None = None) -> list[Divergence]:
    """Of every batch that has ended, and after an `error` of the one that it has cut short."""
    for monitor in _monitors_in(fit):
        if error is not None:
            monitor.cut_short(error)
        monitor.settle()
    return findings_so_far(fit)


def _monitors_in(fit: Fit) -> list[DivergenceMonitor]:
    return copies_in(fit, DivergenceMonitor) if fit.progress.training else []
