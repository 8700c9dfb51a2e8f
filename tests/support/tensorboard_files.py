"""Reads event files with TensorBoard's own loaders."""

import contextlib
import json
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.plugins.hparams import metadata
from tensorboard.util.tensor_util import make_ndarray


def run_folders(log_dir="runs"):
    """In the order in which they were last written."""
    records = sorted(Path(log_dir).rglob("run.json"), key=lambda path: path.stat().st_mtime_ns)
    return [record.parent for record in records]


def _accumulator(folder):
    if folder is None:
        (folder,) = run_folders()
    keep_all = {plugin_event_accumulator.TENSORS: 0}
    return plugin_event_accumulator.EventAccumulator(str(folder), size_guidance=keep_all).Reload()


def read_scalars(folder=None):
    """`{key: [(step, value)]}` of one run, by default the only one, through the Python loader."""
    events = _accumulator(folder)
    return {
        tag: [
            (event.step, make_ndarray(event.tensor_proto).item()) for event in events.Tensors(tag)
        ]
        for tag in events.Tags()["tensors"]
        if events.SummaryMetadata(tag).plugin_data.plugin_name == "scalars"
    }


def read_tensors(key, plugin=None, folder=None):
    events = _accumulator(folder)
    if key not in events.Tags()["tensors"]:
        return []
    assert plugin in (None, events.SummaryMetadata(key).plugin_data.plugin_name)
    return [(event.step, make_ndarray(event.tensor_proto)) for event in events.Tensors(key)]


def read_hparams(folder=None):
    content = _accumulator(folder).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    return {key: getattr(value, value.WhichOneof("kind")) for key, value in hparams.items()}


def read_status(folder=None):
    content = _accumulator(folder).PluginTagToContent("hparams")[metadata.SESSION_END_INFO_TAG]
    return {1: "success", 2: "failure"}[metadata.parse_session_end_info_plugin_data(content).status]


class Board:
    """What a running TensorBoard answers to its own page."""

    def __init__(self, url):
        self.url = url

    def get(self, route, **query):
        with urllib.request.urlopen(
            f"{self.url}data/{route}?{urlencode(query)}", timeout=30
        ) as reply:
            return json.load(reply)

    def curve(self, run, tag):
        return [(step, v) for _, step, v in self.get("plugin/scalars/scalars", run=run, tag=tag)]

    def sessions(self):
        request = {"experimentName": "", "sliceSize": 100, "allowedStatuses": [0, 1, 2, 3]}
        groups = self.get("plugin/hparams/session_groups", request=json.dumps(request))
        return {group["name"]: group for group in groups["sessionGroups"]}

    def wait_for(self, read, expected):
        """Loading is gradual, so this returns once `read` gives `expected`, or its last answer."""
        deadline, found = time.monotonic() + 60, None
        while found != expected and time.monotonic() < deadline:
            with contextlib.suppress(OSError, KeyError):
                found = read()
            time.sleep(0.1)
        return found


@contextlib.contextmanager
def serving(arguments, loader):
    command = [sys.executable, "-m", "tensorboard.main", *arguments, "--host=127.0.0.1", "--port=0"]
    command.append(f"--load_fast={str(loader == 'rust').lower()}")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = []
            for line in server.stderr:
                said.append(line)
                if match := re.search(r"at (http://127\.0\.0\.1:\d+/)", line):
                    yield Board(match[1])
                    return
            raise RuntimeError("".join(said))
        finally:
            server.terminate()
