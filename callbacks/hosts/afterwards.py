"""What a loop logs while none of its fits is running."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from ..hooks.callback import Callback
from ..hooks.hooks import Hooks
from .host import Host


class _OneProcess(Host):
    """The other ranks may never make this call."""

    def ranks(self) -> tuple[int, int]:
        return 0, 1


@contextlib.contextmanager
def reopened(
    callbacks: Sequence[Callback], model: Any, run_name: str | None = None
) -> Iterator[Hooks]:
    """For rank 0: the model's last run at its last step, or else step 0 of its next run."""
    host = _OneProcess(callbacks, model=model)
    host.run_name = run_name
    host.hooks.open()
    try:
        yield host.hooks
    finally:
        host.hooks.close()
