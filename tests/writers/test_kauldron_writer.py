"""The calls that users of Kauldron's writer make. The `libraries` task has CLU's own helpers."""

import json
from pathlib import Path
from types import SimpleNamespace

import lightning
import numpy as np
import pytest
import torch
import upath
from etils import epath
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.mesh.metadata import parse_plugin_metadata

import callbacks
from callbacks import MetricWriter
from tests.hosts.test_lightning import Given, given, trainer_with
from tests.support.tensorboard_files import read_scalars


@pytest.mark.parametrize("kind", [Path, epath.Path, upath.UPath])
def test_every_method_takes_its_keywords_and_workdir_any_path(kind):
    pictures = np.zeros((1, 2, 4, 4, 3))
    with MetricWriter(workdir=kind("work"), collection="eval") as writer:
        writer.write_scalars(step=1, scalars={"x": 2})
        writer.write_summaries(step=1, values={"array": np.arange(2)}, metadata=None)
        writer.write_images(step=1, images={"image": pictures[0]})
        writer.write_histograms(step=1, arrays={"spread": pictures}, num_buckets={"spread": 2})
        writer.write_videos(step=1, videos={"video": pictures})
        writer.write_audios(step=1, audios={"audio": np.zeros((1, 8, 1))}, sample_rate=8000)
        writer.write_texts(step=1, texts={"text": "a"})
        writer.write_pointcloud(step=1, point_clouds={"cloud": np.eye(3)}, point_colors=np.eye(3))
        writer.write_hparams(hparams={"lr": 1})
        writer.write_config(config=None)
        writer.write_param_overview(step=1, params={"w": pictures})
        writer.write_element_spec(step=1, element_spec={"x": pictures})
        writer.write_context_structure(step=1, trainer=SimpleNamespace(context_specs={"y": 1}))
    assert read_scalars("work/eval") == {"x": [(1, 2)]}
    assert {item.key for item in callbacks.read_run("work/eval").items()} == {
        *("array", "image", "spread", "video", "audio", "text", "cloud"),
        *("param_overview", "element_spec", "context_structure"),
    }


def context_names(*arguments, **keywords):
    with MetricWriter("work") as writer:
        writer.write_context_structure(0, *arguments, **keywords)
    rows = json.loads(Path("work/train/artifacts/context_structure.json").read_text())
    return [row["name"] for row in rows]


def test_a_trainer_gives_its_context():
    kauldrons = SimpleNamespace(context_specs={"batch": {"x": torch.ones(2)}})
    assert context_names(kauldrons) == context_names(trainer=kauldrons) == ["batch/x"]
    (trainer := trainer_with()).fit(Given(), given(1))
    assert isinstance(trainer, lightning.Trainer)
    assert context_names(trainer=trainer)[0] == "params/weight"


CAMERA = {"camera": {"cls": "PerspectiveCamera", "fov": 75}}


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ({"point_size": 2.0}, [{"point_size": 2.0}] * 2),
        (CAMERA, [CAMERA] * 2),
        ({"a": CAMERA}, [CAMERA, {}]),
        ({"absent": CAMERA}, [{}, {}]),
    ],
)
def test_a_point_clouds_config_reaches_tensorboard(configs, expected):
    with MetricWriter("work") as writer:
        writer.write_pointcloud(0, {"a": np.eye(3), "b": np.eye(3)}, configs=configs)
    events = EventAccumulator("work/train")
    events.Reload()
    found = map(parse_plugin_metadata, events.PluginTagToContent("mesh").values())
    assert {one.name: json.loads(one.json_config) for one in found} == dict(
        zip("ab", expected, strict=True)
    )
