"""An adapter for each training library, and the door that tells which of them is calling."""

from ..hooks import gate
from .detect import Detector

gate.install(Detector())
