"""Stable-Baselines3, held against its own CSV logger and its `Monitor`."""

import csv
import io

import gymnasium
import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common import callbacks as theirs
from stable_baselines3.common import logger as records
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

import callbacks
from callbacks.hosts.stable_baselines.adapter import StableBaselinesHost
from callbacks.testing import FakeClock, HostSuite, MemoryCallback
from tests.support.tensorboard_files import read_hparams, read_scalars, run_folders
from tests.support.trees_and_rl import dqn, ppo


class Calls(theirs.BaseCallback):
    def __init__(self, step=None, start=None, end=None):
        super().__init__()
        self.actions = {"step": step, "start": start, "end": end}

    def call(self, name):
        if action := self.actions[name]:
            action(self)
        return True

    def _on_step(self):
        return self.call("step")

    def _on_training_start(self):
        self.call("start")

    def _on_training_end(self):
        self.call("end")


class Keeps(gymnasium.Wrapper):
    """Notes each episode's return and length, in the order in which they end."""

    def __init__(self, ended):
        super().__init__(gymnasium.make("CartPole-v1", max_episode_steps=11))
        self.ended = ended

    def reset(self, **options):
        self.length = 0
        return super().reset(**options)

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        self.length += 1
        if terminated or truncated:
            self.ended.append((self.length / 2, self.length))
        return observation, 0.5, terminated, truncated, info


def episodes_in(memory):
    returns, lengths = (memory.curves[f"episode/{name}"] for name in ("return", "length"))
    assert [number for number, _ in returns] == [*range(1, len(returns) + 1)]
    return [(one, other) for (_, one), (_, other) in zip(returns, lengths, strict=True)]


def evaluation(every):
    env = Monitor(gymnasium.make("CartPole-v1", max_episode_steps=12))
    return theirs.EvalCallback(env, eval_freq=every, n_eval_episodes=1, verbose=0)


class TestSuite(HostSuite):
    has_epochs = False

    def fit(self, suite, epochs):
        """It has no loss at each step, so a callback of its own kind records one."""

        def record(callback):
            callback.logger.record("train/loss", 1 / callback.num_timesteps)

        dqn().learn(4 * epochs, [*suite, Calls(record)])
        return [1 / step for step in range(1, 4 * epochs + 1)]

    def test_a_callbacks_exception_propagates_and_the_failed_run_is_delivered(self):
        """Our hooks come before any `record` of their step, so they log the value here."""

        class Fails(callbacks.Callback):
            def on_update(self):
                self.loop.log({"value": 1})
                if self.loop.step == 2:
                    raise KeyError

        with pytest.raises(KeyError) as raised:
            self.fit([memory := MemoryCallback(), Fails()], 1)
        assert (memory.error, memory.curves["train/value"]) == (raised.value, [(1, 1), (2, 1)])


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("make", [ppo, dqn])
def test_all_that_the_csv_logger_gets_arrives_and_the_last_update_too(make, is_first):
    model = make(DummyVecEnv([lambda: Monitor(Keeps([]))] * 2))
    model.set_logger(records.configure("theirs", ["csv"]))
    mean = Calls(lambda self: self.logger.record_mean("own/mean", self.num_timesteps))
    listed = [memory := MemoryCallback(strict=True), evaluation(20), mean]
    model.learn(96, listed if is_first else listed[::-1], log_interval=1)
    never_dumped = dict(model.logger.name_to_value)
    with open("theirs/progress.csv") as file:
        rows = [{key: float(v) for key, v in row.items() if v} for row in csv.DictReader(file)]
    curves = {key: dict(curve) for key, curve in memory.curves.items()}
    expected = {}
    for row in rows:
        for key, value in row.items():
            step = row["time/total_timesteps"]
            if key.startswith("train/") or key == "rollout/exploration_rate":
                # It is dumped after the step at which it was recorded.
                earlier = [v for at, v in curves[key].items() if at <= step]
                assert pytest.approx(value) in earlier[-2:], (key, step)
            else:
                expected[key, step] = value
    assert {(key, step): curves[key][step] for key, step in expected} == pytest.approx(expected)
    assert {"eval/mean_reward", "rollout/ep_rew_mean", "own/mean"} <= {key for key, _ in expected}
    assert {key: curves[key][96] for key in never_dumped} == pytest.approx(never_dumped)
    assert list(curves["train/loss"]) == ([32, 64, 96] if make is ppo else [*range(16, 97, 8)])


