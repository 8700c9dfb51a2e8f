"""Stable-Baselines3 without each variable that we read, and without the names that we do not."""

import pytest
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

import callbacks
from callbacks.hooks.binding import binding_of
from callbacks.testing import MemoryCallback
from tests.support.declarations import check_fallback, each_declared_name
from tests.support.renaming import renamed
from tests.support.trees_and_rl import ppo


def learn(folder):
    """The curves that do not depend on the time, the run's name, and the length in its config."""
    suite = [memory := MemoryCallback(), callbacks.DatatableCallback(folder)]
    OnPolicyAlgorithm.learn(ppo(), 48, suite, tb_log_name="pole")  # PPO's only passes it on.
    run = callbacks.read_run(folder)
    assert run.status == "finished"
    curves = {key: curve for key, curve in memory.curves.items() if not key.startswith("time/")}
    return curves, run.name, run.config.get("total_timesteps")


@each_declared_name("stable-baselines3")
def test_without_the_name_only_what_it_gives_is_missing(declared, warned):
    def program(folder):
        curves, *facts[folder] = learn(folder)
        return curves

    facts = {}
    expected, found = check_fallback(declared, program, warned)
    lost = {"episode/return", "episode/length", "episode/step"}
    if declared.private.variables_of == "learn":
        lost = set()
    assert found == {key: curve for key, curve in expected.items() if key not in lost}
    assert lost <= expected.keys()
    name, total = facts["without"]
    assert facts["with"] == ["pole", 48]
    assert (name == "pole") is (declared.name != "tb_log_name")
    assert total == (None if declared.name == "total_timesteps" else 48)


@pytest.mark.parametrize(
    ("name", "function"),
    [("_total_timesteps", None), ("callback", "learn"), ("self", "_init_callback")],
)
def test_other_names_do_not_matter(name, function):
    expected = learn("with")
    with renamed(["stable_baselines3"], name, function):
        assert learn("without") == expected


def test_the_name_of_learns_code_does_not_matter(monkeypatch):
    """A fit that has died is told from a running one by that call."""

    class Fails(callbacks.Callback):
        def on_update(self):
            hosts.append(host := binding_of(self).attached[0].host)
            assert host.is_alive()
            raise KeyError

    hosts, function = [], OnPolicyAlgorithm.learn
    monkeypatch.setattr(function, "__code__", function.__code__.replace(co_name="other"))
    with pytest.raises(KeyError):
        function(ppo(), 48, [Fails()])
    assert not hosts[0].is_alive()
