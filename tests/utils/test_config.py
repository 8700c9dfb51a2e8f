import argparse
import collections
import dataclasses
import enum
import functools
import json
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import callbacks
from callbacks._utils.config import flatten_config
from tests.support.loops import fit_with_losses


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


def test_a_cycle_and_a_value_that_cannot_be_shown_lose_nothing_else(warned):
    class Unprintable:
        def __str__(self):
            raise OSError

    config = {"lr": 0.1, "odd": Unprintable()}
    config["itself"] = config
    flat = flatten_config(config)
    assert (flat["lr"], flat["odd"]) == (0.1, "<unreadable: OSError>")
    assert flat["itself"] == "..."
    assert ["'itself' was logged only in part" in message for message in warned()] == [True]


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


def config_objects():
    import attrs
    import jsonargparse
    import ml_collections
    import pydantic
    import wandb
    from omegaconf import OmegaConf

    class Base(pydantic.BaseModel):
        pass

    class Inner(Base):
        width: int = 8

    class Settings(pydantic.BaseModel):
        lr: float = 0.1
        net: Base = Inner()
        hidden: str = pydantic.Field("x", exclude=True)

    lazy = ml_collections.ConfigDict({"lr": 0.05, "net": {"width": 4}})
    derived = ml_collections.ConfigDict({"lr": lazy.get_ref("lr") * 2, "net": lazy.net})
    lazy.net.width = 8
    run_config = wandb.sdk.wandb_config.Config()
    run_config.update({"lr": 0.1, "net": {"width": 8}})
    net = collections.namedtuple("Net", "width")(8)
    return [
        OmegaConf.create({"lr": "${oc.decode:'0.1'}", "net": {"width": "${oc.decode:'8'}"}}),
        derived,
        ml_collections.FrozenConfigDict(derived),
        Settings(),
        run_config,
        jsonargparse.Namespace(lr=0.1, net=jsonargparse.Namespace(width=8)),
        attrs.make_class("Made", ["lr", "net"])(0.1, net),
    ]


def test_config_objects_give_the_values_that_the_program_would_read():
    for config in config_objects():
        assert flatten_config(config) == {"lr": 0.1, "net/width": 8}, type(config)


def test_references_are_resolved_inside_lists_too():
    from omegaconf import OmegaConf

    config = OmegaConf.create({"n": 2, "sizes": ["${n}"], "steps": [{"by": "${n}"}], "todo": "???"})
    assert flatten_config(config) == {
        "n": 2,
        "sizes": [2],
        "steps": ["{'by': 2}"],
        "todo": "<unreadable: MissingMandatoryValue>",
    }


KEPT = {
    "max_tokens": 5,
    "tokenizer": "gpt2",
    "pad_token_id": 0,
    "eos_token": "</s>",
    "key_dim": 8,
    "monitor_key": "val/loss",
    "token_pooling": "mean",
    "monkey": "see",
    "key_metric": "f1",
    "author": "me",
    "revision": "ab" * 20,
    "use_auth_token": True,
    "url": "https://host/data",
}


def test_secrets_are_hidden_in_every_backend_and_file(capsys):
    secrets = {
        "hf_token": "hunter2-a",
        "db": "postgres://me:hunter2@host",
        "wandb": {"api_key": "hunter2"},
        "api_keys": ["hunter2"],
        "secrets": {"openai": "hunter2"},
        "db_pass": "hunter2",
        "Authorization": "Basic hunter2",
        "uri": "s3://me:hunter2/x@host",
        "x_key": "hunter2x9",
        "password": 20481024,
        "servers": [{"host": "a", "password": "hunter2"}],
        "client": functools.partial(print, api_key="hunter2"),
        "headers": ["Authorization: Bearer hunter2hunter2"],
    }
    fit_with_losses([1], [*callbacks.standard(mode="offline", config=secrets | KEPT)])
    files = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    for content in (*files, capsys.readouterr().out.encode()):
        assert b"hunter2" not in content and b"20481024" not in content
    config = callbacks.read_run("runs").config
    assert (config["db"], config["hf_token"]) == ("postgres://***@host", "***")
    assert {name: config[name] for name in KEPT} == KEPT


def test_endless_and_huge_values_are_cut_at_once(warned):
    itself, nested, doubling = [], [[0.5] * 1000] * 1000, {}
    itself += [itself] * 9
    for _ in range(40):
        doubling = {"a": doubling, "b": doubling}
    flat = flatten_config({"itself": itself, "nested": [nested] * 1000, "lr": 0.1, "all": doubling})
    assert (flat["itself"], flat["lr"]) == ("...", 0.1)
    assert len(json.dumps(flat["nested"])) < 100_000 and len(flat) <= 100_000
    assert ["'itself' (and" in message and "1,000 items" in message for message in warned()] == [
        True
    ]
