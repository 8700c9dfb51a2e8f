"""The records behind the HParams tab."""

import json
import math
import time

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2

from ..._utils.config import Config
from .records import record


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
    records = _record(metadata.SESSION_START_INFO_TAG, session_start_info=start)
    if failed is not None:
        status = api_pb2.STATUS_FAILURE if failed else api_pb2.STATUS_SUCCESS
        end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
        records += _record(metadata.SESSION_END_INFO_TAG, session_end_info=end)
    return records


def _record(tag: str, **content: object) -> bytes:
    event = Event(wall_time=time.time())
    event.summary.value.add(
        tag=tag,
        tensor=metadata.NULL_TENSOR,
        metadata=metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**content)),
    )
    return record(event)
