"""The `hparams.yaml` that Lightning's loggers write beside their values."""

from pathlib import Path
from typing import Any

import yaml

from ..._utils.config import Config, flatten_config
from ..._utils.problems import warn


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


def hparams_in(folder: Path) -> Config:
    path = folder / "hparams.yaml"
    try:
        return flatten_config(yaml.load(path.read_bytes(), _PlainLoader) or {})
    except FileNotFoundError:
        return {}
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split()[:20])
        warn(f"{path} cannot be read ({cause}), so the run's hyperparameters are not known.")
        return {}
