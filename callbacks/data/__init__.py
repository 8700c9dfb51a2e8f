"""The input pipeline: seeded, sharded and resumable batches. Importing it imports torch."""

import importlib
from typing import Any

from .errors import PipelineError
from .mix import Mix
from .pipeline import Pipeline
from .reading import ReadOptions
from .structure import TensorSpec
from .transforms import MapTransform, RandomMapTransform

__all__ = [
    "MapTransform",
    "Mix",
    "Pipeline",
    "PipelineError",
    "RandomMapTransform",
    "ReadOptions",
    "TensorSpec",
]


def __getattr__(name: str) -> Any:
    if name == "lightning":  # On first use, since it imports Lightning.
        return importlib.import_module(".lightning", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
