import argparse
import dataclasses
import enum
import json
from pathlib import PurePosixPath

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from callbacks._utils.config import flatten_config


@dataclasses.dataclass
class Optimizer:
    lr: float = 0.1
    betas: tuple = (0.9, 0.99)


def test_hyperparameters_of_any_kind_flatten_to_plain_values():
    config = argparse.Namespace(
        optimizer=Optimizer(),
        data={"path": PurePosixPath("/data"), "limit": None, 3: {"b", "a"}},
        activation=torch.nn.GELU,
        kind=enum.Enum("Kind", "SMALL").SMALL,
        width=np.int64(8),
        weights=torch.tensor([1.0, 2.0]),
        table=np.zeros((100, 100)),
        seed=2**70,
    )
    assert flatten_config(config) == {
        "optimizer/lr": 0.1,
        "optimizer/betas": [0.9, 0.99],
        "data/path": "/data",
        "data/limit": None,
        "data/3": ["a", "b"],
        "activation": "GELU",
        "kind": "SMALL",
        "width": 8,
        "weights": [1.0, 2.0],
        "table": "ndarray of shape (100, 100)",
        "seed": str(2**70),
    }


def test_a_cycle_and_a_value_that_cannot_be_shown_lose_nothing_else():
    class Unprintable:
        def __str__(self):
            raise OSError

    config = {"lr": 0.1, "odd": Unprintable()}
    config["itself"] = config
    flat = flatten_config(config)
    assert (flat["lr"], flat["odd"]) == (0.1, "<unreadable: OSError>")
    assert isinstance(flat["itself"], str)


def test_a_value_with_no_name_is_refused():
    with pytest.raises(TypeError, match="Give each one a name"):
        flatten_config([0.1])


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters())
    | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=10,
)


@given(st.dictionaries(st.text(st.characters()), anything, max_size=4))
def test_any_config_can_be_stored_and_is_flat_for_good(config):
    text = json.dumps(flatten_config(config), ensure_ascii=False)
    assert json.dumps(flatten_config(json.loads(text.encode())), ensure_ascii=False) == text
