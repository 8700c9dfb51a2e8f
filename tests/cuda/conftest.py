"""These tests run on a GPU, and where there is none on two simulated ones, in a child process.

One that takes the fixture `seen` always runs on the simulated GPUs, which alone can tell so much.
"""

import gc
from pathlib import Path

import pytest
import torch

from tests.support.gpu import IS_SIMULATED
from tests.support.simulated_cuda.child import Child

CHILD = pytest.StashKey[Child]()


def _is_for_the_child(item):
    return not IS_SIMULATED and ("seen" in item.fixturenames or not torch.cuda.is_available())


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not _is_for_the_child(pyfuncitem):
        return None
    config = pyfuncitem.config
    if CHILD not in config.stash:
        config.stash[CHILD] = Child(config.rootpath, Path(__file__).parent)
        config.add_cleanup(config.stash[CHILD].close)
    outcome = "died"
    try:
        outcome, why = config.stash[CHILD].run(pyfuncitem)
    finally:
        if outcome == "died":  # Or after a timeout, when its answer would go to the next test.
            config.stash[CHILD].close()
            del config.stash[CHILD]
    if outcome == "skipped":
        pytest.skip(why)
    if outcome != "passed":
        pytest.fail(f"It {outcome} on the simulated GPUs.\n{why}", pytrace=False)
    return True


@pytest.fixture
def seen():
    from tests.support.simulated_cuda import seen

    return seen


@pytest.fixture
def gpu(request, no_hazard):
    """The last GPU, as the current one. A new thread's current one is still the first."""
    if _is_for_the_child(request.node):
        yield None
        return
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    with torch.cuda.device(device):
        yield device
    if IS_SIMULATED:
        assert no_hazard.contexts.keys() == {device.index}, no_hazard.contexts


@pytest.fixture(autouse=True)
def no_hazard():
    if not IS_SIMULATED:
        yield None
        return
    from tests.support.simulated_cuda import patches, seen

    gc.collect()
    patches.start_afresh()
    yield seen
    assert seen.hazards == []
