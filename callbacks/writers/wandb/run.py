"""What a script holds in place of a `wandb.Run`, and of that run's `summary`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, SupportsIndex

from ..._utils.shutdown import failure_in
from ..._utils.tensors.uncompiled import uncompiled
from .config import RunConfig, Settings
from .front import Front

_SHOW_WHAT_WAS_LOGGED = ("step",)


class Run:
    """Stands in for the `wandb.Run`. All that it lacks goes to the real one, in order."""

    _front: Front
    config: RunConfig
    summary: "Summary"

    def __init__(self, front: Front, settings: Settings) -> None:
        config = RunConfig(settings, lambda: front.run.real.config, self._change_config)
        vars(self).update(_front=front, config=config, summary=Summary(front))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._front.run.real)

    @uncompiled
    def log(self, data: Mapping[str, Any], step: Any = None, commit: bool | None = None) -> None:
        """As W&B's. It waits for no device."""
        self._front.log(data, step, commit)

    def define_metric(self, *args: Any, **kwargs: Any) -> Any:
        metric = self._call("define_metric", *args, **kwargs)
        self._front.run.metrics.append((args, kwargs))
        return metric

    def log_artifact(self, *args: Any, **kwargs: Any) -> Any:
        artifact = self._call("log_artifact", *args, **kwargs)
        self._front.run.uploads.note_artifact(artifact)
        return artifact

    def log_model(self, path: Any, name: str | None = None, aliases: Any = None) -> None:
        """As W&B's, which does not return its artifact."""
        self.log_artifact(path, name, "model", aliases)

    def save(self, *args: Any, **kwargs: Any) -> Any:
        paths = self._call("save", *args, **kwargs)
        self._front.run.uploads.note_files(paths if isinstance(paths, list) else ())
        return paths

    def finish(self, *args: Any, **kwargs: Any) -> None:
        self._front.run.real.finish(*args, **kwargs)  # The front stands before it.

    def __enter__(self) -> "Run":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        leave = functools.partial(self._front.run.real.__exit__, kind, error, traceback)
        self._front.finish(leave, failure_in(error))

    def __getattr__(self, name: str) -> Any:
        if name in _SHOW_WHAT_WAS_LOGGED:
            return self._front.in_order(lambda real: getattr(real, name))
        found = getattr(self._front.run.real, name)
        if not inspect.ismethod(found):
            return found
        return functools.wraps(found)(functools.partial(self._call, name))

    def __setattr__(self, name: str, value: Any) -> None:
        self._front.guarded(lambda real: setattr(real, name, value))

    def __dir__(self) -> list[str]:
        return dir(self._front.run.real)

    def __repr__(self) -> str:
        return repr(self._front.run.real)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._front.run.real

    def __hash__(self) -> int:
        return hash(self._front)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Another process gets the real run, which attaches itself there."""
        self._front.catch_up()
        return _itself, (self._front.run.real,)

    def __copy__(self) -> "Run":
        return self

    def __deepcopy__(self, memo: object) -> "Run":
        return self

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._front.in_order(lambda real: getattr(real, name)(*args, **kwargs))

    def _change_config(self, keys: Iterable[str], change: Callable[[Any], None]) -> None:
        """No row depends on the config, so it waits for none."""
        self._front.guarded(lambda real: change(real.config))
        self._front.note_config(keys)


class Summary:
    """A write waits in the queue with the rows. A read waits until W&B has had them."""

    _front: Front

    def __init__(self, front: Front) -> None:
        vars(self)["_front"] = front

    def update(self, d: Mapping[str, Any]) -> None:
        self._front.update_summary(d)

    def __setitem__(self, key: str, value: Any) -> None:
        self._front.update_summary({key: value})

    __setattr__ = __setitem__

    def __getitem__(self, key: str) -> Any:
        return self._front.in_order(lambda real: real.summary[key])

    def __delitem__(self, key: str) -> None:
        self._front.in_order(lambda real: real.summary.__delitem__(key))

    __delattr__ = __delitem__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if not callable(getattr(type(self._front.run.real.summary), name, None)):
            return self[name]
        return lambda *args, **kwargs: self._front.in_order(
            lambda real: getattr(real.summary, name)(*args, **kwargs)
        )

    def __iter__(self) -> Iterator[str]:
        yield from self.keys()

    def __contains__(self, key: object) -> bool:
        return key in self.keys()


def _itself(real: object) -> object:
    return real
