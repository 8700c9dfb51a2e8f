"""What each kind takes, and what it refuses."""

import gc
import math
import weakref

import numpy as np
import pandas
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.metrics import precision_score, recall_score

import callbacks
from callbacks import (
    Array,
    Audio,
    Embedding,
    Histogram,
    Image,
    PointCloud,
    PRCurve,
    Table,
    Text,
    Video,
)
from callbacks.values import histogram
from tests.support.loops import Memory, fit_with_logs
from tests.support.media import BACKENDS
from tests.support.reads import counting_reads

RGB = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
GREY = RGB[..., :1]


def normal(value):
    memory = Memory()
    fit_with_logs([{"x": value}], memory)
    (item,) = memory.items
    return item.value


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image(RGB), [RGB]),
        (Image(RGB.astype(np.int64)), [RGB]),
        (Image(RGB / 255), [RGB]),
        (Image(RGB * 1.0, value_range=(0, 255)), [RGB]),
        (Image(torch.tensor(RGB).permute(2, 0, 1) / 127.5 - 1, value_range=(-1, 1)), [RGB]),
        (Image(torch.tensor(RGB).bfloat16(), value_range=(0, 255)), [RGB]),
        (Image(GREY[..., 0]), [GREY]),
        (Image(GREY[..., 0] > 99), [(GREY > 99) * 255]),
        (Image(RGB.transpose(2, 0, 1), layout="nhw"), np.split(RGB, 3, axis=2)),
        (Image(RGB.transpose(1, 0, 2), layout="WHC"), [RGB]),
        (Image([torch.tensor(GREY[..., 0])] * 3), [GREY] * 3),
        (Image([PIL.Image.fromarray(RGB)] * 2), [RGB] * 2),
        (PIL.Image.fromarray(RGB), [RGB]),
        (PIL.Image.fromarray(RGB).quantize(), [RGB]),
        (PIL.Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), [GREY]),
        (Image(np.array([[0.5, 0.6, 1.001]])), [[[[128], [153], [255]]]]),
    ],
    ids=lambda _: "",
)
def test_an_image_becomes_the_same_pixels(image, expected):
    assert normal(image).data.tolist() == np.asarray(expected).tolist()


def test_a_figure_is_drawn_as_it_is_when_logged():
    figure, memory = Figure((2, 1), dpi=10, facecolor="red"), Memory()
    canvas = figure.canvas
    with callbacks.CallbackList(memory) as hooks:
        hooks.on_train_batch_end(0, {"plot": figure})
        figure.set_facecolor("blue")
    assert memory.items[0].value.data.tolist() == [[[[255, 0, 0, 255]] * 20] * 10]
    assert figure.canvas is canvas


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (Image(RGB * 1.0), "value_range="),
        (Image(RGB / 127.5 - 1), "value_range="),
        (Image(np.full((2, 2), math.nan)), "NaN"),
        (Audio(np.array([0.0, 30.0]), 8000), "peak"),
        (PointCloud(np.full((1, 3), math.inf)), "not finite"),
        (Embedding(np.full((2, 2), math.nan)), "NaN or infinity"),
        (PRCurve([1, 0], [math.nan, 0.5]), "left out"),
    ],
    ids=lambda _: "",
)
def test_a_flawed_value_reaches_every_backend_with_one_warning(value, words, warned):
    memory = Memory()
    fit_with_logs(
        [{"x": value}] * 2, [memory, *(backend().make() for backend in BACKENDS.values())]
    )
    assert len(memory.items) == 2
    (message,) = warned()
    assert "'train/x' was logged, but" in message
    assert words in message


