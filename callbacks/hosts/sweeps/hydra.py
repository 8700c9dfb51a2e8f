"""A job of Hydra's multirun, whose parameters are its overrides."""

from pathlib import Path
from typing import Any

from ..._utils.config import flatten_config
from ..._utils.modules import loaded
from ...runs.trial import SweepLibrary, Trial, TrialId

# Those of the default, `multirun/<date>/<time>`.
_PARTS_OF_A_NAME = 3


class Hydra(SweepLibrary):
    label = "Hydra"

    def find_trial(self) -> Trial | None:
        holder = getattr(loaded("hydra.core.hydra_config"), "HydraConfig", None)
        if holder is None or not holder.initialized():
            return None
        if "num" not in (hydra := holder.get()).job:
            return None  # Only the jobs of a multirun have numbers.
        folder = Path(hydra.sweep.dir)
        sweep = "-".join(folder.relative_to(folder.anchor).parts[-_PARTS_OF_A_NAME:]) or "multirun"
        return Trial(TrialId(sweep, str(hydra.job.num)), flatten_config(_overrides(hydra)))


def _overrides(hydra: Any) -> dict[str, Any]:
    """Named as in the whole config. A group has settings under its name, so it gets another."""
    from hydra.core.override_parser.overrides_parser import OverridesParser

    found = {}
    for override in OverridesParser.create().parse_overrides(list(hydra.overrides.task)):
        key, value = override.key_or_group, None if override.is_delete() else override.value()
        group = f"{key}@{override.package}" if override.package else key
        if group in hydra.runtime.choices:
            found[f"choices/{group.replace('/', '.')}"] = value
        elif "${" not in str(value):  # Unresolved, it would take the place of the real value.
            found[key.replace(".", "/")] = value
    return found
