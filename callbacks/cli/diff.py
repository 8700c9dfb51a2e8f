"""Names the first step and key at which two runs part, and exits with 1 if they do."""

import argparse
from collections.abc import Iterator
from typing import Any

from ..analysis.comparison import differing
from ..analysis.difference import Difference, Parting, difference_of
from ..backends.stdout.text import printable
from ..reading.key_choice import KeyChoice
from ..reading.stored_run import read_run
from ..values.value import counted
from .common import add_keys

_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a run by any logger")
    parser.add_argument("b", metavar="B", help="the other run")
    add_keys(parser)
    for option, default, kind in (("--rtol", 1e-6, "relative"), ("--atol", 0.0, "absolute")):
        about = f"the {kind} tolerance; by default {default:g}"
        parser.add_argument(option, type=float, default=default, help=about)
    parser.add_argument(
        "--shared", action="store_true", help="pass over the points that only one run has"
    )


def run(args: argparse.Namespace) -> int:
    if not (args.rtol >= 0 and args.atol >= 0):
        raise ValueError("--rtol and --atol must be 0 or more.")
    runs = read_run(args.a), read_run(args.b)
    found = difference_of(runs, KeyChoice(args.keys), args.rtol, args.atol, args.shared)
    if not (found.partings or found.points_compared):
        raise ValueError("The runs have no key at the same step, so nothing could be compared.")
    print(printable(f"A: {runs[0].path}"), printable(f"B: {runs[1].path}"), sep="\n")
    for line in (*_values(found, f"rtol {args.rtol:g}, atol {args.atol:g}"), *_settings(found)):
        print(printable(line))
    return 1 if found.partings else 0


def _values(found: Difference, tolerance: str) -> Iterator[str]:
    if not found.partings:
        yield f"The runs agree at {counted(found.points_compared, 'point')} ({tolerance})."
    else:
        first, *others = found.partings
        yield f"The runs part at {_described(first)} ({tolerance})."
        yield from (f"  and at {_described(parting)}" for parting in others[:_LISTED])
        if len(others) > _LISTED:
            yield f"  and in {len(others) - _LISTED} more keys"
        if None in first.values:
            yield "To compare only the points that both have, add --shared."
    if left_out := found.keys_left_out:
        more = " and more" * (len(left_out) > 3)
        named = ", ".join(left_out[:3]) + more
        yield f"Timings and the like are compared only if --keys names them: {named}."


def _described(parting: Parting) -> str:
    a, b = parting.values
    digits = next((n for n in (6, 9) if None in (a, b) or f"{a:.{n}g}" != f"{b:.{n}g}"), 17)
    texts = ["missing" if value is None else f"{value:.{digits}g}" for value in (a, b)]
    return f"{parting.axis} {parting.step}: {parting.key} is {texts[0]} in A and {texts[1]} in B"


def _settings(found: Difference) -> Iterator[str]:
    a, b = found.abouts
    if a.status_text != b.status_text:
        yield f"Status: {a.status_text} in A, {b.status_text} in B"
    yield from _differences("Settings", a.config, b.config)
    # One format lists every package, and another a few.
    both = a.facts.keys() & b.facts.keys()
    facts = ({n: v for n, v in side.facts.items() if n in both or not both} for side in (a, b))
    yield from _differences("Versions, commit and machine", *facts)
    yield from filter(None, (a.restart_note, b.restart_note))


def _differences(title: str, a: dict[str, Any], b: dict[str, Any]) -> Iterator[str]:
    if not (a and b):
        yield f"{title}: not recorded in {'B' if a else 'A' if b else 'A or B'}."
        return
    names = differing([a, b])
    yield f"{title} that differ:" if names else f"{title}: the same."
    for name in names:
        texts = [repr(side[name]) if name in side else "missing" for side in (a, b)]
        yield f"  {name}: {texts[0]} in A, {texts[1]} in B"
