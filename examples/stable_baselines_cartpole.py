"""The same callbacks in Stable-Baselines3. PPO learns CartPole in eight environments."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import callbacks

env = make_vec_env("CartPole-v1", n_envs=8, seed=0)
model = PPO("MlpPolicy", env, n_steps=64, batch_size=256, learning_rate=0.003, seed=0, device="cpu")

suite = [
    callbacks.TensorBoardCallback("runs"),
    callbacks.StdoutCallback(include=["rollout/*", "train/loss"]),
]
model.learn(8192, callback=suite)
