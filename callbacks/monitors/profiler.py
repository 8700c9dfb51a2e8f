"""Traces single steps with torch's profiler."""

import itertools
import json
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from .._utils.arguments import checked_flag, checked_folder
from .._utils.problems import describe
from .._utils.tensors.private import is_profiling
from .._utils.threads import start_thread
from ..compat.tensorflow.timer import timer_of
from ..hooks.callback import Logs
from ..values.table import Table
from .copies import copies_in
from .monitor import Monitor
from .parameters import named_parameters, torch_parameters

if TYPE_CHECKING:
    import torch

_TOP_OPERATORS = 20
_COLUMNS = ["operator", "calls", "self CPU ms", "self device ms"]


class Profiler(Monitor):
    """Traces single steps with `torch.profiler`: the fit's second, and then one on its timer.

    Each trace is `<output_dir>/timeline-<step>.json`, for Perfetto or `chrome://tracing`; off rank
    0, `timeline-<step>-rank<rank>.json`. A name that is taken gets `-v1`. Ending a trace waits for
    the device.

    | Key | Meaning |
    |---|---|
    | `profile/top_operators` | A table of those that took longest |

    Args:
        save_steps, save_secs: The distance between traces. Set exactly one.
        output_dir: The traces' folder.
        show_dataflow: Whether a trace has the operators' input shapes, and arrows between them.
        show_memory: Whether it has allocations too.
    """

    not_copied = ("_profile", "_saving")

    def __init__(
        self,
        save_steps: int | None = None,
        save_secs: float | None = None,
        output_dir: str | os.PathLike[str] = "",
        show_dataflow: bool = True,
        show_memory: bool = False,
    ) -> None:
        self._timer = timer_of(save_secs=save_secs, save_steps=save_steps)
        self._folder = Path(checked_folder("output_dir", output_dir))
        checked_flag("show_dataflow", show_dataflow)
        checked_flag("show_memory", show_memory)
        self._show_dataflow, self._show_memory = show_dataflow, show_memory
        self._profile: torch.profiler.profile | None = None
        self._saving: threading.Thread | None = None
        self._first_step = 0
        self._is_on = True

    @property
    def is_tracing(self) -> bool:
        """Another `Profiler` then takes its trace at a later step."""
        return self._profile is not None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._timer.reset()
        model, self._first_step = self.loop.model, self.loop.step
        self._is_on = bool(torch_parameters(model) or not named_parameters(model))
        if not self._is_on:
            self.warn_once(
                "records no traces: it can profile only PyTorch models, and this is not one."
            )

    def on_update(self) -> None:
        if (profile := self._stop()) is not None:
            self._timer.update_last_triggered_step(step := self.loop.step)
            self._saving = start_thread("profiler", self._save, profile, step, holds_exit=True)
        self._start_if_due()

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        self._stop()  # An evaluation is no part of the step.

    def on_eval_end(self, logs: Logs | None = None) -> None:
        self._start_if_due()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._stop()
        self._wait_for_the_last_trace()

    def on_failure(self, error: BaseException) -> None:
        self.on_train_end()

    def _start_if_due(self) -> None:
        progress = self.running_fit.progress
        is_past_the_first = progress.training and progress.step > self._first_step
        if not (self._is_on and is_past_the_first):
            return
        if not self._timer.should_trigger_for_step(progress.step + 1):
            return
        import torch

        if (is_taken := is_profiling()) is None:
            self._is_on = False
            return
        if is_taken:
            if not any(one.is_tracing for one in copies_in(self.running_fit, Profiler)):
                self.warn_once("skips its traces while another profiler runs.")
            return
        self._wait_for_the_last_trace()
        activities = [torch.profiler.ProfilerActivity.CPU]
        if torch.cuda.is_initialized():
            activities.append(torch.profiler.ProfilerActivity.CUDA)
        self._profile = torch.profiler.profile(
            activities=activities,
            record_shapes=self._show_dataflow,
            profile_memory=self._show_memory,
        )
        self._profile.start()

    def _stop(self) -> "torch.profiler.profile | None":
        profile, self._profile = self._profile, None
        if profile is not None:
            profile.stop()
        return profile

    def _wait_for_the_last_trace(self) -> None:
        if self._saving is not None:
            self._saving.join()
            self._saving = None

    def _save(self, profile: "torch.profiler.profile", step: int) -> None:
        rank = self.loop.rank
        stem = f"timeline-{step}{f'-rank{rank}' if rank else ''}"
        paths = (self._folder / f"{stem}{f'-v{n}' if n else ''}.json" for n in itertools.count())
        path = next(path for path in paths if not os.path.exists(path))
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            profile.export_chrome_trace(str(path))
            if not self._show_dataflow:
                trace = json.loads(path.read_text("utf-8", "replace"))
                trace["traceEvents"] = [e for e in trace["traceEvents"] if e["ph"] not in "stf"]
                path.write_text(json.dumps(trace), "utf-8")
            rows = [
                [op.key, op.count, op.self_cpu_time_total / 1e3, op.self_device_time_total / 1e3]
                for op in profile.key_averages()
            ]
        except Exception as error:
            self.warn_once(f"could not save {path} ({describe(error)}).")
            return
        rows.sort(key=lambda row: -row[2] - row[3])
        self.log_at(step, {"profile/top_operators": Table(rows[:_TOP_OPERATORS], _COLUMNS)})
