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
    for page in (root / "README.md", *root.glob("docs/*.md")):
        found = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
        if found:
            (folder / "snippets" / f"{page.stem}.txt").write_text("\n".join(found), "utf-8")
    lines = (f"{json.dumps(n)}: {json.dumps(p)}" for n, p in surface.surface().items())
    (folder / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (folder / "flags.json").write_text(json.dumps(surface.flags(), indent=1) + "\n")

    (folder / "stored").mkdir()
    os.chdir(folder / "stored")
    for program in (programs.hand_written, programs.in_lightning):
        with contextlib.suppress(programs.CrashError):
            program(crash_at=24)
    batches = iter(pipeline := programs.pipeline())
    list(itertools.islice(batches, 13))
    state, rest = pipeline.state_dict(), [batch.tolist() for batch in batches]
    Path("pipeline.json").write_text(json.dumps({"state": state, "rest": rest}) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
