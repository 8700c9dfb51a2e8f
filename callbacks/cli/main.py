"""Parses the command line, and turns faults into one line each."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from .._utils.problems import COMMAND, LoggingWarning, describe
from ..backends.stdout.text import printable
from . import compare, diff, export, replay, report, show

_COMMANDS = {
    "show": show,
    "compare": compare,
    "diff": diff,
    "report": report,
    "export": export,
    "replay": replay,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 after a warning or if runs part, or 2 for a wrong call."""
    parser = argparse.ArgumentParser(
        prog=COMMAND,
        description="Works with finished or live runs, by our callbacks or by other loggers.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    args = parser.parse_args(arguments)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")

    heard: set[str] = set()
    code = 0

    def show_warning(message: Any, category: Any, *_: Any) -> None:
        if category is LoggingWarning and str(message) not in heard:
            heard.add(str(message))
            print(printable(f"warning: {message}"), file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", LoggingWarning)
        warnings.showwarning = show_warning  # type: ignore[assignment]
        try:
            code = _COMMANDS[args.command].run(args) or 0
        except BrokenPipeError:  # As under `| head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except KeyboardInterrupt:
            return 130
        except Exception as error:  # An object store's client has errors of its own.
            is_ours = isinstance(error, OSError | ValueError | ImportError)
            print(printable(f"error: {error if is_ours else describe(error)}"), file=sys.stderr)
            return 2
    return 1 if heard else code
