"""Learns Gymnasium's CartPole by policy gradients. Returns go by episode, and the loss by step."""

import gymnasium
import torch

import callbacks

EPISODES_AN_UPDATE = 4

torch.manual_seed(0)
world = gymnasium.make("CartPole-v1")
world.reset(seed=0)
policy = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))
optimizer = torch.optim.Adam(policy.parameters(), lr=0.02)
returns: list[int] = []


def play() -> torch.Tensor:
    """Returns the log probability of each action taken. Each earns a reward of one."""
    observation, taken, is_over = world.reset()[0], [], False
    while not is_over:
        choices = torch.distributions.Categorical(logits=policy(torch.from_numpy(observation)))
        taken.append(choices.log_prob(action := choices.sample()))
        observation, _, fell, timed_out, _ = world.step(action.item())
        is_over = fell or timed_out
    return torch.stack(taken)


saver = callbacks.EpisodeSummarySaver(
    lambda: {"return": sum(returns[-10:]) / len(returns[-10:])}, save_steps=10
)
suite = [saver, callbacks.TensorBoardCallback("runs"), callbacks.StdoutCallback()]

with callbacks.CallbackList(suite, model=policy, optimizer=optimizer, total_steps=30) as hooks:
    for update in range(30):
        episodes = []
        for _ in range(EPISODES_AN_UPDATE):
            episodes.append(play())
            returns.append(len(episodes[-1]))
            saver.end_episode()
        rewards_to_come = torch.cat([torch.arange(len(taken), 0.0, -1) for taken in episodes])
        advantages = (rewards_to_come - rewards_to_come.mean()) / rewards_to_come.std()
        loss = -(torch.cat(episodes) * advantages).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        hooks.on_train_batch_end(update, {"loss": loss})
