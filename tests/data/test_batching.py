import collections
import dataclasses

import numpy as np
import pytest
import torch
from PIL import Image

from callbacks.data import Pipeline, TensorSpec
from callbacks.data.transport import SHARED_FROM_BYTES

Pair = collections.namedtuple("Pair", "left right")
DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e4m3fn),
    *(torch.complex64, torch.complex128),
]


@dataclasses.dataclass(frozen=True)
class Box:
    corner: object


def first_batch(examples, num_workers=0, **options):
    options = {"batch_size": len(examples), "shuffle": False, **options}
    return next(iter(Pipeline(examples, num_workers=num_workers, **options)))


def nested(i):
    return {
        "pair": Pair(np.full((2, 3), i, np.uint8), (i, i / 2, i > 0)),
        "box": Box(torch.tensor(i)),
        "tokens": [i, i + 1, i + 2],
        "views": [np.float32(i), np.zeros(2)],
        "words": ["a"] * (i + 1),
        "name": f"n{i}",
        "picture": Image.new("RGB", (4, 5)),
        "fixed": collections.OrderedDict({"nothing": np.zeros((0, 2))}),
    }


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_has_the_structure_of_its_examples(workers):
    batch = first_batch([nested(i) for i in range(2)], workers)
    assert batch["pair"].left.tolist() == [[[0] * 3] * 2, [[1] * 3] * 2]
    assert [part.tolist() for part in batch["pair"].right] == [[0, 1], [0, 0.5], [False, True]]
    assert batch["box"].corner.tolist() == [0, 1]
    assert batch["tokens"].tolist() == [[0, 1, 2], [1, 2, 3]]
    assert (batch["name"], batch["words"]) == (["n0", "n1"], [["a"], ["a", "a"]])
    assert [part.shape for part in batch["views"]] == [(2,), (2, 2)]
    assert batch["picture"].shape == (2, 5, 4, 3)
    assert type(batch["fixed"]) is collections.OrderedDict
    assert batch["fixed"]["nothing"].shape == (2, 0, 2)


def test_the_spec_gives_shapes_and_dtypes():
    spec = Pipeline([nested(i) for i in range(3)], batch_size=2).element_spec
    numbers = tuple(TensorSpec((2,), dtype) for dtype in (torch.int64, torch.float64, torch.bool))
    assert spec["pair"] == Pair(TensorSpec((2, 2, 3), torch.uint8), numbers)
    assert spec["name"] == TensorSpec((2,), str)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("width", [3, SHARED_FROM_BYTES])
@pytest.mark.parametrize("batch_size", [None, 2])
def test_every_dtype_arrives_unchanged(workers, width, batch_size):
    values = (torch.arange(2 * width) % 5).view(width, 2).T
    examples = [
        {"numpy": row.numpy()[::-1], **{dtype: row.to(dtype) for dtype in DTYPES}} for row in values
    ]
    batch = first_batch(examples, workers, batch_size=batch_size)
    expected = values if batch_size else values[0]
    assert torch.equal(batch.pop("numpy"), expected.flip(-1))
    for dtype, tensor in batch.items():
        assert tensor.dtype == dtype
        assert torch.equal(tensor.to(torch.complex128), expected.to(dtype).to(torch.complex128))


@pytest.mark.parametrize("batch_size", [None, 1])
def test_numpys_bfloat16_becomes_torchs(batch_size):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    batch = first_batch([np.array([1.5, -2], bfloat16)], batch_size=batch_size)
    assert (batch.dtype, batch.flatten().tolist()) == (torch.bfloat16, [1.5, -2])


def test_arrays_of_another_byte_order_or_of_text_are_batched():
    numbers, text = first_batch([(np.array([1, 2], ">i4"), np.array(["a"]))] * 2)
    assert numbers.tolist() == [[1, 2], [1, 2]]
    assert [row.tolist() for row in text] == [["a"], ["a"]]


def test_single_examples_have_no_batch_dimension():
    example = first_batch([{"x": np.ones(3), "n": 7, "s": "a"}], batch_size=None)
    assert (example["x"].tolist(), example["n"], example["s"]) == ([1, 1, 1], 7, "a")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("make", [torch.zeros, np.zeros, lambda length: [0] * length])
@pytest.mark.parametrize("length", [2, SHARED_FROM_BYTES])
def test_unequal_shapes_name_the_field_and_the_examples(workers, make, length):
    examples = [{"a": {"ids": make(size)}} for size in (length, length, 1)]
    words = rf"\['a'\]\['ids'\].* \({length},\) in example 0.* \(1,\) in example 2. Pad"
    with pytest.raises(ValueError, match=words):
        first_batch(examples, workers)


@pytest.mark.parametrize(
    ("examples", "words"),
    [
        ([{"a": 1}, {"b": 1}], r"\['a'\] in example 0.* \['b'\] in example 1"),
        ([{"a": 1}, {"a": 1, "b": 1}], "same fields"),
        ([(1, 2), (1,)], "length 2.* length 1"),
        ([{"a": 1}, {"a": None}], r"example\['a'\].* one type"),
        ([{"a": [[1], [1, 2]]}] * 2, r"example\['a'\] cannot be batched"),
    ],
)
def test_unequal_structures_name_the_field(examples, words):
    with pytest.raises(ValueError, match=words):
        first_batch(examples)
