"""Declares the versions of another library that we support, and its private names that we use."""

import operator
import re
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from .problems import describe, warn

# What has been warned of. A library does not change while the process runs.
reported: set[Hashable] = set()


@dataclass(frozen=True)
class Library:
    """A version above `newest` is used like any other, once its private names are verified.

    Attributes:
        name: As pip knows it.
        modules: The names under which it is imported.
        oldest, newest: The range of versions that the tests run on.
    """

    name: str
    modules: tuple[str, ...]
    oldest: str
    newest: str

    @property
    def version(self) -> str:
        found = (getattr(sys.modules.get(module), "__version__", None) for module in self.modules)
        return str(next(filter(None, found), "(unknown version)"))

    def is_older_than(self, version: str) -> bool:
        return () < _numbers(self.version) < _numbers(version)

    def check_version(self) -> None:
        """Call it once the library is imported."""
        if self.is_older_than(self.oldest):
            _warn_once(
                self.name,
                f"{self.name} {self.version} is older than {self.oldest}, the oldest version that "
                "the logging callbacks support, so values may be missing or be logged at wrong "
                f"steps. Run: pip install '{self.name}>={self.oldest}'",
            )


@dataclass(frozen=True)
class Private:
    """Private names that serve one purpose. If one is gone, there is a warning and the fallback.

    Attributes:
        names: Each is a dotted path from the object that `verify` or `read` is given.
        why: The reason that nothing public will do.
        fallback: What happens without them, as a sentence for the user.
        variables_of: For local variables, the name of their function. `verify` and `read` are
            then given a mapping of that function's variables.
    """

    library: Library
    names: tuple[str, ...]
    why: str
    fallback: str
    variables_of: str | None = None

    def verify(self, owner: object) -> bool:
        """Whether `owner` has all the names."""
        return all(self._look_up(owner, name) is not _MISSING for name in self.names)

    def read(self, owner: object, default: Any = None) -> Any:
        """The value of the only name."""
        (name,) = self.names
        return default if (value := self._look_up(owner, name)) is _MISSING else value

    def fail(self, error: Exception) -> None:
        """For names that are there, and do not behave as we expect."""
        self._warn(self, f"has changed inside ({describe(error)})")

    def _look_up(self, owner: object, name: str) -> Any:
        if self.variables_of and isinstance(owner, Mapping):
            if name in owner:
                return owner[name]
            self._warn(name, f"has no variable {name} in {self.variables_of}()")
            return _MISSING
        try:
            return operator.attrgetter(name)(owner)
        except AttributeError as error:
            missing = error.name or name
            self._warn(missing, f"has no {missing}")
            return _MISSING

    def _warn(self, topic: Hashable, change: str) -> None:
        library = self.library
        if library.is_older_than(library.oldest):
            return library.check_version()
        _warn_once(
            (library, topic),
            f"{library.name} {library.version} {change}, which the logging callbacks rely on. "
            f"{self.fallback} Upgrade fit-callbacks, or install a version of {library.name} from "
            f"{library.oldest} to {library.newest}.",
        )


_MISSING = object()


def _warn_once(topic: Hashable, message: str) -> None:
    if topic not in reported:
        reported.add(topic)
        warn(message)


def _numbers(version: str) -> tuple[int, ...]:
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()
