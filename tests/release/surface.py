"""Describes the public names and their signatures, as data that a later version can be held to."""

import importlib
import inspect
import re
import subprocess
import sys

import callbacks

MODULES = ("callbacks", "callbacks.data", "callbacks.testing")
OTHERS = (
    *(("callbacks", name) for name in ("LightningCallback", "LightningLogger", "XGBoostCallback")),
    ("callbacks", "AccelerateTracker"),
    ("callbacks.data.lightning", "RestorePipeline"),
)
COMMANDS = ("show", "compare", "report", "diff", "export", "replay")
# Only the package makes these, so their constructors are not public.
NOT_CONSTRUCTED = ("Loop", "Fit", "Hooks", "Rows", "RunContext")
_SPECIAL = ("__enter__", "__exit__", "__iter__", "__len__", "__getitem__", "__call__")


def public_objects():
    names = [(m, name) for m in MODULES for name in importlib.import_module(m).__all__]
    return {f"{m}.{n}": getattr(importlib.import_module(m), n) for m, n in (*names, *OTHERS)}


def parameters(function):
    """Each as `[name, kind, the default's repr or None]`."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else _stable_repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def surface():
    """The parameters of each function and method. Other attributes have None."""
    found = {}
    for name, thing in public_objects().items():
        kind = thing if isinstance(thing, type) else type(thing)
        if inspect.isfunction(thing):
            found[name] = parameters(thing)
            continue
        is_made = isinstance(thing, type) and not issubclass(thing, BaseException)
        is_made = is_made and kind.__name__ not in NOT_CONSTRUCTED
        found[name] = parameters(_constructor(kind))[1:] if is_made else None
        for base in (base for base in kind.__mro__ if base.__module__.startswith("callbacks")):
            for member in vars(base):
                if not member.startswith("_") or member in _SPECIAL:
                    value = getattr(kind, member)
                    found[f"{name}.{member}"] = (
                        parameters(value) if inspect.isroutine(value) and callable(value) else None
                    )
    return dict(sorted(found.items()))


def shown_in(pages):
    """The public names, with only those members that the pages' code shows."""
    code = " ".join(re.findall(r"```.*?```|`[^`]*`", "\n".join(pages), re.S))
    words, names = {*re.findall(r"\w+", code), *_SPECIAL}, public_objects()
    return {n: p for n, p in surface().items() if n in names or n.rpartition(".")[2] in words}


def flags():
    def of(command):
        call = [sys.executable, "-m", callbacks.__name__, command, "--help"]
        return sorted(set(re.findall(r"--[\w-]+", subprocess.check_output(call, text=True))))

    return {command: of(command) for command in COMMANDS}


def _constructor(kind):
    if issubclass(kind, tuple):
        return kind.__new__
    return (lambda self: None) if kind.__init__ is object.__init__ else kind.__init__


def _stable_repr(value):
    return re.sub(r" at 0x\w+", "", repr(value))
