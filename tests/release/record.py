"""Writes what pins a release into a new folder. Run it once, at the released commit.

python -m tests.release.record tests/release/<version>
"""

import contextlib
import itertools
import json
import os
import re
import sys
from pathlib import Path

import callbacks
from tests.release import programs, surface


def main(folder):
    root = Path(callbacks.__file__).parents[1]
    (folder / "snippets").mkdir(parents=True)
    paths = (root / "README.md", *root.glob("docs/*.md"))
    pages = {path.stem: path.read_text("utf-8") for path in paths if path.stem != "development"}
    for name, page in pages.items():
        if found := re.findall(r"^```python\n(.*?)^```", page, re.S | re.M):
            (folder / "snippets" / f"{name}.txt").write_text("\n".join(found), "utf-8")
    shown = surface.shown_in(pages.values())
    lines = (f"{json.dumps(name)}: {json.dumps(parameters)}" for name, parameters in shown.items())
    (folder / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (folder / "flags.json").write_text(json.dumps(surface.flags(), indent=1) + "\n")

    (folder / "stored").mkdir()
    os.chdir(folder / "stored")
    for program in (programs.hand_written, programs.in_lightning, programs.with_monitors):
        with contextlib.suppress(programs.CrashError):
            program(crash_at=24)
    for make in (programs.pipeline, programs.mix):
        batches = iter(pipeline := make())
        list(itertools.islice(batches, 13))
        state = pipeline.state_dict()
        rest = [batch.tolist() for batch in itertools.islice(batches, 20)]
        Path(f"{make.__name__}.json").write_text(json.dumps({"state": state, "rest": rest}) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
