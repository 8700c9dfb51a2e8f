"""What monitors hand to the destinations beside curves. These pass every key filter."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._utils.text import safe_to_show
from .text import Text
from .value import Finish, Value

FAILURE_ALERT = "alerts/failure"  # Of another rank.


class RunFile(Value):
    """A text file of the run, under its name."""

    kind = "file"
    setting_names = ("text",)
    is_normal = is_notice = True

    def __init__(self, text: str) -> None:
        self.text = safe_to_show(text)

    def capture(self) -> tuple[dict[str, Any], Finish]:
        return {}, lambda arrays, note: self

    def describe(self) -> str:
        return "a file"


class Alert(Text):
    """Text, for a backend that has no alerts."""

    is_normal = is_notice = True

    def __init__(self, text: str) -> None:
        super().__init__(safe_to_show(text))

    def describe(self) -> str:
        return self.text.partition("\n")[0]


class Upload(Value):
    """Files for a backend's artifact store. They are linked, so the originals may be removed."""

    kind = "upload"
    is_normal = is_notice = True

    def __init__(self, paths: Sequence[Path]) -> None:
        # It is removed once no backend holds this value any more.
        self._scratch = tempfile.TemporaryDirectory(prefix=".upload-", dir=paths[0].parent)
        self.folder = self._scratch.name
        for path in paths:
            if path.is_dir():
                shutil.copytree(path, Path(self.folder, path.name), copy_function=_link)
            else:
                _link(str(path), os.path.join(self.folder, path.name))

    def capture(self) -> tuple[dict[str, Any], Finish]:
        return {}, lambda arrays, note: self

    def describe(self) -> str:
        return "files to upload"


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
