"""Who is running this code: an asyncio task, or else a thread."""

import threading
from typing import Any

from .modules import loaded


def current_task_or_thread() -> Any:
    try:
        task = loaded("asyncio").current_task()
    except (AttributeError, RuntimeError):  # Not imported, or no event loop is running.
        task = None
    return task or threading.current_thread()


def has_ended(task_or_thread: Any) -> bool:
    is_thread = isinstance(task_or_thread, threading.Thread)
    return not task_or_thread.is_alive() if is_thread else bool(task_or_thread.done())
