"""Libraries that the user has imported, which this package then need not."""

import sys
from typing import Any


def loaded(name: str) -> Any:
    """The module, or None. Also None while another thread is still importing it."""
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module
