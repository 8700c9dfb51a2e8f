"""What the TensorBoard backend needs of torch's `SummaryWriter` and of TensorBoard's version."""

import pytest
import tensorboard
import torch.utils.tensorboard

import callbacks
from callbacks._utils.libraries import Private
from callbacks.backends.tensorboard import private
from tests.support.declarations import DeclaredName, check_fallback, names_of
from tests.support.tensorboard_files import read_scalars
from tests.writers.test_summary_writer import CALLS, contents

DECLARED = {
    name: DeclaredName(one, name)
    for one in vars(private).values()
    if isinstance(one, Private)
    for name in names_of(one)
}


@pytest.mark.parametrize("declared", DECLARED.values(), ids=DECLARED)
def test_without_a_private_name_the_folder_holds_the_same(declared, warned):
    def program(folder):
        with callbacks.SummaryWriter(folder) as writer:
            for method, calls in CALLS.items():
                getattr(writer, method)(*calls[-1])
        return read_scalars(folder)

    check_fallback(declared, program, warned)
    folders = [contents(folder) for folder in ("with", "without")]
    for event in (event for found in folders for event in found["."]):
        if event.HasField("graph_def"):  # The tracer numbers its nodes and classes anew each time.
            event.graph_def = b""
    assert folders[0] == folders[1]


def test_a_torch_writer_that_was_closed_still_gets_a_monitors_summaries():
    (writer := torch.utils.tensorboard.SummaryWriter("out")).close()
    saver = callbacks.SummarySaver(
        save_steps=1, summary_writer=writer, summary_op=lambda *_: {"said": callbacks.Text("hello")}
    )
    with writer, callbacks.CallbackList(saver) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1.0})
    assert "said" in {value.tag for event in contents("out")["."] for value in event.summary.value}


@pytest.mark.parametrize(("version", "warnings"), [("2.15.2", 1), ("2.16.0", 0), ("3.0.0", 0)])
@pytest.mark.parametrize("kind", [callbacks.SummaryWriter, callbacks.MetricWriter])
def test_only_a_tensorboard_below_the_oldest_is_named(kind, version, warnings, monkeypatch, warned):
    monkeypatch.setattr(tensorboard, "__version__", version)
    with kind("out") as writer:
        writer.add_summary(torch.utils.tensorboard.summary.scalar("x", 1), 1)
    assert ["2.15.2 is older than 2.16" in said for said in warned()] == [True] * warnings
