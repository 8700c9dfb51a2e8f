"""Checks the arguments for `wandb.init` at construction, not minutes later when a fit starts."""

import difflib
import inspect
from collections.abc import Mapping
from typing import Any

# The arguments that `wandb.Settings` can check, and their names there.
SETTING_OF = {
    "project": "project",
    "entity": "entity",
    "name": "run_name",
    "job_type": "run_job_type",
    "id": "run_id",
    "group": "run_group",
    "notes": "run_notes",
    "tags": "run_tags",
    "resume": "resume",
    "resume_from": "resume_from",
    "fork_from": "fork_from",
    "reinit": "reinit",
}
# A list of our own, so that a disabled callback catches a typo without importing wandb.
INIT_KEYWORDS = {
    *SETTING_OF,
    *("allow_val_change", "anonymous", "config", "config_exclude_keys", "config_include_keys"),
    *("dir", "force", "mode", "monitor_gym", "save_code", "settings", "sync_tensorboard"),
    "tensorboard",
}
_OUR_KEYWORDS = ("every", "include", "exclude", "continue_run", "strict", "close_timeout", "x_axis")
# For the keywords of Lightning's `WandbLogger`.
_IN_PLACE_OF = {
    "save_dir": "dir=",
    "version": "id=",
    "offline": 'mode="offline"',
    "log_model": "a CheckpointSaver with upload=True",
}


def check_init_arguments(arguments: dict[str, Any], may_import: bool) -> None:
    known = set(INIT_KEYWORDS)
    if may_import:
        import wandb

        known = set(inspect.signature(wandb.init).parameters)
    for name in arguments.keys() - known:
        close = difflib.get_close_matches(name, [*known, *_OUR_KEYWORDS], n=1)
        advice = f"Did you mean {close[0]!r}?" if close else "Hyperparameters go in config={...}."
        if name in _IN_PLACE_OF:
            advice = f"Use {_IN_PLACE_OF[name]} in its place."
        raise TypeError(f"WandbCallback and wandb.init take no argument {name!r}. {advice}")
    if isinstance(tags := arguments.get("tags"), str):
        raise TypeError(f"tags={tags!r} would give one tag for each letter. Pass tags=[{tags!r}].")
    if may_import:
        for name, value in arguments.items():
            _check_value(name, value)


def settings_of(arguments: dict[str, Any]) -> dict[str, Any]:
    """The `settings` argument as a dict of what the user has set."""
    settings = arguments.get("settings", {})
    if isinstance(settings, Mapping):
        return dict(settings)
    return {name: getattr(settings, name) for name in settings.model_fields_set}


def _check_value(name: str, value: Any) -> None:
    import wandb

    try:
        if name == "settings":
            wandb.Settings(**settings_of({name: value}))
        elif name in SETTING_OF:
            setting: dict[str, Any] = {SETTING_OF[name]: tuple(value) if name == "tags" else value}
            wandb.Settings(**setting)
    except Exception as error:
        shown = name if name == "settings" else f"{name}={value!r}"  # Settings may hold a key.
        raise ValueError(f"W&B does not accept {shown}: {error}") from error
