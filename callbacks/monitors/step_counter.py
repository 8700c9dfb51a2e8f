"""Counts and times the steps, for the job's throughput."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._utils.arguments import checked_amount
from .._utils.tensors.scalars import is_tensor
from .._utils.tensors.tokens import tokens_in
from .._utils.tensors.uncompiled import uncompiled
from ..compat.tensorflow.own_writer import Folder
from ..compat.tensorflow.timer import trigger_of
from ..hooks.callback import Logs
from ..values.keys import BATCH_SIZE, COUNTED_TOKENS, INPUT_TOKENS, SAMPLES, TOKENS
from ..values.scalars.rows import Rows
from . import throughput
from .copies import copies_in, leads
from .flops.start import start_meter
from .parameters import torch_parameters
from .stopwatch import Stopwatch
from .writing_monitor import WritingMonitor

if TYPE_CHECKING:
    from torch.utils.hooks import RemovableHandle

    from .flops.meter import FlopMeter

_OWN_TIME, _BOTH_TIMES = (throughput.OWN_TIME,), (throughput.SECONDS, throughput.OWN_TIME)


class StepCounter(WritingMonitor):
    """Logs the whole job's speed. Evaluations and checkpoints are left out of the time.

    | Key | Meaning |
    |---|---|
    | `global_step/sec` | Updates a second |
    | `throughput/samples_per_sec`, `throughput/tokens_per_sec` | Over all ranks |
    | `throughput/tokens_per_sec_per_device` | That, over the number of ranks |
    | `throughput/total_samples`, `throughput/total_tokens` | So far; at every step |
    | `throughput/seconds_left` | At this speed, where the fit's length is known |
    | `throughput/mfu` | The share of the devices' peak FLOP/s that the model uses |
    | `ranks/slowest`, `ranks/slowest_step_time` | The rank whose own work on a step took longest |

    Samples are the logs' `batch_size`. Tokens are the logs' `tokens`, or what you give to
    `callbacks.log({"tokens": n}, reduce="sum")`, or else the batch's `input_ids` that its
    `attention_mask` keeps. Ranks that share a batch count it once.

    MFU needs no argument for a torch model on a GPU that is in Lightning's table of peaks. A
    figure that you give wins over the one that would be found.

    Args:
        every_n_steps, every_n_secs: How often the rates are logged. Set at most one.
        output_dir, summary_writer: It also writes there, by itself. The writer wins.
        tokens_per_sample: For batches that do not count their tokens.
        flops_per_sample, flops_per_token: Of the forward and the backward pass together.
        peak_flops: One device's FLOP/s, at the precision in use.
    """

    works_when = "written"
    not_copied = ("_stopwatch", "_handle", "_probe", "_meter", "_tokens", "_rates", "own_run")

    _steps_were_given: bool
    _leads = True

    def __new__(cls, *args: Any, **kwargs: Any) -> "StepCounter":
        # Tells `every_n_secs` alone from both arguments. Config tools choke on a sentinel default.
        counter = super().__new__(cls)
        counter._steps_were_given = bool(args) or "every_n_steps" in kwargs
        return counter

    def __init__(
        self,
        every_n_steps: int | None = 100,
        every_n_secs: float | None = None,
        output_dir: Folder = None,
        summary_writer: Any = None,
        *,
        tokens_per_sample: int | None = None,
        flops_per_sample: float | None = None,
        flops_per_token: float | None = None,
        peak_flops: float | None = None,
    ) -> None:
        if every_n_secs is not None and not self._steps_were_given:
            every_n_steps = None
        self._every = {"every_n_secs": every_n_secs, "every_n_steps": every_n_steps}
        trigger_of(**self._every)
        self.sizes = throughput.Sizes(
            tokens_per_sample, flops_per_sample, flops_per_token, peak_flops
        )
        for name, value in self.sizes._asdict().items():
            if value is not None:
                checked_amount(name, value)
        if flops_per_sample is not None and flops_per_token is not None:
            raise ValueError("Set at most one of flops_per_sample and flops_per_token.")
        self.write_also_to("output_dir", output_dir, summary_writer)
        self.totals: dict[str, float] = {}
        self._stopwatch: Stopwatch | None = None
        self._handle: RemovableHandle | None = None
        self._probe: RemovableHandle | None = None
        self._meter: FlopMeter | None = None
        self._tokens: Any = None  # Of the batch under way, if the loop has shown it.
        self._rates: throughput.Rates | None = None

    @property
    def observes_rows(self) -> bool:
        return self._rates is not None

    def begin_observing(self) -> None:
        super().begin_observing()
        fit, self._rates = self.running_fit, None
        self._leads = leads(self, StepCounter)
        if fit.progress.training:
            # Totals and sizes are facts about the job, whichever copy was given them.
            copies = [self, *copies_in(fit, StepCounter)]
            totals = next(filter(None, (one.totals for one in copies)), {})
            sizes = self._sizes_of_the_job()
            self.totals = dict(totals) if fit.progress.step else {}
            write = self.log_at if self._leads else self.write_own
            self._rates = throughput.Rates(
                trigger_of(**self._every), sizes, self.totals, fit.progress, fit.world_size, write
            )

    def observe_rows(self, rows: Rows) -> None:
        if self._rates is not None:
            self._rates.add(rows)

    def end_observing(self) -> None:
        rates, self._rates = self._rates, None
        if rates is not None:
            rates.log_rates()

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if not self._leads:  # It reads the counts and the times that the leading one logs.
            return
        fit = self.running_fit
        first = next(iter(torch_parameters(self.loop.model).values()), None)
        device = first.device if first is not None and first.is_cuda else None
        self._stopwatch = stopwatch = Stopwatch(device)
        fit.timeline.start()
        fit.timeline.on_pause.append(stopwatch.set_paused)
        if first is not None and self.loop.world_size > 1:
            # Every rank's step lasts as long as the slowest one's. The first parameter's gradient
            # comes last, and just before the wait for the others.
            self._handle = first.register_post_accumulate_grad_hook(lambda _: stopwatch.split())
        self._meter = start_meter(self, self._sizes_of_the_job())
        if first is not None and fit.layout.split.context > 1:
            note = uncompiled(self._note_input)
            self._probe = self.loop.model.register_forward_pre_hook(note, with_kwargs=True)

    def on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        if self._leads and logs and "batch" in logs:
            self._tokens = tokens_in(logs["batch"])
        else:
            self.running_fit.remove_listener(self, "on_train_batch_begin")

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        if not self._leads:
            return
        fit, logs = self.running_fit, logs or {}
        tokens = logs.get(TOKENS, self._tokens)
        if self._tokens is not None:  # An assignment goes through the door.
            self._tokens = None
        if tokens is None:
            tokens = fit.host.batch_tokens()
        counts = {SAMPLES: logs.get(BATCH_SIZE), COUNTED_TOKENS: tokens}
        if counts := {key: count for key, count in counts.items() if count is not None}:
            fit.log(counts, "sum")

    def on_update(self) -> None:
        fit = self.running_fit
        if self._probe is not None:
            self._probe.remove()
            self._probe = None
        if self._stopwatch is None:
            return
        if self._stopwatch.has_paused and fit.world_size > 1 and not fit.rank:
            fit.log({throughput.PAUSED: 1}, "max")
        lap = self._stopwatch.lap(_times_of_rank(fit.rank))
        if not fit.timeline.step_time_includes_save():
            # Rank 0 times the job. The others cannot tell that they wait for its evaluation.
            names = _OWN_TIME if fit.rank else _BOTH_TIMES
            if self._stopwatch.has_to_wait:
                fit.log_later(names, "max", lap)
            else:
                fit.log(dict(zip(names, lap(), strict=True)), "max", 1.0)
        if self._meter is not None:
            self._meter.end_step(self._stopwatch)

    def on_train_end(self, logs: Logs | None = None) -> None:
        for handle in filter(None, (self._handle, self._probe)):
            handle.remove()
        if self._meter is not None:
            self._meter.remove()
        self._stopwatch = self._handle = self._probe = self._meter = None

    def on_failure(self, error: BaseException) -> None:
        self.on_train_end()

    def state_dict(self) -> dict[str, Any]:
        return {"version": 1, "totals": dict(self.totals)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.totals = dict(state_dict["totals"])

    def _sizes_of_the_job(self) -> throughput.Sizes:
        copies = (self, *copies_in(self.running_fit, StepCounter))
        return throughput.Sizes.first_given([one.sizes for one in copies])

    def _note_input(self, model: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """In the first step. Rank 0 tells by it whether tokens are of whole or of cut sequences."""
        given: tuple[Any, ...] = (kwargs.get("input_ids"), *args, *kwargs.values())
        first = next((one for one in given if is_tensor(one) and one.ndim), None)
        if first is not None and not self.running_fit.progress.evaluating:
            count = first.numel() // (first.size(-1) if first.is_floating_point() else 1)
            self.running_fit.log({INPUT_TOKENS: count}, "sum")


@functools.cache
def _times_of_rank(rank: int) -> Callable[[float, float], list[float]]:
    def as_values(whole: float, own: float) -> list[float]:
        tagged = throughput.tagged(own, rank)
        return [tagged] if rank else [whole, tagged]

    return as_values
