"""Runs a script on several real processes, which talk over loopback."""

import os
import socket
import subprocess
import sys
import textwrap

from tests.support.loops import script
from tests.support.warm import WarmProcess

PRELUDE = """
import os, sys, time, torch, callbacks
import torch.distributed as dist
from tests.support.loops import evaluate

dist.init_process_group("gloo")
RANK, WORLD = dist.get_rank(), dist.get_world_size()
tables = callbacks.DatatableCallback(name="run")
"""


def free_port():
    """It is left in TIME_WAIT, so the system gives it to nobody else, yet a server can bind it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
        with socket.create_connection(address):
            probe.accept()[0].close()
        return address[1]


def run_ranks(source, world_size=2, *arguments, prelude=PRELUDE, codes=None):
    """Returns each rank's stderr and stdout, as one text."""
    command = [*script(prelude + textwrap.dedent(source)), *arguments]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": world_size}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "LOCAL_WORLD_SIZE": world_size}
    settings = ({**shared, "RANK": n, "LOCAL_RANK": n} for n in range(world_size))
    environments = (os.environ | {k: str(v) for k, v in own.items()} for own in settings)
    processes = [WarmProcess(command[1:], one, merged=True) for one in environments]
    try:
        outputs = [process.communicate(timeout=200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [p.returncode for p in processes] == (codes or [0] * world_size), "\n".join(outputs)
    return outputs


def torchrun(source, world_size, *arguments):
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={world_size}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [sys.executable, *launcher, script(source)[1], *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=250, env=environment)
    assert done.returncode == 0, done.stderr
    assert "LoggingWarning" not in done.stderr, done.stderr
    return done.stdout
