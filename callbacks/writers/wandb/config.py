"""A run's `config`. W&B gets it without its secrets, and the script reads back what it has set."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import wandb

from ..._utils.secrets import HIDDEN, hidden_if_secret, look_at_the_process, name_of_item


class Settings:
    """Remembers each setting that W&B has in another form."""

    def __init__(self) -> None:
        self._given: dict[str, Any] = {}

    def shown(self, given: Any) -> dict[str, Any]:
        config, known = _parsed(given), look_at_the_process()
        shown = {key: _without_secrets(str(key), value) for key, value in config.items()}
        if look_at_the_process() > known:  # A later setting may have told what an earlier holds.
            return self.shown(config)
        self._given |= {key: value for key, value in config.items() if shown[key] is not value}
        return shown

    def given(self, key: str, held: Any) -> Any:
        """A sweep's value, which the script cannot change, stays."""
        return self._given[key] if key in self._given and HIDDEN in str(held) else held


class RunConfig:
    """Stands in for the run's `wandb.Config`.

    Args:
        real: Gives W&B's own.
        change: Gets the keys that change, and what changes them in W&B's own.
    """

    _settings: Settings
    _real: Callable[[], Any]
    _change: Callable[..., None]

    def __init__(
        self, settings: Settings, real: Callable[[], Any], change: Callable[..., None]
    ) -> None:
        vars(self).update(_settings=settings, _real=real, _change=change)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real())

    def update(self, d: Any, allow_val_change: bool | None = None) -> None:
        shown = self._settings.shown(d)
        self._change(shown, lambda real: real.update(shown, allow_val_change))

    def setdefaults(self, d: Any) -> None:
        shown = self._settings.shown({k: v for k, v in _parsed(d).items() if k not in self})
        self._change(shown, lambda real: real.setdefaults(shown))

    def __setitem__(self, key: str, value: Any) -> None:
        shown = self._settings.shown({key: value})
        self._change(shown, lambda real: real.__setitem__(key, shown[key]))

    __setattr__ = __setitem__

    def __getitem__(self, key: str) -> Any:
        return self._settings.given(key, self._real()[key])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._settings.given(name, getattr(self._real(), name))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self._real().keys()]  # noqa: SIM118

    def as_dict(self) -> dict[str, Any]:
        return dict(self.items())

    def __contains__(self, key: object) -> bool:
        return key in self._real()

    def __iter__(self) -> Iterator[str]:
        yield from self._real()

    def __repr__(self) -> str:
        return repr(self.as_dict())

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as in a checkpoint, belongs to no run."""
        return _detached, (self.as_dict(),)


def _parsed(config: Any) -> dict[str, Any]:
    """From any form that W&B takes."""
    given = config.as_dict() if type(config) is RunConfig else config
    return dict(wandb.sdk.helper.parse_config(given))


def _detached(values: dict[str, Any]) -> Any:
    config = wandb.sdk.Config()
    config.update(values, allow_val_change=True)
    return config


def _without_secrets(name: str, value: Any) -> Any:
    """The very same object if it holds none."""
    if isinstance(value, Mapping):
        parts = {k: _without_secrets(f"{name}/{k}", v) for k, v in value.items()}
        return value if all(parts[k] is v for k, v in value.items()) else parts
    if isinstance(value, list | tuple):
        pairs = zip([None, *value], value, strict=False)
        items = [_without_secrets(name_of_item(last, item) or name, item) for last, item in pairs]
        return value if all(a is b for a, b in zip(items, value, strict=True)) else items
    # W&B writes an object that it does not know as its text.
    is_plain = isinstance(value, int | float | str | None)
    plain = value if is_plain else str(wandb.util.json_friendly_val(value))
    hidden = hidden_if_secret(name, plain)
    return value if hidden is plain or hidden == plain else hidden