def huge(*shape):
    return torch.zeros(()).expand(shape)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (Image(huge(3, 5, 3)), "fits both 'hwc' and 'chw'. Say which with layout="),
        (
            Image(huge(8, 3, 32, 32), layout="nhwc"),
            "as 32 channels. A picture has 1, 3 or 4 channels. "
            "If the axes are in another order, pass layout='nchw'",
        ),
        (Image(huge(16, 28, 28)), "Name its axes with layout="),
        (Image(huge(5, 5), layout="hwc"), "names 3 axes"),
        (Image(huge(0, 5, 5, 3)), "empty"),
        (Image("cat.png"), "no real numbers"),
        (Image([torch.zeros(2, 2), torch.zeros(3, 3)]), "differ in shape"),
        (Image(huge(5, 5), caption=["a", "b"]), "1 item and 2 captions"),
        (Image(huge(5000, 2, 2, 1)), "limit is 4,096"),
        (Image(huge(10**5, 10**5)), "pixels in a picture"),
        (Image(torch.zeros(2, 2, device="meta")), "meta tensor"),
        (Video(huge(5, 5)), "fits none"),
        (Video(huge(10**6, 500, 500, 3)), "MiB, and the limit is 1,024"),
        (Audio(np.zeros(5, np.int32), 8000), "or int16"),
        (Audio(huge(4, 100), 8000), "layout="),
        (Text(["a"]), "use a Table"),
        (Text("a" * 10_000_001), "limit is 10,000,000"),
        (PointCloud(huge(5, 2)), "(n, 3)"),
        (PointCloud(huge(5, 3), huge(4, 3)), "colors have shape"),
        (PRCurve([0, 1], huge(2, 2)), "one score for each label"),
        (PRCurve([0, 2], [0.1, 0.2]), "labels == index"),
        (PRCurve([0, 1], [-3.0, 2.0]), "not logits"),
        (Embedding(huge(5, 2, 2)), ".flatten(1)"),
        (Embedding(huge(5, 2), ["a"]), "one for each vector"),
        (Table({"a": [1], "b": [1, 2]}), "'a' has 1, 'b' has 2"),
        (Table([[1], [1, 2]]), "rows differ in length ([1, 2])"),
        (Table([[1, 2]], ["a"]), "2 columns and 1 names"),
        (Table([[1, 2]], ["a", "a"]), "a name of its own"),
        (Table({"a": 1}), "single value"),
        (Table({"a": [Image(RGB)]}), "under its own key"),
        (Table({"a": range(10**9)}), "limit is 200,000"),
        (Array([object()]), "no real numbers"),
        (Array(torch.zeros(2).to_sparse()), "dense"),
        (Histogram(torch.zeros(2, dtype=torch.complex64)), "no real numbers"),
    ],
    ids=lambda _: "",
)
def test_bad_data_gives_one_warning_and_the_rest_is_written(value, words, warned):
    memory = Memory()
    fit_with_logs([{"x": value, "loss": 1, "text": Text("a")}] * 2, memory)
    assert ([item.key for item in memory.items], len(memory.rows)) == (["train/text"] * 2, 2)
    (message,) = warned()
    assert "x' was not logged" in message
    assert words in message


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Image(RGB, layout="hwx"), "does not name the axes"),
        (lambda: Image(RGB, layout="hc"), "does not name the axes"),
        (lambda: Image(RGB, value_range=255), "two numbers"),
        (lambda: Image(RGB, value_range=(1, 0)), "the lower one first"),
        (lambda: Image(RGB, caption=object()), "not text"),
        (lambda: Video(RGB, fps=0), "fps=0"),
        (lambda: Audio(RGB, "16k"), "hertz"),
        (lambda: Histogram(RGB, bins=513), "1 to 512"),
        (lambda: PRCurve([], [], 1), "num_thresholds=1"),
        (lambda: PointCloud(RGB, config={"a": object()}), "JSON"),
        (lambda: Table([], "abc"), "list of names"),
        (lambda: Array(RGB, metadata=3), "not a dict"),
    ],
)
def test_a_wrong_option_raises_at_construction(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


@pytest.mark.parametrize(
    ("data", "counts", "edges", "non_finite"),
    [
        ([1, math.nan, math.inf], [1], [0.5, 1.5], 2),
        ([math.nan] * 3, [0], [-0.5, 0.5], 3),
        (torch.zeros(0), [0], [-0.5, 0.5], 0),
        (torch.full((4,), 3), [4], [2.5, 3.5], 0),
        (torch.tensor([0, 1, 2], dtype=torch.bfloat16), [1, 2], [0, 1, 2], 0),
        (np.array([-1.7e308, 1.7e308]), [1, 1], [-1.7e308, 0, 1.7e308], 0),
        (np.array([True, False, True]), [1, 2], [0, 0.5, 1], 0),
        (
            torch.sparse_coo_tensor([[5, 5, 9]], [1.0, 1.0, 0.5], [10**12], check_invariants=True),
            [10**12 - 1, 1],
            [0, 1, 2],
            0,
        ),
    ],
    ids=lambda _: "",
)
def test_a_histogram_bins_the_finite_values_and_counts_the_others(data, counts, edges, non_finite):
    suite = [backend().make() for backend in BACKENDS.values()]
    fit_with_logs([{"x": Histogram(data, bins=2)}], suite)
    for backend in BACKENDS.values():
        found = backend().histogram("train/x")
        assert (list(found[0]), list(found[1]), found[2]) == (counts, edges, non_finite)


@given(st.lists(st.integers(0, 256), max_size=40), st.sampled_from([1, 4, 64]), st.booleans())
def test_a_histogram_counts_as_numpy_does_where_it_is_binned_at_once_too(numbers, bins, at_once):
    data = torch.tensor([0.0, 256.0, *numbers])
    with pytest.MonkeyPatch.context() as patch, counting_reads() as reads:
        patch.setattr(histogram, "_CPU_CHUNK", 7)
        patch.setattr(histogram, "_LARGEST_COPY", 0 if at_once else 10**6)
        found = normal(Histogram(data, bins))
    counts, edges = np.histogram(data, bins)
    assert (found.counts.tolist(), found.edges.tolist(), reads) == (
        counts.tolist(),
        edges.tolist(),
        [],
    )


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20)), min_size=1, max_size=20))
def test_a_pr_curve_is_scikit_learns_at_each_threshold(examples):
    labels, twentieths = np.array(examples).T
    curve = normal(PRCurve(labels, torch.tensor(twentieths / 20).float(), 6))
    for index in range(6):
        predicted = twentieths >= 4 * index
        assert curve.precision[index] == precision_score(labels, predicted, zero_division=0)
        assert curve.recall[index] == recall_score(labels, predicted, zero_division=0)


