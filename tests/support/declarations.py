"""Makes a test of each private name that the package declares."""

import contextlib
import functools
import importlib
from pathlib import Path
from typing import NamedTuple

import pytest

import callbacks
from callbacks._utils import libraries
from callbacks._utils.libraries import Library, Private
from tests.support.renaming import renamed

PACKAGE = Path(callbacks.__file__).parent


class DeclaredName(NamedTuple):
    private: Private
    name: str

    def taken_away(self):
        return renamed(self.private.library.modules, self.name, self.private.variables_of)


@functools.cache
def declared(kind):
    """Each `Library` or each `Private`. They are in files named private.py."""
    found = {}
    for path in sorted(PACKAGE.rglob("private.py")):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        members = vars(importlib.import_module(module)).values()
        found |= {one: None for one in members if type(one) is kind}
    return list(found)


def library(name):
    return next(one for one in declared(Library) if one.name == name)


def names_of(private):
    """The last part of each path, and the private parts on the way to it."""
    paths = [path.split(".") for path in private.names]
    parts = (part for path in paths for part in path if part.startswith("_") or part == path[-1])
    return list(dict.fromkeys(parts))


def each_declared_name(library_name):
    """Parametrizes a test with `declared`, a `DeclaredName`."""
    found = {}
    for private in declared(Private):
        if private.library.name == library_name:
            for name in names_of(private):
                key = f"{private.variables_of}-{name}" if private.variables_of else name
                found.setdefault(key, DeclaredName(private, name))
    assert found, f"{library_name} has no declaration"
    return pytest.mark.parametrize("declared", found.values(), ids=found)


def check_fallback(declared, program, warned, taken_away=None):
    """Without the name, there is one warning that names it, and no point with another value.

    `program(folder)` makes its objects, uses the name, and returns curves as `{key: [(step,
    value)]}`. Returns those with the name and those without, for a closer look.
    """
    curves = []
    for folder, change in (("with", contextlib.nullcontext), ("without", declared.taken_away)):
        assert warned() == []
        libraries.reported.clear()
        with taken_away if taken_away and folder == "without" else change():
            curves.append(program(folder))
    (warning,) = warned()
    assert declared.name in warning and declared.private.library.name in warning
    expected, found = curves
    assert found
    for key in expected.keys() & found.keys():
        values = dict(expected[key])
        shared = [(step, value) for step, value in found[key] if step in values]
        assert shared == [(step, pytest.approx(values[step], nan_ok=True)) for step, _ in shared]
    return expected, found
