"""CLU's own helpers, with our writer. `run.py libraries` runs this."""

import sys
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest

import callbacks
from tests.support.tensorboard_files import read_hparams, read_scalars

# CLU imports TensorFlow for this one writer, which is not used here.
sys.modules["clu.metric_writers.tf.summary_writer"] = mock.Mock()
from clu import metric_writers, periodic_actions, values  # noqa: E402


@pytest.mark.parametrize(
    "wrap",
    [
        lambda writer: writer,
        lambda writer: metric_writers.MultiWriter([writer]),
        lambda writer: metric_writers.AsyncMultiWriter([writer]),
    ],
)
def test_write_values_inside_ensure_flushes(wrap):
    writer = wrap(callbacks.MetricWriter("work"))
    with metric_writers.ensure_flushes(writer):
        given = {
            "plain": jnp.float32(1.5),
            "scalar": values.Scalar(np.array([2.0])),
            "array": values.Summary(jnp.arange(3), None),
            "image": values.Image(jnp.zeros((1, 4, 4, 3))),
            "text": values.Text("hello"),
            "spread": values.Histogram(jnp.arange(4.0), 2),
            "sound": values.Audio(jnp.zeros((1, 8, 1)), 8000),
        }
        metric_writers.write_values(writer, 3, given)
        writer.write_hparams({"lr": 0.5})
    assert read_scalars("work/train") == {"plain": [(3, 1.5)], "scalar": [(3, 2)]}
    items = {item.key: item.value for item in callbacks.read_run("work/train").items()}
    assert items.keys() == {"array", "image", "text", "spread", "sound"}
    assert (items["spread"].counts.tolist(), read_hparams("work/train")) == ([2, 2], {"lr": 0.5})
    writer.close()


def test_write_values_takes_a_hyperparameter():
    with callbacks.MetricWriter("work") as writer:
        metric_writers.write_values(writer, 3, {"lr": values.HyperParam(0.5)})
    assert read_hparams("work/train") == {"lr": 0.5}


def test_report_progress():
    with callbacks.MetricWriter("work") as writer:
        report = periodic_actions.ReportProgress(num_train_steps=9, writer=writer, every_steps=4)
        for step in range(1, 10):
            report(step)
    assert [step for step, _ in read_scalars("work/train")["steps_per_sec"]] == [4, 8, 9]
