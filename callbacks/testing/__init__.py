"""For your own tests: doubles, and the suites that the built-in hosts and backends pass."""

from .backend_suite import BackendSuite
from .doubles import FakeClock, MemoryCallback
from .host_suite import HostSuite

__all__ = ["BackendSuite", "FakeClock", "HostSuite", "MemoryCallback"]
