"""Runs a program under the real Ray Tune.

Ray looks for its machine's address, cloud and accelerators. So it runs in a network namespace
that has only loopback, and the test skips where there can be none.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

ON_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
START = """
import os, sys
import ray
from ray import train, tune
import callbacks

api = tune if hasattr(tune, "get_context") else train  # Ray 2.43 has moved these.
report = api.report
run_config = api.RunConfig(name="search", storage_path=os.path.abspath("results"))
ray.init(num_cpus=1, num_gpus=0, include_dashboard=False, _temp_dir=sys.argv[1],
         _node_ip_address="127.0.0.1", object_store_memory=10**8)
"""


def run_under_ray(program):
    """Returns what it has printed."""
    if importlib.util.find_spec("ray") is None:
        pytest.skip("it needs Ray, which requirements/versions has")
    if not shutil.which("unshare") or subprocess.call([*ON_LOOPBACK, "true"]):
        pytest.skip("it needs unshare and ip, for a network with only loopback")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # A socket's path must be short.
        command = [*ON_LOOPBACK, sys.executable, "-c", START + program, scratch]
        done = subprocess.run(command, env=os.environ | QUIET, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr
