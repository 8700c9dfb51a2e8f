"""Runs tests on other versions of the libraries: python3 run.py versions [name ...]

Each file in requirements/versions pins what differs from the usual versions, and has the
arguments for pytest on lines that start with `# pytest:`. It gets an environment in
.venv-versions, which holds only those packages and finds all others where this Python has them.
"""

import argparse
import re
import shlex
import subprocess
import sys
import sysconfig
import time
import venv
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PINS = {path.stem: path for path in sorted(ROOT.glob("requirements/versions/*.txt"))}


def install(name):
    """Returns the environment's Python."""
    folder, pins = ROOT / ".venv-versions" / name, PINS[name].read_text()
    python, stamp = folder / "bin/python", folder / "installed"
    wanted = re.sub(r"(?m)^#.*\n", "", pins) + (ROOT / "requirements/test.txt").read_text()
    if not (stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing {name}", flush=True)
        venv.create(folder, clear=True, symlinks=True)
        (own,) = folder.glob("lib/*/site-packages")
        (own / "usual.pth").write_text(sysconfig.get_path("purelib"))
        # The usual packages ask for the usual versions, which is no matter here.
        options = ["--quiet", "--no-warn-conflicts", "--no-compile"]
        # Without torch's pin, a conflict would make pip fetch another torch of several GB.
        packages = ["-r", PINS[name], f"torch=={version('torch')}"]
        subprocess.run([python, "-m", "pip", "install", *options, *packages], check=True)
        stamp.write_text(wanted)
    return python


def passes(name, more):
    lines = re.findall(r"(?m)^# pytest: (.*)", PINS[name].read_text())
    command = [install(name), "-m", "pytest", "-q", *shlex.split(" ".join(lines)), *more]
    return subprocess.call(command, cwd=ROOT) == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(PINS)}")
    parser.add_argument("--install-only", action="store_true")
    args, more = parser.parse_known_args()
    if unknown := [name for name in args.names if name not in PINS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(PINS)}")
    results = {}
    for name in args.names or PINS:
        began = time.monotonic()
        is_good = install(name) if args.install_only else passes(name, more)
        results[name] = (is_good, time.monotonic() - began)
    for name, (is_good, seconds) in results.items():
        print(f"{name:24} {'ok' if is_good else 'FAILED':8}{seconds:5.0f} s")
    return 0 if all(is_good for is_good, _ in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
