"""Marks for the tests of what an old wandb cannot do."""

import pytest
import wandb
from packaging.version import Version

_VERSION = Version(wandb.__version__)
has_several_runs = Version("0.19.10") <= _VERSION
has_finish_timeout = Version("0.27") <= _VERSION

needs_several_runs = pytest.mark.skipif(not has_several_runs, reason="needs wandb 0.19.10")
needs_finish_timeout = pytest.mark.skipif(not has_finish_timeout, reason="needs wandb 0.27")
