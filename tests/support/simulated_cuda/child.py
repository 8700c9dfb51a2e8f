"""Runs tests on the simulated GPUs one by one, in one child process for all of them."""

import os
import sys
import tempfile
from multiprocessing.connection import Client, Listener

import pytest

from tests.support import simulated_cuda
from tests.support.warm import WarmProcess


class Child:
    def __init__(self, root, folder):
        environment = {n: v for n, v in os.environ.items() if not n.startswith("PYTEST_")}
        environment |= {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(root)}
        with tempfile.TemporaryDirectory(dir="/tmp") as short, Listener(f"{short}/link") as server:
            script = f"{short}/serve.py"
            with open(script, "w") as file:
                file.write(f"import sys; sys.path[0] = {str(root)!r}\n")
                file.write(f"from {__name__} import serve; serve(*sys.argv[1:])")
            self._process = WarmProcess([script, server.address, folder], environment, merged=True)
            self._link = server.accept()

    def run(self, item):
        """Returns "passed", "skipped" or "failed", and why. After "died" it is of no more use."""
        try:
            self._link.send((item.path.name, item.name))
            return self._link.recv()
        except (EOFError, OSError):
            return "died", self._process.communicate(60)[0]

    def close(self):
        self._link.close()
        self._process.kill()


class _Server:
    def __init__(self, link):
        self._link, self._reports = link, []

    def pytest_runtest_logreport(self, report):
        self._reports.append(report)

    def pytest_runtestloop(self, session):
        items = {(item.path.name, item.name): item for item in session.items}
        while True:
            item, self._reports = items[self._link.recv()], []
            # With another test to come, pytest keeps the session's fixtures.
            other = next(one for one in session.items if one.path != item.path)
            item.ihook.pytest_runtest_protocol(item=item, nextitem=other)
            self._link.send(_outcome(self._reports))


def _outcome(reports):
    if failed := [report for report in reports if report.failed]:
        return "failed", "\n".join(f"{one.longreprtext}\n{one.capstderr}" for one in failed)
    skipped = [report.longrepr[2] for report in reports if report.skipped]
    return ("skipped", skipped[0]) if skipped else ("passed", "")


def serve(address, folder):
    link = Client(address)
    try:
        simulated_cuda.install()
    except simulated_cuda.DoesNotFitError as error:
        while link.recv():
            link.send(("skipped", str(error)))
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "no:xdist"]
    sys.exit(pytest.main([folder, *options], plugins=[_Server(link)]))
