"""Each way to log with no fit loop. The fixtures check for hazards and for contexts."""

import contextlib
from pathlib import Path

import lightning
import pytest
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch.utils.tensorboard import SummaryWriter as TorchWriter

import callbacks
from tests.support.gpu import counting_syncs, forked_worker_lives, keep_busy
from tests.support.gpu_hosts import accelerator
from tests.support.loops import Memory
from tests.support.media import Datatables, assert_content, one_of_each
from tests.writers.test_summary_writer import CALLS, contents


@contextlib.contextmanager
def summary_writer(suite):
    with callbacks.SummaryWriter("events", backends=suite) as writer:
        yield lambda values, step: [writer.add_scalar(*pair, step) for pair in values.items()]


@contextlib.contextmanager
def metric_writer(suite):
    with callbacks.MetricWriter("metrics", backends=suite) as writer:
        yield lambda values, step: writer.write_scalars(step, values)


@contextlib.contextmanager
def global_stats(suite):
    def log(values, step):
        for key, value in values.items():
            callbacks.global_stats.update(key, value, frequent=True)
        callbacks.global_stats.log_stats(step, force=True)

    callbacks.global_stats.rebuild(callbacks.StatInitArgs(update_system_stats=True), suite)
    yield log
    callbacks.global_stats.finish()


@contextlib.contextmanager
def wandb_module(suite):
    from callbacks import wandb

    wandb.init(mode="offline")
    yield lambda values, step: wandb.log(values, step=step)
    spread = torch.arange(40.0, device="cuda")
    with counting_syncs() as syncs:
        wandb.log({"spread": spread, "nested": {"flag": spread[0] > 0}})
    wandb.finish()
    assert not syncs and Datatables().histogram("spread")[0].sum() == 40


@contextlib.contextmanager
def accelerate_tracker(suite):
    made = accelerator(log_with=callbacks.AccelerateTracker(suite))
    made.init_trackers("project")
    yield made.log
    made.end_training()


@contextlib.contextmanager
def fabric_with_no_hooks(suite):
    fabric = lightning.Fabric(
        accelerator="cuda",
        devices=[torch.cuda.current_device()],
        loggers=[callbacks.LightningLogger()],
        callbacks=suite,
    )
    fabric.setup(torch.nn.Linear(1, 1))
    yield fabric.log_dict
    fabric.logger.finalize("success")


TAKING_TYPED = (metric_writer, wandb_module, accelerate_tracker, fabric_with_no_hooks)


@pytest.mark.parametrize(
    "front",
    [summary_writer, global_stats, *TAKING_TYPED],
    ids=lambda front: front.__name__,
)
def test_a_script_has_true_curves_no_sync_and_workers_that_live(front, gpu):
    total = torch.zeros((), device=gpu)
    typed = (
        one_of_each(lambda data: torch.tensor(data, device=gpu)) if front in TAKING_TYPED else {}
    )
    suite = [Datatables.make()]
    if front in (accelerate_tracker, fabric_with_no_hooks):
        suite += [callbacks.Alerts(), callbacks.SystemMonitor(), callbacks.RunInfo()]
    with front(suite) as log, counting_syncs() as syncs:
        for step in range(1, 6):
            keep_busy()
            log({"loss": total.add_(1)}, step)
        log({"last": total, **{kind: value for kind, (value, _) in typed.items()}}, 6)
        assert forked_worker_lives()
    assert not syncs and forked_worker_lives()
    rows = callbacks.read_run("runs").scalars().to_pylist()
    losses = [(row["step"], row["value"]) for row in rows if row["key"] == "loss"]
    assert losses == [(step, step) for step in range(1, 6)]
    for kind, (_, content) in typed.items():
        assert_content(getattr(Datatables(), kind)(kind), content)


def moved(value, gpu):
    if isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else value
        return type(value)(moved(part, gpu) for part in parts)
    return value.detach().to(gpu) if isinstance(value, torch.Tensor) else value


def test_each_method_of_summary_writer_writes_what_torchs_does_with_no_sync(gpu):
    calls = [
        (name, one) for name in CALLS.keys() - {"add_graph", "add_figure"} for one in CALLS[name]
    ]
    on_the_gpu = moved(calls, gpu)
    with callbacks.SummaryWriter("ours") as writer, counting_syncs() as syncs:
        for method, arguments in on_the_gpu:
            getattr(writer, method)(*arguments)
        assert forked_worker_lives()
    with TorchWriter("theirs") as writer:
        for method, arguments in calls:
            getattr(writer, method)(*arguments)
    assert not syncs and contents("ours") == contents("theirs")


def large(form):
    values = torch.randn(300_000, generator=torch.Generator().manual_seed(0))
    if form == "not finite":
        values[:3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    return {"whole": (values * 3).long(), "equal": values * 0 + 2}.get(form, values).view(3, -1)


def histograms_in(folder):
    (path,) = Path(folder).glob("*tfevents*")
    events = LegacyEventFileLoader(str(path)).Load()
    return [(event.step, value.histo) for event in events for value in event.summary.value]


@pytest.mark.parametrize(
    ("form", "bins", "max_bins"),
    [
        ("normal", "tensorflow", None),
        ("normal", "tensorflow", 30),
        ("normal", 7, None),
        ("whole", 10, 4),
        ("whole", [-2, 0, 1, 3], None),
        ("equal", 5, None),
        ("not finite", "tensorflow", None),
    ],
)
def test_a_large_histogram_is_counted_on_the_gpu_as_torch_counts_it(
    form, bins, max_bins, gpu, seen
):
    values, memory = large(form).to(gpu), Memory()
    with callbacks.SummaryWriter("ours", backends=memory) as writer, counting_syncs() as syncs:
        writer.add_histogram("h", values, 3, bins, max_bins=max_bins)
        values.zero_()
    assert not syncs and max(seen.pinned_sizes) < 20_000
    with TorchWriter("theirs") as writer:
        writer.add_histogram("h", large(form), 3, bins, max_bins=max_bins)
    ((step, ours),), ((_, theirs),) = histograms_in("ours"), histograms_in("theirs")
    for field in ("sum", "sum_squares"):  # They are added up in another order.
        assert getattr(ours, field) == pytest.approx(getattr(theirs, field), 1e-9, nan_ok=True)
        ours.ClearField(field), theirs.ClearField(field)
    assert (step, str(ours)) == (3, str(theirs))
    (item,) = memory.items
    assert item.value.counts.sum() + item.value.non_finite == values.numel()


@pytest.mark.parametrize("bins", [5, 0, [2, 1]])
def test_a_large_histogram_that_torch_refuses_is_a_warning(bins, gpu, warned):
    with callbacks.SummaryWriter("ours") as writer:
        writer.add_histogram("h", large("not finite").to(gpu), 3, bins)
    assert ["'h' was not logged" in message for message in warned()] == [True]
    assert histograms_in("ours") == []
