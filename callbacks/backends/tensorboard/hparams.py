"""The records behind the HParams tab."""

import json
import math
import time

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams import api_pb2, plugin_data_pb2

from ..._utils.config import Config
from .records import record
from .tensors import tensor_of


def hparams_records(config: Config, name: str, started: float, failed: bool | None) -> bytes:
    """`failed` is None while the run is open.

    No experiment record is written. Without one, TensorBoard lists the run's real scalars as the
    metrics, and unites the hyperparameters of all runs.
    """
    start = plugin_data_pb2.SessionStartInfo(group_name=name, start_time_secs=started)
    for key, value in config.items():
        if isinstance(value, bool):
            start.hparams[key].bool_value = value
        elif isinstance(value, int | float) and math.isfinite(value):
            start.hparams[key].number_value = value
        else:
            text = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else str(value)
            start.hparams[key].string_value = text
    records = _record("session_start_info", start)
    if failed is not None:
        status = api_pb2.STATUS_FAILURE if failed else api_pb2.STATUS_SUCCESS
        end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
        records += _record("session_end_info", end)
    return records


def _record(kind: str, info: object) -> bytes:
    """Up to TensorBoard 2.17, the plugin's own module for this cannot be imported under NumPy 2."""
    content = plugin_data_pb2.HParamsPluginData(**{kind: info}).SerializeToString()
    event = Event(wall_time=time.time())
    event.summary.value.add(
        tag=f"_hparams_/{kind}",
        tensor=tensor_of(np.empty(0, np.float32)),
        metadata={"plugin_data": {"plugin_name": "hparams", "content": content}},
    )
    return record(event)
