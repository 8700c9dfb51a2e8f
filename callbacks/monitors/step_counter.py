"""Counts and times the steps, for the job's throughput."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._utils.arguments import checked_amount
from ..compat.tensorflow.own_writer import Folder
from ..compat.tensorflow.timer import trigger_of
from ..hooks.callback import Logs
from ..values.keys import BATCH_SIZE
from ..values.scalars.rows import Rows
from . import throughput
from .copies import copies_in, leads
from .parameters import torch_parameters
from .stopwatch import Stopwatch
from .writing_monitor import WritingMonitor

if TYPE_CHECKING:
    from torch.utils.hooks import RemovableHandle


class StepCounter(WritingMonitor):
    """Logs the whole job's speed. Evaluations and checkpoints are left out of the time.

    | Key | Meaning |
    |---|---|
    | `global_step/sec` | Updates a second |
    | `throughput/samples_per_sec`, `throughput/tokens_per_sec` | Over all ranks |
    | `throughput/total_samples`, `throughput/total_tokens` | So far; at every step |
    | `throughput/seconds_left` | At this speed, where the fit's length is known |
    | `throughput/mfu` | The share of the devices' peak FLOP/s that the model uses |
    | `ranks/slowest`, `ranks/slowest_step_time` | The rank whose own work on a step took longest |

    Samples are the logs' `batch_size`. Tokens are the logs' `tokens`, or what you give to
    `callbacks.log({"tokens": n}, reduce="sum")`.

    Args:
        every_n_steps, every_n_secs: How often the rates are logged. Set at most one.
        output_dir, summary_writer: It also writes there, by itself. The writer wins.
        tokens_per_sample: For batches that do not count their tokens.
        flops_per_sample, flops_per_token: Of the forward and the backward pass together.
        peak_flops: One device's FLOP/s, at the precision in use.
    """

    works_when = "written"
    not_copied = ("_stopwatch", "_handle", "_rates", "own_run")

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
        if (flops_per_sample is not None) + (flops_per_token is not None) != (
            peak_flops is not None
        ):
            raise ValueError(
                "For FLOP utilisation, set peak_flops and exactly one of flops_per_sample and "
                "flops_per_token."
            )
        self.write_also_to("output_dir", output_dir, summary_writer)
        self.totals: dict[str, float] = {}
        self._stopwatch: Stopwatch | None = None
        self._handle: RemovableHandle | None = None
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
            sizes = throughput.Sizes.first_given([one.sizes for one in copies])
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

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        if not self._leads:
            return
        logs = logs or {}
        counts = {throughput.SAMPLES: logs.get(BATCH_SIZE), throughput.TOKENS: logs.get("tokens")}
        self.running_fit.log({k: v for k, v in counts.items() if v is not None}, "sum")

    def on_update(self) -> None:
        fit = self.running_fit
        if self._stopwatch is not None:
            lap = self._stopwatch.lap()
            if not fit.timeline.step_time_includes_save():
                fit.log_later(
                    (throughput.SECONDS, throughput.OWN_TIME), "max", _with_rank(lap, fit.rank)
                )

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._handle is not None:
            self._handle.remove()
        self._stopwatch = self._handle = None

    def on_failure(self, error: BaseException) -> None:
        self.on_train_end()

    def state_dict(self) -> dict[str, Any]:
        return {"version": 1, "totals": dict(self.totals)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.totals = dict(state_dict["totals"])


def _with_rank(lap: Callable[[], tuple[float, float]], rank: int) -> Callable[[], list[float]]:
    def compute() -> list[float]:
        whole, own = lap()
        return [whole, throughput.tagged(own, rank)]

    return compute
