"""The settings and the name that a run has from the folder of its log."""

import ast
import json
import re
from pathlib import Path
from typing import Any

import yaml

from ..._utils.config import Config, flatten_config
from ..._utils.problems import warn
from ..._utils.storage import names_in

LIGHTNINGS_NAME = "hparams.yaml"
# The first that is there and not empty is read.
_STEMS = ("hparams", "args", "opt", "params", "config", "cfg", "settings", "hyperparameters")
_ENDINGS = (".yaml", ".yml", ".json")
_LONGEST = 2**23
_HYDRAS_FILE = ".hydra/config.yaml"
_OF_MMENGINE = "vis_data"
# JSON Lines, a list of rows, or Keras's history.
_A_LOG = re.compile(rb'\}\s*\n\{|\A\s*\[|loss(es)?"\s*:\s*\[\s*-?\d')
_OF_A_TRAINER = re.compile(r"\w{3}\d\d_\d\d-\d\d-\d\d_")


class _PlainLoader(yaml.SafeLoader):  # type: ignore[misc]
    """Lightning dumps Python objects. They are read as their fields, and no code of theirs runs."""


def _plain(loader: Any, tag: str, node: Any) -> Any:
    if isinstance(node, yaml.MappingNode):
        fields = loader.construct_mapping(node, deep=True)
        return fields.get("dictitems", fields)
    if isinstance(node, yaml.SequenceNode):
        items = loader.construct_sequence(node, deep=True)
        if "pathlib" in tag:
            return str(Path(*items))
        return items[0] if len(items) == 1 and "apply" in tag else items
    return loader.construct_scalar(node) or tag.rpartition(":")[2]


_PlainLoader.add_multi_constructor("", _plain)


def settings_in(folder: Path, log_name: str | None = None) -> Config:
    """A file that is named after the log goes first, and a folder's only YAML file last."""
    present = names_in(folder)
    stems = [] if log_name is None else [log_name, *(f"{log_name}_{stem}" for stem in _STEMS)]
    stems += [start + stem for start in ("", "train_", "training_", "run_") for stem in _STEMS]
    names = [stem + ending for stem in stems for ending in _ENDINGS]
    names += ["config.py"] * (folder.name == _OF_MMENGINE)
    in_yaml = [name for name in present if name.endswith((".yaml", ".yml"))]
    names += in_yaml if len(in_yaml) == 1 and log_name is None else []
    found = [name for name in dict.fromkeys(names) if name in present]
    found += [_HYDRAS_FILE] * (".hydra" in present)
    return next(filter(None, (_settings(folder / name) for name in found)), {})


def folder_name(folder: Path) -> str:
    """transformers and mmengine name a folder by the time, inside the one that their user names."""
    folder = folder.resolve()
    is_a_trainers = folder.parent.name == "runs" and is_named_by_a_trainer(folder.name)
    is_inner = is_a_trainers or folder.name == _OF_MMENGINE
    return (folder.parent.parent if is_inner else folder).name


def is_named_by_a_trainer(name: str) -> bool:
    return bool(_OF_A_TRAINER.match(name))


def _settings(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            content = file.read(_LONGEST)
        if path.suffix == ".py":
            return flatten_config(_assignments(content))
        is_json = path.suffix == ".json"
        if is_json and _A_LOG.search(content):
            return {}
        loaded = json.loads(content) if is_json else yaml.load(content, _PlainLoader)
        return flatten_config(loaded or {})
    except FileNotFoundError:
        return {}
    except (yaml.YAMLError, OSError, TypeError, ValueError, SyntaxError, RecursionError) as error:
        cause = " ".join(str(error).split()[:20])
        warn(f"{path} cannot be read ({cause}), so the run's hyperparameters are not known.")
        return {}


def _assignments(source: bytes) -> dict[str, Any]:
    """mmengine saves its settings as Python, which is parsed and never run."""
    lines = (line for line in ast.parse(source).body if isinstance(line, ast.Assign))
    return {ast.unparse(line.targets[0]): _value_of(line.value) for line in lines}


def _value_of(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict":
        return {field.arg: _value_of(field.value) for field in node.keywords}
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_value_of, node.elts))
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)