@pytest.mark.parametrize(
    "table",
    [
        Table({"a": [1, 2], "b": torch.tensor([3, 4])}),
        Table([[1, torch.tensor(3)], (np.int8(2), 4)], ["a", "b"]),
        Table([{"a": 1, "b": 3}, {"b": 4, "a": 2}]),
        Table(torch.tensor([[1, 3], [2, 4]]), ["a", "b"]),
        Table(pandas.DataFrame({"a": [1, 2], "c": [0, 0], "b": [3, 4]}, index=[7, 5]), ["a", "b"]),
    ],
)
def test_a_table_takes_columns_rows_and_frames(table):
    found = normal(table)
    assert (found.columns, found.rows) == (["a", "b"], [[1, 3], [2, 4]])


def test_audio_takes_channels_first_and_int16():
    samples = np.array([[0, 16384, -32768], [1, 2, 3]], np.int16)
    assert normal(Audio(samples, 8000)).data.tolist() == [(samples.T / 32768).tolist()]


@pytest.mark.parametrize("wrap", [np.array, torch.tensor])
def test_data_that_the_loop_overwrites_keeps_each_steps_value(wrap):
    memory, data, names = Memory(), wrap([[0, 0]]), [""]
    with callbacks.CallbackList(memory) as hooks:
        for step in range(1, 4):
            data += 1
            names[0] = str(step)
            hooks.on_train_batch_end(
                0, {"a": Array(data), "t": Table({"n": names, "d": data[:, 0]})}
            )
    assert [item.value.data.tolist() for item in memory.items[::2]] == [[[n, n]] for n in (1, 2, 3)]
    assert [item.value.rows for item in memory.items[1::2]] == [[[str(n), n]] for n in (1, 2, 3)]


def test_neither_a_graph_nor_the_data_is_kept_alive():
    saved, data = torch.ones(2, 2), np.ones((2, 2))
    alive = [weakref.ref(saved), weakref.ref(data)]
    image = Image(torch.ones(2, 2, requires_grad=True) * saved)
    with callbacks.CallbackList(Memory()):
        callbacks.log({"a": image, "b": Image(data), "c": Histogram(data), "d": Table(data)})
        del saved, data
        gc.collect()
        assert [reference() for reference in alive] == [None, None]


def test_a_key_has_one_value_a_step_and_one_kind(warned):
    memory = Memory()
    with callbacks.CallbackList(memory) as hooks:
        hooks.on_train_batch_end(0, {"a": Text("first"), "b": 1}, updated=False)
        hooks.on_train_batch_end(1, {"a": Text("second"), "b": Text("text")})
        hooks.on_train_batch_end(2, {"a": 2})
    assert ([item.value.text for item in memory.items], memory.curves) == (
        ["first"],
        {"train/b": [(1, 1)]},
    )
    messages = "\n".join(warned())
    for words in ("more than once at step 1", "holds scalar values", "holds text values"):
        assert messages.count(words) == 1
