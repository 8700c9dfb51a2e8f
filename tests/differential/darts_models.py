"""darts pickles the arguments of its trainer with a model. `run.py versions darts` runs this."""

import numpy as np
import pytest
from darts import TimeSeries
from darts.models import NLinearModel

import callbacks
from tests.support.tensorboard_files import read_scalars

SERIES = TimeSeries.from_values(np.sin(np.arange(40, dtype="float32")))


@pytest.fixture
def trained():
    suite, logger = [callbacks.TensorBoardCallback()], callbacks.LightningLogger()
    options = {"callbacks": suite, "logger": logger, "enable_progress_bar": False}
    model = NLinearModel(4, 1, n_epochs=2, batch_size=18, pl_trainer_kwargs=options)
    model.fit(SERIES)
    assert [step for step, _ in read_scalars()["train/loss"]] == [1, 2, 3, 4]
    return model


def test_a_model_that_is_saved_clean_loads_safely(trained):
    trained.save("model.pt", clean=True)
    assert NLinearModel.load("model.pt").predict(2, SERIES) == trained.predict(2, SERIES)


def test_any_other_loads_as_trusted(trained):
    trained.save("model.pt")
    assert NLinearModel.load("model.pt", trusted=True).predict(2) == trained.predict(2)
