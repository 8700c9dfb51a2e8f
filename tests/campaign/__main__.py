"""The fault campaign: a short fit interrupted at every moment, and long ones with random faults."""

import argparse
import functools
import gc
import os
import sys
import time

from tests.campaign.processes import apart_from_the_user, each


def shard(text):
    number, count = map(int, text.split("/"))
    if not 1 <= number <= count:
        raise ValueError(text)
    return number, count


def parse(hosts, backends):
    parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
    add = parser.add_argument
    add("--hosts", nargs="*", choices=hosts, default=hosts, help="those to interrupt")
    add("--backends", nargs="+", choices=backends, default=backends)
    add("--only", default="", help="a regular expression for the cases, as failures name them")
    add("--sample", type=int, help="how many of each host's cases to run")
    add("--runs", type=int, default=40, help="how many fits get random faults")
    add("--seed", type=int, default=0, help="of the sample, and of the first of those fits")
    add("--shard", type=shard, default=(1, 1), help="such as 2/3")
    add("--jobs", type=int, default=2 * (os.cpu_count() or 1), help="cases at a time")
    return parser.parse_args()


def summary(count, failed, total):
    return f"{count} of {total} cases, {failed} failed"


def main():
    gc.disable()  # Imports make millions of objects, and little garbage.
    from tests.campaign import faults, interruptions

    options = parse(list(interruptions.FITS), list(interruptions.BACKENDS))
    interruptions.import_what_all_need(options.backends)
    parts = {host: functools.partial(interruptions.run_host, host) for host in options.hosts}
    parts |= {"random faults": faults.run} if options.runs else {}
    results = []
    for name, part in parts.items():
        started = time.monotonic()
        results += each(part, [options], 1)  # So that each has only its own imports.
        print(f"{name}: {summary(*results[-1])}, in {time.monotonic() - started:.0f} s", flush=True)
    print("in all:", summary(*map(sum, zip(*results, strict=True))))
    return any(failed for _, failed, _ in results)


if __name__ == "__main__":
    with apart_from_the_user():
        sys.exit(main())
