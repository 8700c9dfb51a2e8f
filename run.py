"""Installs pinned versions into .venv, then runs one task. Further arguments go to the task."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# The requirements file, and the commands.
TASKS = {
    "example": ("example", [["examples/digits.py"]]),
    "tests": ("test", [["-m", "pytest", "--numprocesses=auto", "--maxprocesses=4"]]),
    "benchmark": ("test", [["-m", "benchmarks"]]),
    "against": ("test", [["-m", "benchmarks.against"]]),
    "campaign": ("test", [["-m", "tests.campaign"]]),
    "cuda-tests": ("test", [["-m", "pytest", "tests/pipeline/test_cuda.py"]]),
    "lint": (
        "lint",
        [
            ["-m", "ruff", "check"],
            ["-m", "ruff", "format", "--check"],
            ["-m", "mypy"],
            ["-c", "from importlinter.cli import lint_imports_command as lint; lint()"],
        ],
    ),
}


def python(*arguments: str) -> None:
    if code := subprocess.call([PYTHON, *arguments], cwd=ROOT):
        sys.exit(code)


def install(requirements: str) -> None:
    sources = [ROOT / "setup.cfg", *sorted(ROOT.glob("requirements/*.txt"))]
    wanted = b"".join(path.read_bytes() for path in sources)
    stamp = VENV / f"installed-{requirements}"
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing requirements/{requirements}.txt into .venv", flush=True)
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True)
    python("-m", "pip", "install", "--quiet", "-r", f"requirements/{requirements}.txt", "-e", ".")
    stamp.write_bytes(wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    requirements, commands = TASKS[args.task]
    install(requirements)
    for command in commands:
        python(*command, *args.arguments)


if __name__ == "__main__":
    main()
