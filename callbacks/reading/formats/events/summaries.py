"""The other values of a Summary: scalars in tensors, media, and hyperparameters."""

import contextlib
import functools
import html
import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from tensorboard.plugins.hparams import api_pb2, plugin_data_pb2
from tensorboard.util.tensor_util import make_ndarray

from ...._utils.config import flatten_config
from ....values.table import Table
from ....values.text import Text
from ....values.value import Value
from ....writers.summary.as_values import histogram_of
from ....writers.summary.protos import histogram_in
from ...reader import About, literal
from .. import media

# What torch and tensorboardX add to the tag of a text.
TEXT_SUFFIX = "/text_summary"
# They describe the page, and are no values of the run.
LAYOUTS = ("custom_scalars", "graph_keras_model", "graph_run_metadata_graph")
_FENCED = re.compile(r"(`{3,})\n(.*)\n\1", re.DOTALL)


def scalar_in(entry: Any, plugin: str) -> float | None:
    if entry.HasField("simple_value"):
        return float(entry.simple_value)
    if plugin != "scalars" or not entry.HasField("tensor"):
        return None
    if len(numbers := entry.tensor.float_val or entry.tensor.double_val) == 1:
        return float(numbers[0])
    content = make_ndarray(entry.tensor)
    return float(content.item()) if content.size == 1 else None


def typed_value_in(entry: Any, plugin: str) -> tuple[str, Callable[[], Value] | None]:
    """Its kind, and the function that decodes it."""
    form = entry.WhichOneof("value")
    if form == "histo":
        return "histogram", functools.partial(histogram_in, entry.histo)
    if form == "image" or plugin == "images":
        old = [entry.image.encoded_image_string]
        if files := old if form == "image" else entry.tensor.string_val[2:]:
            kind = "video" if files[0].startswith(b"GIF") else "image"
            return kind, functools.partial(media.pictures, files)
    if form == "audio" or plugin == "audio":
        old = [entry.audio.encoded_audio_string]
        if files := old if form == "audio" else entry.tensor.string_val[::2]:
            return "audio", functools.partial(media.sounds, files)
    if plugin == "histograms":
        return "histogram", functools.partial(_buckets, entry.tensor)
    if plugin == "text":
        is_table = len(entry.tensor.tensor_shape.dim) == 2
        kind, decode = ("table", _table) if is_table else ("text", _text)
        return kind, functools.partial(decode, entry.tensor)
    return plugin or "tensor", None


def note_hparams(entry: Any, about: About) -> bool:
    """Returns whether it says that the run has ended. torch says so with every record of these."""
    data = plugin_data_pb2.HParamsPluginData.FromString(entry.metadata.plugin_data.content)
    settings = {}
    for name, value in sorted(data.session_start_info.hparams.items()):
        setting = getattr(value, value.WhichOneof("kind") or "string_value")
        is_whole = isinstance(setting, float) and setting.is_integer()  # All numbers are doubles.
        settings[name] = int(setting) if is_whole else setting
    about.config |= flatten_config(settings)
    if data.session_end_info.status == api_pb2.STATUS_FAILURE:
        about.status = "failed"
    return bool(data.HasField("session_end_info"))


def note_settings_in_text(key: str, entry: Any, about: About) -> None:
    """transformers logs its arguments as JSON, and CleanRL its own as a Markdown table."""
    if key == "args":
        with contextlib.suppress(ValueError, TypeError):  # Then it is some other text.
            about.config |= flatten_config(json.loads(_text(entry.tensor).text))
    elif key == "hyperparameters":
        cells = re.findall(r"(?m)^\|([^|]+)\|(.*)\|$", _text(entry.tensor).text)[2:]
        about.config |= flatten_config({name: literal(cell) for name, cell in cells})


def _buckets(tensor: Any) -> Value:
    lows, highs, counts = make_ndarray(tensor).T
    return histogram_of(lows[0], highs, counts)


def _text(tensor: Any) -> Text:
    text = b"\n".join(tensor.string_val).decode(errors="replace")
    return Text.normal(text=fenced[2] if (fenced := _FENCED.fullmatch(text)) else text)


def _table(tensor: Any) -> Value:
    cells = [html.unescape(cell.decode(errors="replace")) for cell in tensor.string_val]
    rows = np.array(cells, object).reshape([size.size for size in tensor.tensor_shape.dim]).tolist()
    has_header = all(cell.startswith("**") for cell in rows[0])
    names = [cell[2:-2] for cell in rows.pop(0)] if has_header else [""] * len(rows[0])
    return Table.normal(columns=names, rows=rows)
