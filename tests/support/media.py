"""Reads each kind of typed value back from each backend's real files, as plain content."""

import csv
import html
import io
import json
import re
import wave
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageSequence
from google.protobuf import text_format
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

import callbacks
from tests.support.mlflow_store import mlflow_run
from tests.support.tensorboard_files import read_tensors, run_folders
from tests.support.trackio_store import trackio_curves, trackio_names
from tests.support.wandb_files import wandb_run


def pixels(encoded):
    return np.atleast_3d(np.asarray(PIL.Image.open(io.BytesIO(encoded))))


def frames(encoded):
    clip = PIL.Image.open(io.BytesIO(encoded))
    return [np.asarray(frame.convert("RGB")) for frame in PIL.ImageSequence.Iterator(clip)]


def sound(encoded):
    with wave.open(io.BytesIO(encoded)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        return file.getframerate(), samples.reshape(-1, file.getnchannels())


def clouds(files):
    body = [data.partition(b"end_header\n")[2] for data in files]
    found = np.array([np.frombuffer(part, [("xyz", "<f4", 3), ("rgb", "u1", 3)]) for part in body])
    return found["xyz"], found["rgb"]


def shown(markdown):
    """The text that TensorBoard's page shows, which must hold no markup but our own."""
    page = markdown_to_safe_html(markdown).replace("<br>", "\n")
    return html.unescape(
        re.sub(r"\A<p>(<strong>)?|(</strong>)?</p>\Z|\A<pre><code>|\n</code></pre>\Z", "", page)
    )


class TensorBoard:
    make = staticmethod(callbacks.TensorBoardCallback)

    def _content(self, key):
        ((_, content),) = read_tensors(key)
        return content

    def step(self, key):
        config = run_folders()[0] / "projector_config.pbtxt"
        if config.exists() and (found := re.search(rf"{key}/step-(\d+)", config.read_text())):
            return int(found[1])
        return (read_tensors(key) or read_tensors(f"{key}_VERTEX"))[0][0]

    def image(self, key):
        captions = [shown(caption) for _, caption in self._content(f"{key}/caption")]
        return list(map(pixels, self._content(key)[2:])), captions

    def video(self, key):
        return list(map(frames, self._content(key)[2:]))

    def audio(self, key):
        return list(map(sound, self._content(key)))

    def histogram(self, key):
        lefts, rights, counts = self._content(key).T
        extra = read_tensors(f"{key}/non_finite")
        return counts, [*lefts, rights[-1]], extra[0][1] if extra else 0

    def text(self, key):
        return shown(self._content(key).item())

    def table(self, key):
        return [list(map(shown, row)) for row in self._content(key)]

    def point_cloud(self, key):
        return self._content(f"{key}_VERTEX"), self._content(f"{key}_COLOR")

    def pr_curve(self, key):
        return self._content(key)[4], self._content(key)[5]

    def embedding(self, key):
        (folder,) = run_folders()
        config = text_format.Parse(
            (folder / "projector_config.pbtxt").read_text(), ProjectorConfig()
        )
        (entry,) = config.embeddings
        labels = (folder / entry.metadata_path).read_text().splitlines()
        return np.loadtxt(folder / entry.tensor_path), labels

    array = _content


class Wandb:
    def make(self, **options):
        return callbacks.WandbCallback(mode="offline", **options)

    def _row(self, key):
        (row,) = [row for row in wandb_run().history if key in row or f"{key}_table" in row]
        return row

    def _file(self, name):
        return (wandb_run().paths[0].parent / "files" / name).read_bytes()

    def _table(self, key):
        table = json.loads(self._file(self._row(key)[key]["path"]))
        return [table["columns"], *table["data"]]

    def step(self, key):
        return self._row(key)["step"]

    def image(self, key):
        entry = self._row(key)[key]
        return [pixels(self._file(name)) for name in entry["filenames"]], entry["captions"]

    def video(self, key):
        return [frames(self._file(clip["path"])) for clip in self._row(key)[key]["videos"]]

    def audio(self, key):
        return [sound(self._file(clip["path"])) for clip in self._row(key)[key]["audio"]]

    def histogram(self, key):
        row = self._row(key)
        return row[key]["values"], row[key]["bins"], row.get(f"{key}/non_finite", 0)

    def text(self, key):
        page = self._file(self._row(key)[key]["path"]).decode()
        inside = re.fullmatch(r"<meta[^>]*><pre[^>]*>\n([^<]*)</pre>", page)[1]
        return html.unescape(inside)

    def table(self, key):
        return [["" if cell is None else str(cell) for cell in row] for row in self._table(key)]

    def point_cloud(self, key):
        clouds = [json.loads(self._file(c["path"])) for c in self._row(key)[key]["objects"]]
        return np.split(np.array(clouds), 2, axis=-1)

    def pr_curve(self, key):
        _, recall, precision = np.array(self._table(f"{key}_table")[1:]).T
        return precision, recall

    def embedding(self, key):
        labels, vectors = zip(*self._table(key)[1:], strict=True)
        return vectors, list(labels)

    def array(self, key):
        return np.load(io.BytesIO(self._file(self._row(key)[key])))


class Files:
    """The plain files that MLflow gets, and that `export --media` writes."""

    def _paths(self, key, suffix):
        return sorted((self.folder() / key).glob(f"*.{suffix}"))

    def _files(self, key, suffix):
        return [path.read_bytes() for path in self._paths(key, suffix)]

    def _settings(self, key):
        return json.loads(self._files(key, "json")[0])

    def step(self, key):
        return int(re.search(r"\d+", self._paths(key, "*")[0].name)[0])

    def image(self, key):
        return list(map(pixels, self._files(key, "png"))), self._settings(key)["caption"]

    def video(self, key):
        return list(map(frames, self._files(key, "gif")))

    def audio(self, key):
        return list(map(sound, self._files(key, "wav")))

    def histogram(self, key):
        return [self._settings(key)[name] for name in ("counts", "edges", "non_finite")]

    def text(self, key):
        return self._files(key, "txt")[0].decode()

    def table(self, key):
        rows = list(csv.reader(io.StringIO(self._files(key, "csv")[0].decode())))
        assert not any(cell.startswith("=") for row in rows for cell in row)
        return [[cell.removeprefix("'") for cell in row] for row in rows]

    def point_cloud(self, key):
        return clouds(self._files(key, "ply"))

    def pr_curve(self, key):
        return self._settings(key)["precision"], self._settings(key)["recall"]

    def embedding(self, key):
        return self.array(key), self._settings(key)["labels"]

    def array(self, key):
        return np.load(self._paths(key, "npy")[0])


class MLflow(Files):
    make = staticmethod(callbacks.MLflowCallback)

    def folder(self):
        return Path(mlflow_run().info.artifact_uri.removeprefix("file://"), "media")


class Trackio:
    make = staticmethod(callbacks.TrackioCallback)

    def _points(self, key):
        """A batch has a numbered key for each of its files."""
        named = trackio_curves().items()
        return [point for name, (point,) in sorted(named) if re.fullmatch(rf"{key}(/\d)?", name)]

    def _entries(self, key, kind):
        entries = [entry for _, entry in self._points(key)]
        assert {entry["_type"] for entry in entries} == {f"trackio.{kind}"}
        return entries

    def _files(self, key, kind):
        return [
            Path("trackio/media", e["file_path"]).read_bytes() for e in self._entries(key, kind)
        ]

    def _columns(self, key):
        rows = self._entries(key, "table")[0]["_value"]
        return {name: [row[name] for row in rows] for name in rows[0]}

    def step(self, key):
        return self._points(key)[0][0]

    def image(self, key):
        captions = [entry["caption"] for entry in self._entries(key, "image")]
        return list(map(pixels, self._files(key, "image"))), captions

    def video(self, key):
        return list(map(frames, self._files(key, "video")))

    def audio(self, key):
        return list(map(sound, self._files(key, "audio")))

    def histogram(self, key):
        (entry,), extra = self._entries(key, "histogram"), self._points(f"{key}/non_finite")
        return entry["values"], entry["bins"], extra[0][1] if extra else 0

    def text(self, key):
        return shown(self._entries(key, "markdown")[0]["_value"])

    def table(self, key):
        columns = self._columns(key)
        rows = [columns, *zip(*columns.values(), strict=True)]
        return [["" if cell is None else str(cell) for cell in row] for row in rows]

    def point_cloud(self, key):
        return clouds(self._files(key, "object3d"))

    def pr_curve(self, key):
        return self._columns(key)["precision"], self._columns(key)["recall"]

    def embedding(self, key):
        return self._columns(key)["embedding"], self._columns(key)["label"]

    def array(self, key):
        return np.load(
            Path("trackio/media/default/files", *trackio_names(), self._points(key)[0][1])
        )


class Datatables:
    make = staticmethod(callbacks.DatatableCallback)

    def _item(self, key):
        (item,) = callbacks.read_run("runs").items(key)
        return item

    def _get(self, key, *names):
        return [getattr(self._item(key).value, name) for name in names]

    def step(self, key):
        return self._item(key).step

    def image(self, key):
        return self._get(key, "data", "caption")

    def video(self, key):
        return self._item(key).value.data

    def audio(self, key):
        rate, data = self._get(key, "sample_rate", "data")
        return [(rate, samples) for samples in data]

    def histogram(self, key):
        return self._get(key, "counts", "edges", "non_finite")

    def text(self, key):
        return self._item(key).value.text

    def table(self, key):
        columns, rows = self._get(key, "columns", "rows")
        return [["" if cell is None else str(cell) for cell in row] for row in [columns, *rows]]

    def point_cloud(self, key):
        return self._get(key, "points", "colors")

    def pr_curve(self, key):
        return self._get(key, "precision", "recall")

    def embedding(self, key):
        return self._get(key, "vectors", "labels")

    array = video


BACKENDS = {
    "tensorboard": TensorBoard,
    "wandb": Wandb,
    "mlflow": MLflow,
    "trackio": Trackio,
    "datatables": Datatables,
}

TRICKY = "=1+1 <b>&amp;</b> **a** | ``` [x](y) ü"
_RGB = np.random.default_rng(0).integers(0, 256, (2, 3, 5, 6, 3))
_SAMPLES = np.random.default_rng(0).integers(-32768, 32768, (2, 50, 2)) / 32768
_POINTS = np.arange(12.0).reshape(4, 3) / 4


def one_of_each(wrap=np.asarray):
    """Each kind's value, and the content that every backend must give back."""
    return {
        "image": (
            callbacks.Image(wrap(_RGB[0].transpose(0, 3, 1, 2) / 255), caption=["a", TRICKY, "c"]),
            (_RGB[0], ["a", TRICKY, "c"]),
        ),
        "video": (callbacks.Video(wrap(_RGB / 127.5 - 1), value_range=(-1, 1)), _RGB),
        "audio": (callbacks.Audio(wrap(_SAMPLES), 8000), [(8000, clip) for clip in _SAMPLES]),
        "histogram": (
            callbacks.Histogram(wrap([0, 1, 1, 4, np.nan, np.inf]), bins=4),
            ([1, 2, 0, 1], [0, 1, 2, 3, 4], 2),
        ),
        "text": (callbacks.Text(f"# {TRICKY}\n```\n  end"), f"# {TRICKY}\n```\n  end"),
        "table": (
            callbacks.Table({TRICKY: [TRICKY, 7, None], "score": wrap([0.5, -1.5, 2.5])}),
            [[TRICKY, "score"], [TRICKY, "0.5"], ["7", "-1.5"], ["", "2.5"]],
        ),
        "point_cloud": (
            callbacks.PointCloud(wrap(_POINTS), wrap(_RGB[0, 0, 0, :4] / 255)),
            ([_POINTS], [_RGB[0, 0, 0, :4]]),
        ),
        "pr_curve": (
            callbacks.PRCurve(wrap([1, 0, 1, 0, 1, 1]), wrap([1, 0.6, 0.5, 0.1, 0.2, 1]), 3),
            ([4 / 6, 3 / 4, 1], [1, 3 / 4, 2 / 4]),
        ),
        "embedding": (
            callbacks.Embedding(wrap(_POINTS), ["a", TRICKY, 3, "d"]),
            (_POINTS, ["a", TRICKY, "3", "d"]),
        ),
        "array": (callbacks.Array(wrap(_RGB + 2**60)), _RGB + 2**60),
    }


def assert_content(found, expected):
    if isinstance(expected, str):
        assert found == expected
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_content(*pair)
    elif np.asarray(expected).dtype.kind == "i":
        assert np.asarray(found).tolist() == np.asarray(expected).tolist()
    else:
        assert np.shape(found) == np.shape(expected)
        np.testing.assert_allclose(found, expected, rtol=1e-6)
