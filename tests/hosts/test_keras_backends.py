"""Keras 3 on each of its backends, and Keras 2."""

import importlib.util
import subprocess
import sys

import pytest

from tests.support import keras_checks
from tests.support.loops import run_script


def skip_without(package):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")


@pytest.mark.parametrize("check", keras_checks.CHECKS.values(), ids=keras_checks.CHECKS)
def test_on_torch(check):
    check()


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_the_same_holds_on(backend, monkeypatch):
    skip_without(backend)
    monkeypatch.setenv("KERAS_BACKEND", backend)
    command = [sys.executable, "-m", keras_checks.__name__]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"passed on {backend}" in done.stdout
    assert "LoggingWarning" not in done.stderr


def test_keras_2_trains_and_gets_one_message(monkeypatch):
    skip_without("tensorflow")
    found, fix = "keras 2.", "pip install 'tensorflow>=2.16' 'keras>=3.0'"
    if keras_checks.since("3"):
        skip_without("tf_keras")
        monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
        found, fix = "tf_keras 2.", "unset TF_USE_LEGACY_KERAS"
    monkeypatch.delenv("KERAS_BACKEND")
    done = run_script(
        """
        import callbacks, numpy, tensorflow as tf

        model, data = tf.keras.Sequential([tf.keras.layers.Dense(1)]), [numpy.ones((4, 1))] * 2
        model.compile("sgd", "mse")
        suite = [callbacks.TensorBoardCallback(), callbacks.StdoutCallback()]
        model.fit(*data, validation_data=data, epochs=2, callbacks=suite, verbose=0)
        model.evaluate(*data, callbacks=suite, verbose=0)
        model.predict(data[0], callbacks=suite, verbose=0)
        assert model.optimizer.iterations == 2
        """
    )
    (message,) = [line for line in done.stderr.splitlines() if "LoggingWarning" in line]
    assert f"Nothing is logged, because this is {found}" in message
    assert fix in message
