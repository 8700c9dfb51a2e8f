"""Renames one name throughout a library that is imported, as its next release might.

The library goes on working, since all of its own code changes with it. Import what the program
needs first: a module that is imported later has the old name. So do objects that exist already.
"""

import contextlib
import functools
import inspect
import sys
import types

_WRAPPERS = ("__func__", "fget", "fset", "fdel", "func", "__wrapped__")
_PASSES_ON = """
def make({free}):
    def passes_on(*args, _call, **kwargs):
        [{free}]
        return _call(*args, **kwargs)
    return passes_on
"""


@contextlib.contextmanager
def renamed(packages, name, variable_of=None):
    """`variable_of` names the functions in which a local variable is renamed, and nothing else."""
    new = f"{name}_renamed"
    functions, namespaces = _parts_of(tuple(packages), len(sys.modules))
    with contextlib.ExitStack() as undo:
        changed = [_rename_in_function(one, name, new, variable_of, undo) for one in functions]
        if variable_of is None:
            changed += [_rename_member(one, name, new, undo) for one in namespaces]
        assert any(changed), f"{', '.join(packages)} has no {name}"
        yield


def _rename_member(namespace, name, new, undo):
    if name not in vars(namespace):
        return False
    _move(namespace, name, new)
    undo.callback(_move, namespace, new, name)
    return True


def _move(namespace, name, new):
    setattr(namespace, new, vars(namespace)[name])
    delattr(namespace, name)


def _rename_in_function(function, name, new, variable_of, undo):
    old = function.__code__
    if (code := _renamed_code(old, name, new, variable_of)) is old:
        return False
    undo.callback(setattr, function, "__code__", old)
    if name in old.co_varnames[: old.co_argcount + old.co_kwonlyargcount]:
        undo.callback(setattr, function, "__kwdefaults__", defaults := function.__kwdefaults__)
        function.__kwdefaults__ = {new if k == name else k: v for k, v in (defaults or {}).items()}
        if variable_of is not None:
            return _take_the_old_keyword(function, code, name, new, undo)
    function.__code__ = code
    return True


def _renamed_code(code, name, new, variable_of):
    is_renamed_here = variable_of in (None, code.co_name)

    def each(items, renames=True):
        return tuple(one(item, renames) for item in items)

    def one(item, renames):
        if isinstance(item, types.CodeType):
            return _renamed_code(item, name, new, variable_of)
        if type(item) is tuple:
            return each(item, renames)
        return new if renames and type(item) is str and item == name else item

    fields = {"co_varnames": is_renamed_here, "co_cellvars": is_renamed_here}
    fields |= dict.fromkeys(("co_freevars", "co_names", "co_consts"), variable_of is None)
    changes = {field: each(getattr(code, field), renames) for field, renames in fields.items()}
    is_same = all(value == getattr(code, field) for field, value in changes.items())
    return code if is_same else code.replace(**changes)


def _take_the_old_keyword(function, code, name, new, undo):
    """For a parameter of a public function, whose callers must not notice."""
    inner = types.FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    inner.__kwdefaults__ = function.__kwdefaults__
    vars(function)["__signature__"] = inspect.signature(function)
    undo.callback(vars(function).pop, "__signature__")

    def call(*args, **kwargs):
        return inner(*args, **{new if k == name else k: v for k, v in kwargs.items()})

    # A function takes only code with as many free variables as it has.
    free, made = ", ".join(f"free{n}" for n in range(len(code.co_freevars))), {}
    exec(_PASSES_ON.format(free=free), made)
    function.__code__ = made["make"](*code.co_freevars).__code__
    function.__kwdefaults__ = {"_call": call}
    return True


@functools.lru_cache(maxsize=8)
def _parts_of(packages, _module_count):
    """The library's functions, and its modules and classes."""

    def is_inside(module):
        return any(f"{module}.".startswith(f"{package}.") for package in packages)

    pending = [module for name, module in list(sys.modules.items()) if is_inside(name)]
    seen, functions, namespaces = {}, [], []
    while pending:
        if id(part := pending.pop()) in seen:
            continue
        seen[id(part)], kind = part, type(part)
        if issubclass(kind, types.ModuleType | type):
            if is_inside(
                getattr(part, "__module__", "") if issubclass(kind, type) else part.__name__
            ):
                namespaces.append(part)
                pending += list(vars(part).values())
        elif kind is types.FunctionType:
            if is_inside(part.__globals__.get("__name__")):
                functions.append(part)
            pending += vars(part).values()
            for cell in part.__closure__ or ():
                with contextlib.suppress(ValueError):  # It is empty.
                    pending.append(cell.cell_contents)
        elif issubclass(kind, property | classmethod | staticmethod) or (
            kind.__module__ == "functools"
        ):
            pending += [getattr(part, name, None) for name in _WRAPPERS]
    return functions, namespaces
