"""On the aggregator's thread: hands calls to the folder's worker, and records their values."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..._utils import clock
from ..._utils.config import flatten_config
from ..._utils.problems import Reporter
from ...metrics.export.worker import ExportWorker
from ...metrics.metrics_pipeline import MetricsPipeline
from ...metrics.recording.captures import Capture, QueuedItem
from ..direct_run import checked_step
from .as_values import as_values
from .calls import CallBuffer, ScalarCalls, SummaryCall
from .encoding import by_folder


def feed(
    buffer: CallBuffer, folder: ExportWorker, others: MetricsPipeline | None
) -> Iterator[None]:
    """It touches no disk, so a folder that hangs delays no other backend."""
    reporter = buffer.reporter
    for number, calls in enumerate(buffer.take()):
        if number:
            yield
        for inside, value in by_folder(calls, reporter):
            capture = Capture(inside, value, reporter)
            folder.put_item(QueuedItem(0, value.first_step, 0, clock.now(), capture))
        if others is not None:
            for call in calls:
                _record(call, others, reporter)


def _record(call: SummaryCall | ScalarCalls, pipeline: MetricsPipeline, reporter: Reporter) -> None:
    if isinstance(call, ScalarCalls):
        for step, when, row in call.rows():
            _record_row(row, step, when, pipeline, reporter)
        return
    try:
        given = call.arguments
        if call.method == "add_hparams":
            pipeline.log_config(flatten_config(given["hparam_dict"]))
        if values := as_values(call.method, given):
            _record_row(values, call.step, given.get("walltime"), pipeline, reporter)
    except Exception as error:
        call.report(error, reporter)


def _record_row(
    values: Mapping[str, Any],
    step: Any,
    when: float | None,
    pipeline: MetricsPipeline,
    reporter: Reporter,
) -> None:
    try:
        step, when = checked_step(int(step)), clock.now() if when is None else float(when)
    except (ValueError, TypeError, OverflowError) as error:
        key = next(iter(values))
        return reporter.report(("step", key), f"{key!r} is not sent to the backends: {error}")
    pipeline.recorder.write_at(step, 0, when, pipeline.recorder.snapshot(values, "mean"))
