"""The options by which `compare` and `report` rank, filter and merge runs."""

import argparse

from ..analysis.comparison import Question
from ..reading.key_choice import KeyChoice
from .common import add_keys, add_run

_ANY = "*"


def add_ranking(parser: argparse.ArgumentParser) -> None:
    add_run(parser, nargs="+")
    parser.add_argument("--best", metavar="KEY", help="rank the runs by this key's best value")
    for option, end in (("--minimize", "lowest"), ("--maximize", "highest")):
        about = f"the {end} value is best, for these keys or for all; by default the name decides"
        parser.add_argument(
            option, action="append", nargs="?", const=_ANY, default=[], metavar="GLOB", help=about
        )
    for option, name, about in (
        ("--where", "CONDITION", 'only the runs for which it holds, such as "lr<0.1"'),
        ("--over", "SETTING", "merge the runs that differ only in this, such as seed"),
    ):
        about += "; may be repeated"
        parser.add_argument(option, action="append", default=[], metavar=name, help=about)
    add_keys(parser)


def direction_of(key: str, args: argparse.Namespace) -> str | None:
    """What the flags say."""
    for direction, patterns in (("min", args.minimize), ("max", args.maximize)):
        if KeyChoice(patterns).may_mean(key):
            return direction
    return None


def question_of(args: argparse.Namespace) -> Question:
    direction = args.best and direction_of(args.best, args)
    if (args.minimize or args.maximize) and not direction:
        raise ValueError("--minimize and --maximize apply to the key of --best. Give that key.")
    if direction == "min" and KeyChoice(args.maximize).may_mean(args.best):
        raise ValueError(f"--minimize and --maximize both apply to {args.best}. Give one of them.")
    return Question(args.best, direction, args.where, args.over, args.keys)
