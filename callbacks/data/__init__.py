"""The input pipeline: seeded, sharded and resumable batches. Importing it imports torch."""

from .errors import PipelineError
from .pipeline import Pipeline
from .reading import ReadOptions
from .structure import TensorSpec
from .transforms import MapTransform, RandomMapTransform

__all__ = [
    "MapTransform",
    "Pipeline",
    "PipelineError",
    "RandomMapTransform",
    "ReadOptions",
    "TensorSpec",
]
