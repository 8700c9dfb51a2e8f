"""Installs pinned versions into .venv, then runs one task. Further arguments go to the task."""

import argparse
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = "Scripts/python.exe" if os.name == "nt" else "bin/python"
UV = "uv==0.13.15"

# The slow tests lie together, so a worker that has run out takes some from another.
IN_PARALLEL = ["--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]
LIBRARY_TESTS = [
    "tests/differential/libraries.py",
    "tests/differential/clu_helpers.py",
    "tests/sweeps/ray_tune.py",
]
# The requirements file, and the commands.
TASKS = {
    "example": ("example", [["examples/digits.py"]]),
    "tests": ("test", [["-m", "pytest", *IN_PARALLEL]]),
    "benchmark": ("test", [["-m", "benchmarks"]]),
    "against": ("test", [["-m", "benchmarks.against"]]),
    "campaign": ("test", [["-m", "tests.campaign"]]),
    "differential": ("test", [["-m", "tests.differential.lightning"]]),
    "differential-wandb": ("test", [["-m", "tests.differential.wandb_programs"]]),
    "versions": ("test", [["-m", "tests.versions"]]),
    "libraries": ("libraries", [["-m", "pytest", *LIBRARY_TESTS]]),
    "cuda-tests": ("test", [["-m", "pytest", "-rs", "tests/cuda"]]),
    "docs": ("lint", [["docs/reference.py"]]),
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


def environment(requirements: str) -> Path:
    """The other libraries would change what the tests' hosts do, so they are kept apart."""
    return ROOT / (".venv-libraries" if requirements == "libraries" else ".venv")


def call(python: Path, *arguments: str) -> None:
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    if code := subprocess.call(
        [python, *arguments], cwd=ROOT, env=os.environ | {"PYTHONPATH": paths}
    ):
        sys.exit(code)


def install_with_uv(python: Path, packages: list[str]) -> bool:
    """torch is left to pip, whose settings may name the build that suits the machine."""
    torch = re.findall(r"^torch==\S+", (ROOT / "requirements/example.txt").read_text(), re.M)
    commands = (
        [python, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", UV, *torch],
        [python, "-m", "uv", "pip", "install", "--quiet", *packages],
    )
    return all(subprocess.call(command, cwd=ROOT) == 0 for command in commands)


def install(requirements: str, with_uv: bool) -> Path:
    """Returns the environment's Python."""
    sources = [ROOT / "setup.cfg", *sorted(ROOT.glob("requirements/*.txt"))]
    wanted = b"".join(path.read_bytes() for path in sources)
    folder = environment(requirements)
    stamp = folder / f"installed-{requirements}"
    if stamp.exists() and stamp.read_bytes() == wanted:
        return folder / PYTHON
    print(f"Installing requirements/{requirements}.txt into {folder.name}", flush=True)
    if not (folder / PYTHON).exists():
        venv.create(folder, with_pip=True)
    packages = ["-r", f"requirements/{requirements}.txt", "-e", "."]
    # uv does not read pip's settings, so it may find no index where pip does.
    if not (with_uv and install_with_uv(folder / PYTHON, packages)):
        call(folder / PYTHON, "-m", "pip", "install", "--quiet", *packages)
    stamp.write_bytes(wanted)
    return folder / PYTHON


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--no-install", action="store_true", help="use this Python's packages, with no network"
    )
    parser.add_argument(
        "--uv", action="store_true", help="install with uv, and with pip if that fails"
    )
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    # The options may also follow the task.
    options = ("--no-install", "--uv")
    args = parser.parse_args(sorted(sys.argv[1:], key=lambda word: word not in options))
    requirements, commands = TASKS[args.task]
    python = Path(sys.executable) if args.no_install else install(requirements, args.uv)
    for command in commands:
        call(python, *command, *args.arguments)


if __name__ == "__main__":
    main()
