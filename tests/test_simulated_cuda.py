"""The CUDA tests skip on a torch that the simulation does not fit, and never on the pinned one."""

import re
from pathlib import Path

import pytest
import torch

from tests.support.loops import run_script

ROOT = Path(__file__).parents[1]


def test_it_fits_the_pinned_torch():
    pins = (ROOT / "requirements/example.txt").read_text()
    pinned = re.search(r"^torch==([\d.]+)", pins, re.MULTILINE)[1]
    if torch.__version__.partition("+")[0] != pinned or torch.cuda.is_available():
        pytest.skip("another torch")
    run_script("import torch; from tests.support import simulated_cuda; simulated_cuda.install()")


def test_on_another_torch_each_test_is_skipped_with_the_reason():
    done = run_script(
        """
        import threading, torch
        from multiprocessing.connection import Listener
        from tests.support.simulated_cuda.child import serve

        del torch._C._push_on_torch_dispatch_stack
        with Listener("link") as server:
            threading.Thread(target=serve, args=("link", "."), daemon=True).start()
            link = server.accept()
            link.send(("test_fast_path.py", "test_any"))
            print(*link.recv())
        """
    )
    assert done.stdout.startswith("skipped the simulated GPUs do not fit this torch")