WRAPPERS = {
    "Monitor": lambda make: VecNormalize(DummyVecEnv([lambda: Monitor(make())] * 3)),
    "VecMonitor": lambda make: VecMonitor(DummyVecEnv([make] * 3)),
    "none": lambda make: DummyVecEnv([make] * 3),
    "none, normalised": lambda make: VecNormalize(DummyVecEnv([make] * 3)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_every_episode_is_logged_also_across_a_second_learn(wrapper):
    ended = []
    model = ppo(WRAPPERS[wrapper](lambda: Keeps(ended)))
    saver = callbacks.EpisodeSummarySaver(lambda: {"seen": saver.episode}, save_steps=3)
    suite = [memory := MemoryCallback(strict=True), saver]
    model.learn(48, suite).learn(48, suite, reset_num_timesteps=False)
    assert (episodes_in(memory), len(ended) >= 6) == (ended, True)
    assert memory.curves["episode/seen"] == [(n, n) for n in range(1, len(ended) + 1, 3)]
    assert [step for step, _ in memory.curves["train/loss"]] == [48, 96]
    assert len({run.id for run in memory.runs}) == 1


def test_an_episode_whose_start_was_not_seen_is_left_out_with_a_warning(warned):
    ended = []
    model = ppo(DummyVecEnv([lambda: Keeps(ended)])).learn(16)
    ended.clear()
    model.learn(32, [memory := MemoryCallback()], reset_num_timesteps=False)
    assert episodes_in(memory) == ended[1:]
    assert ["VecMonitor" in warning for warning in warned()] == [True]


def test_a_second_learn_from_step_0_is_a_new_run_with_nothing_of_the_first():
    model, memory = ppo(Keeps([])), MemoryCallback(strict=True)
    model.set_logger(logger := records.configure(None, []))
    suite = [memory, Calls(end=lambda self: self.logger.record("own/last", 1.5))]
    model.learn(16, suite).learn(16, suite)
    assert [step for key in ("train/loss", "own/last") for step, _ in memory.curves[key]] == [
        16
    ] * 4
    assert [number for number, _ in memory.curves["episode/return"]] == [1, 1]
    assert (len({run.id for run in memory.runs}), "record" in vars(logger)) == (2, False)


def test_typed_values_and_hyperparameters_arrive(warned):
    def record(callback):
        plt.plot([1, 2])
        for key, value in {
            "own/video": records.Video(torch.zeros(1, 2, 3, 8, 8, dtype=torch.uint8), fps=4),
            "own/figure": records.Figure(plt.gcf(), close=True),
            "own/image": records.Image(np.zeros((8, 8, 3)), "HWC"),
            "own/histogram": np.arange(5),
            "own/text": "words",
            "own/bad": records.Video(torch.zeros(1, 2, 3, 8, 8), fps=0),
            "hparams": records.HParam({"note": "kept"}, {"train/loss": 0}),
        }.items():
            callback.logger.record(key, value, exclude=("stdout", "csv"))

    ppo().learn(16, [Calls(start=record), memory := MemoryCallback()])
    kinds = {item.key[4:]: item.value.kind for item in memory.items}
    assert kinds == {"figure": "image"} | {k: k for k in ("video", "image", "histogram", "text")}
    wanted = {"note": "kept", "algorithm": "PPO", "env": "CartPole-v1", "clip_range": 0.2}
    assert (wanted.items() <= memory.config.items(), plt.get_fignums()) == (True, [])
    assert ["'own/bad' was not logged" in warning for warning in warned()] == [True]


def test_two_evaluations_at_one_step_are_both_kept(warned):
    def evaluate(callback):
        for reward in (1.0, 2.0):
            callback.logger.record("eval/mean_reward", reward)
            callback.logger.dump(callback.num_timesteps)

    ppo().learn(16, [memory := MemoryCallback(), Calls(end=evaluate)])
    assert [memory.curves[f"eval/mean_reward{n}"] for n in ("", "_2")] == [[(16, 1)], [(16, 2)]]
    assert len(warned()) == 1


@pytest.mark.parametrize("value", [None, 3, {"score": 1.0}])
def test_an_environments_own_use_of_the_name_episode_is_passed_over(value):
    class Names(Keeps):
        def step(self, action):
            *results, info = super().step(action)
            return *results, info | {"episode": value}

    ended, memory = [], MemoryCallback(strict=True)
    ppo(DummyVecEnv([lambda: Names(ended)])).learn(32, [memory], log_interval=None)
    assert episodes_in(memory) == ended


def test_a_record_under_an_episodes_key_gets_a_key_of_its_own(warned):
    ended, records_it = [], Calls(end=lambda self: self.logger.record("episode/length", 99))
    ppo(Keeps(ended)).learn(32, [memory := MemoryCallback(), records_it])
    assert (episodes_in(memory), memory.curves["episode/length_2"]) == (ended, [(32, 99)])
    assert ["'episode/length_2'" in warning for warning in warned()] == [True]


@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
def test_an_array_of_one_value_is_written_as_it_was_recorded(zeros):
    class Counts(Keeps):
        def step(self, action):
            count[0] += 1
            return super().step(action)

    count, memory = zeros(1), MemoryCallback()
    ppo(Counts([])).learn(16, [memory, Calls(lambda self: self.logger.record("own/count", count))])
    assert memory.curves["own/count"] == [(step, step) for step in range(1, 17)]


@pytest.mark.parametrize("when", ["start", "step"])
def test_a_logger_that_a_callback_sets_is_followed(when):
    logger, memory = records.configure(None, []), MemoryCallback(strict=True)
    ppo().learn(32, [memory, Calls(**{when: lambda self: self.model.set_logger(logger)})])
    assert memory.curves["train/loss"][1:] == [(32, logger.name_to_value["train/loss"])]
    assert (len(memory.curves["time/fps"]), "record" in vars(logger)) == (2, False)


@pytest.mark.parametrize("every", [None, 1])
def test_episodes_print_at_a_readable_pace_unless_every_is_given(every):
    ended, stdout = [], callbacks.StdoutCallback(stream := io.StringIO(), every=every)
    with FakeClock():
        ppo(Keeps(ended)).learn(48, [stdout])
    assert stream.getvalue().count("episode/return=") == (len(ended) if every else 1)


def has_the_weights_of(model, path):
    saved = PPO.load(path, device="cpu").policy.parameters_to_vector()
    return (saved == model.policy.parameters_to_vector()).all()


def test_the_last_checkpoint_has_the_last_update_and_continues_the_run():
    ended, saver = [], callbacks.CheckpointSaver("saved", save_steps=16)
    model = ppo(Keeps(ended)).learn(32, [first := MemoryCallback(), saver])
    assert (saver.last_path.name, has_the_weights_of(model, saver.last_path)) == (
        "model.ckpt-32.zip",
        True,
    )
    state = torch.load(saver.last_path.with_suffix(".fit_callbacks.pt"))
    callbacks.CallbackList(second := MemoryCallback()).load_state_dict(state)
    PPO.load(saver.last_path, Keeps([])).learn(16, [second], reset_num_timesteps=False)
    assert (second.runs[0].id, second.curves["train/loss"][0][0]) == (first.runs[0].id, 48)
    assert second.curves["episode/return"][0][0] == len(ended) + 1


def test_the_last_update_does_not_replace_the_best_checkpoint():
    saver = callbacks.CheckpointSaver("s", save_steps=99, keep_best="eval/mean_reward", best="max")
    model = ppo().learn(16, [evaluation(16), saver])
    found = [has_the_weights_of(model, path) for path in (saver.best_path, saver.last_path)]
    assert found == [False, True]


def test_another_callbacks_exception_ends_the_run_at_once_with_its_values():
    def fail(callback):
        callback.logger.record("own/value", 3)
        raise KeyError

    with pytest.raises(KeyError) as raised:
        ppo().learn(16, [memory := MemoryCallback(), Calls(fail)])
    assert (memory.error, memory.curves) == (raised.value, {"own/value": [(1, 3)]})


def test_a_fit_that_died_keeps_its_values_and_takes_no_later_ones():
    class Breaks(Keeps):
        def step(self, action):
            return super().step(action) if model.num_timesteps != 16 else 1 / 0

    model, memory = ppo(Breaks([])), MemoryCallback()
    model.set_logger(records.configure(None, []))
    with pytest.raises(ZeroDivisionError), memory:
        try:
            model.learn(32, [memory])
        finally:
            loss = model.logger.name_to_value["train/loss"]
            model.logger.record("train/loss", 99.0)
    assert memory.curves["train/loss"] == [(16, loss)]
    assert isinstance(memory.error, ZeroDivisionError)


def test_an_alert_stops_the_fit(warned):
    class Settles(callbacks.Monitor):
        def on_update(self):
            self.running_fit.settle()

    bad = Calls(lambda self: self.logger.record("own/bad", float("nan")))
    suite = [memory := MemoryCallback(), callbacks.Alerts(stop_on="non_finite"), Settles(), bad]
    assert (ppo().learn(160, suite).num_timesteps <= 3, memory.error) == (True, None)
    assert "own/bad is nan at step 1. Training stops." in warned()[0]


def test_the_standard_monitors_run_inside_a_nested_list():
    suite = [one for one in callbacks.standard() if not isinstance(one, callbacks.WandbCallback)]
    suite.append(callbacks.WeightSummary(16))
    ppo().learn(20, [theirs.CallbackList(suite)], tb_log_name="pole", progress_bar=True)
    curves = read_scalars(folder := run_folders()[0])
    assert (folder.name, read_hparams(folder)["n_steps"]) == ("pole", 16)
    assert curves["throughput/total_samples"][-1] == (32, 32)
    assert min(curves[f"time/{name}"][0][1] for name in ("data", "compute")) > 0


def test_an_evaluations_episodes_count_as_evaluating():
    class Takes(gymnasium.Wrapper):
        def __init__(self, seconds):
            super().__init__(gymnasium.make("CartPole-v1", max_episode_steps=4))
            self.seconds = seconds

        def step(self, action):
            clock.advance(self.seconds)
            return super().step(action)

    evaluates = theirs.EvalCallback(Monitor(Takes(6)), eval_freq=7, n_eval_episodes=1, verbose=0)
    with FakeClock() as clock:
        ppo(Takes(1)).learn(16, [memory := MemoryCallback(), callbacks.TimeBudget(), evaluates])
    assert [memory.curves[f"time/{name}"] for name in ("data", "eval")] == [
        [(16, 16 / 64)],
        [(16, 48 / 64)],
    ]
    assert "on_step" not in vars(evaluates)


def test_what_an_outer_lists_callback_dumps_as_training_starts_arrives():
    def dump(callback):
        callback.logger.record("own/first", 2)
        callback.logger.dump()

    ppo().learn(16, [Calls(start=dump), theirs.CallbackList([memory := MemoryCallback()])])
    assert memory.curves["own/first"] == [(0, 2)]


def test_a_list_that_is_set_up_only_as_training_starts_is_served():
    class Late(theirs.CallbackList):
        def _init_callback(self):
            pass

        def _on_training_start(self):
            super()._init_callback()
            super()._on_training_start()

    ppo().learn(16, [Late([memory := MemoryCallback()])])
    assert ([step for step, _ in memory.curves["train/loss"]], memory.error) == ([16], None)


def test_a_list_whose_first_learn_died_while_setting_up_gives_one_run():
    class FailsOnce(Calls):
        def _init_callback(self):
            if errors:
                raise errors.pop()

    errors = [ZeroDivisionError]
    listed = theirs.CallbackList([callbacks.DatatableCallback(), FailsOnce()])
    with pytest.raises(ZeroDivisionError):
        ppo().learn(16, listed)
    ppo().learn(16, listed)
    assert [run.status for run in callbacks.read_runs("runs")] == ["finished"]


def test_a_callback_outside_the_list_is_told_where_it_belongs(warned):
    with pytest.raises(TypeError, match=r"only in a list"):
        ppo().learn(16, MemoryCallback())
    model = ppo().learn(16, theirs.EveryNTimesteps(4, MemoryCallback()))
    assert (model.num_timesteps, ["Put it into the list" in w for w in warned()]) == (16, [True])


def test_each_hook_of_the_host_is_handled_or_ignored_on_purpose():
    hooks = {name for name in vars(theirs.BaseCallback) if name.startswith(("on_", "init_"))}
    assert all(map(StableBaselinesHost.has_hook, hooks))
