"""Builds the reference from the docstrings, into build/reference. It fails if one is missing."""

import re
import sys
import textwrap
import warnings
from pathlib import Path

import pdoc

import callbacks
import callbacks.data
import callbacks.testing

OUTPUT = Path(__file__).parents[1] / "build" / "reference"
MODULES = (callbacks, callbacks.data, callbacks.testing)
# `import *` leaves these out, since each imports its library.
LOADED_ON_USE = ("AccelerateTracker", "LightningCallback", "LightningLogger", "XGBoostCallback")


def tidy(entry: pdoc.doc.Doc) -> None:
    """Examples become code, and a class lists only the methods and properties that it adds."""
    entry.docstring = re.sub(
        r"(?ms)^Example:\n(.*?)(?=^\S|\Z)",
        lambda match: f"```python\n{textwrap.dedent(match[1]).rstrip()}\n```\n\n",
        entry.docstring,
    )
    if isinstance(entry, pdoc.doc.Class):
        own = {name for name, value in vars(entry.obj).items() if is_added(name, value, entry.obj)}
        entry.members = {n: m for n, m in entry.members.items() if n in own or n == "__init__"}
    for member in getattr(entry, "members", {}).values():
        tidy(member)


def is_added(name: str, value: object, owner: type) -> bool:
    is_override = any(hasattr(base, name) for base in owner.__bases__)
    return not is_override and (callable(value) or hasattr(value, "__get__"))


def main() -> None:
    vars(callbacks).update({name: getattr(callbacks, name) for name in LOADED_ON_USE})
    callbacks.__all__ = sorted([*callbacks.__all__, *LOADED_ON_USE])
    warnings.filterwarnings("error", module="pdoc")
    pdoc.render.configure(docformat="google", show_source=False)
    modules = {module.__name__: pdoc.doc.Module(module) for module in MODULES}
    pages = {"index.html": pdoc.render.html_index(modules)}
    missing = []
    for name, module in modules.items():
        tidy(module)
        pages[f"{name.replace('.', '/')}.html"] = pdoc.render.html_module(module, modules)
        missing += [f"{name}.{n}" for n in module.obj.__all__ if not getattr(module.obj, n).__doc__]
    pages["search.js"] = pdoc.render.search_index(modules)
    for name, text in pages.items():
        (OUTPUT / name).parent.mkdir(parents=True, exist_ok=True)
        (OUTPUT / name).write_text(text, "utf-8")
    if missing:
        sys.exit(f"The reference has no text for {', '.join(missing)}. Write their docstrings.")
    print(f"Open {OUTPUT / 'index.html'}")


if __name__ == "__main__":
    main()
