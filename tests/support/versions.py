"""For what a host itself cannot do in the oldest environment that the package allows."""

from importlib.metadata import version

import pytest
import torch
from packaging.version import Version


def is_older(package, than):
    return Version(version(package)) < Version(than)


def needs(package, at_least, why):
    return pytest.mark.skipif(is_older(package, at_least), reason=f"{package} {at_least}: {why}")


trainer_resumes = needs("torch", "2.6", "the Trainer refuses to load its optimizer before it")
# In torch 2.6, `fully_shard` itself fails on a CPU for lack of that.
SHARDS_ON_A_CPU = hasattr(torch.cpu.Stream, "record_event")
shards_on_a_cpu = pytest.mark.skipif(not SHARDS_ON_A_CPU, reason="this fully_shard needs a GPU")
