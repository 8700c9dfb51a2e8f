"""A method that is wrapped on one object still acts as that object's method."""

from unittest import mock

import pytest

from callbacks._utils.wrapping import wrap_method


class Loop:
    def step(self):
        return "plain"


def in_a_list(method):
    return [method()]


@pytest.mark.parametrize(
    "patch",
    [lambda self: "new", staticmethod(lambda: "new"), mock.Mock(return_value="new")],
)
def test_it_follows_a_patch_of_the_class_and_its_end(patch):
    inner = wrap_method(loop := Loop(), "step", in_a_list)
    wrap_method(loop, "step", in_a_list)
    with mock.patch.object(Loop, "step", patch):
        assert loop.step() == [["new"]]
        inner.remove()
        assert loop.step() == ["new"]
    assert loop.step() == ["plain"]


def test_it_follows_an_exchange_of_the_class():
    wrap_method(loop := Loop(), "step", in_a_list)
    loop.__class__ = type("Other", (Loop,), {"step": lambda self: "new"})
    assert loop.step() == ["new"]


def test_the_instances_own_method_still_hides_the_classs():
    (loop := Loop()).step = lambda: "own"
    wrap_method(loop, "step", in_a_list)
    with mock.patch.object(Loop, "step"):
        assert loop.step() == ["own"]


def test_it_has_the_attributes_of_a_bound_method():
    wrap_method(loop := Loop(), "step", in_a_list)
    assert (loop.step.__self__, loop.step.__func__) == (loop, Loop.step)
