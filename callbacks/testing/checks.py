"""Comparisons whose failures explain themselves. pytest rewrites no `assert` of a package's."""

import math
from collections.abc import Sequence

Curve = Sequence[tuple[int, float]]


def check_equal(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {expected!r}, and found {found!r}.")


def check_curve(what: str, found: Curve | None, expected: Curve) -> None:
    """Values need agree only as far as a float32 does."""
    found = list(found or ())
    is_same = [step for step, _ in found] == [step for step, _ in expected] and all(
        math.isclose(one, other, rel_tol=1e-4, abs_tol=1e-6) or (one != one and other != other)
        for (_, one), (_, other) in zip(found, expected, strict=True)
    )
    if not is_same:
        raise AssertionError(f"{what}: expected {list(expected)!r}, and found {found!r}.")


class PlannedError(Exception):
    """What a suite raises to make a fit fail."""
