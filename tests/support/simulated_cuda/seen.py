"""What the simulated GPUs have seen."""

import collections
import os
import sys
import sysconfig
import threading
from typing import NamedTuple

import torch

_PASSED_OVER = tuple(os.path.dirname(file) + os.sep for file in (__file__, torch.__file__))
_STANDARD = sysconfig.get_path("stdlib")


class Seen(NamedTuple):
    what: str
    thread: str
    where: str


syncs, hazards = [], []
contexts = {}  # By the GPU's index, the call that opened it.
launches = collections.Counter()  # By the thread's name. A copy counts as one.
pinned_sizes = []  # Of each allocation, in bytes.


def now(what):
    return Seen(what, threading.current_thread().name, caller())


def caller(depth=1):
    """The innermost line that is not in torch, the standard library or the simulation."""
    frame = sys._getframe(depth)
    while frame:
        name = frame.f_code.co_filename
        is_standard = name.startswith((_STANDARD, "<")) and "site-packages" not in name
        if not (is_standard or name.startswith(_PASSED_OVER)):
            return f"{name}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


def forget():
    for found in (syncs, hazards, contexts, launches, pinned_sizes):
        found.clear()
