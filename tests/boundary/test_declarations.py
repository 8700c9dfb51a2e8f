"""The declarations are complete, and the docs, the floors and the pins agree with them."""

import ast
import configparser
import re

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from callbacks._utils.libraries import Library, Private
from tests.support.declarations import PACKAGE, declared, names_of

ROOT = PACKAGE.parent
LIBRARIES = declared(Library)
every_library = pytest.mark.parametrize("library", LIBRARIES, ids=lambda one: one.name)
# Python's own: a named tuple's methods, `sys`'s and `os`'s functions, and a module's import state.
PYTHONS = {"_replace", "_asdict", "_fields", "_make", "_getframe", "_current_frames", "_exit"}
PYTHONS |= {"_initializing"}


def is_private(name):
    return isinstance(name, str) and re.fullmatch(r"_[A-Za-z]\w*", name) is not None


def names_in(tree):
    """The underscore names that a module reads from others, and those that it defines."""
    used, defined = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
            if not is_own:
                used.add(node.attr)
            elif isinstance(node.ctx, ast.Store):
                defined.add(node.attr)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            used.add(getattr(node.args[1], "value", None))
        elif isinstance(node, ast.ImportFrom) and not node.level:
            used.update([*node.module.split("."), *(alias.name for alias in node.names)])
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            defined.add(node.target.id)
    return set(filter(is_private, used)), defined


def test_each_private_name_that_the_package_reads_is_declared():
    parts = (path.split(".") for private in declared(Private) for path in private.names)
    known = {*PYTHONS, *(name for path in parts for name in path)}
    undeclared = {}
    for path in PACKAGE.rglob("*.py"):
        used, defined = names_in(ast.parse(path.read_text("utf-8")))
        if path == PACKAGE / "data/mix.py":  # A Mix is a Pipeline that reads other pipelines.
            defined |= names_in(ast.parse((PACKAGE / "data/pipeline.py").read_text("utf-8")))[1]
        if names := used - defined - known:
            undeclared[str(path.relative_to(PACKAGE))] = names
    assert undeclared == {}


def files_with(pattern):
    paths = (path for path in PACKAGE.rglob("*.py") if re.search(pattern, path.read_text("utf-8")))
    return [path.relative_to(PACKAGE).as_posix() for path in paths]


def test_no_code_reads_bytecode():
    assert files_with(r"\bco_(names|code|consts)\b|import dis\b") == []


def test_one_file_reads_a_frames_variables_and_one_starts_threads():
    assert files_with(r"\bf_locals\b") == ["hosts/frames.py"]
    assert files_with(r"threading\.(Thread|Timer)\(") == ["_utils/threads.py"]


@every_library
def test_a_library_with_private_names_has_generated_tests(library):
    has_names = any(names_of(one) for one in declared(Private) if one.library == library)
    tests = ROOT / f"tests/boundary/test_{library.name.replace('-', '_')}.py"
    assert not has_names or "tests.support.declarations" in tests.read_text()


def test_the_docs_table_has_each_librarys_tested_range():
    page = (ROOT / "docs/versions.md").read_text("utf-8")
    rows = re.findall(r"^\| `([\w-]+)`[^|]* \| ([\d.]+) \| ([\d.]+) \|", page, re.M)
    assert sorted(rows) == sorted((one.name, one.oldest, one.newest) for one in LIBRARIES)


@every_library
def test_both_ends_of_a_range_are_pinned_for_some_tests(library):
    text = "".join(path.read_text() for path in ROOT.glob("requirements/**/*.txt"))
    pins = re.findall(rf"^{library.name}(?:-cpu)?(?:\[\w+\])?==(\S+)", text, re.M)
    for end in (library.oldest, library.newest):
        assert any(f"{pin}.".startswith(f"{end}.") for pin in pins), end


@every_library
def test_installing_the_package_admits_the_oldest_version(library):
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    lists = [setup["options"]["install_requires"], *setup["options.extras_require"].values()]
    for requirement in map(Requirement, filter(None, "\n".join(lists).splitlines())):
        if requirement.name == library.name:
            releases = (Version(f"{library.oldest}{patch}") for patch in ("", ".1"))
            assert any(requirement.specifier.contains(one) for one in releases)
