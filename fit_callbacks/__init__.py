"""The `callbacks` package, for a project whose own `callbacks.py` hides it."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from callbacks import *  # noqa: F403

_SOURCE = Path(__file__).resolve().parents[1] / "callbacks" / "__init__.py"


class _Aliases:
    """Gives `fit_callbacks.x` as `callbacks.x` itself, so that both names share one state."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        is_alias = name.startswith("fit_callbacks.") and not name.endswith(".__main__")
        return ModuleSpec(name, self) if is_alias else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(name.removeprefix("fit_"))


def _is_hidden() -> bool:
    try:
        found = importlib.util.find_spec("callbacks")
    except ValueError:  # A module that was put there by hand.
        return True
    return found is None or found.origin is None or Path(found.origin).resolve() != _SOURCE


def _load() -> None:
    if not _is_hidden():
        sys.meta_path.insert(0, _Aliases())
        sys.modules[__name__] = importlib.import_module("callbacks")
        return
    spec = importlib.util.spec_from_file_location(__name__, _SOURCE)
    assert spec is not None and spec.loader is not None
    module = sys.modules[__name__] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


_load()
