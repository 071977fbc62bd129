"""The tasks of the learning benchmark, and disguises that should make no difference."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np


class Task(NamedTuple):
    steps: int
    mark: float
    """A published score of PPO with settings tuned for the task, mostly at 1M steps."""


TASKS = {
    "CartPole-v1": Task(30_000, 500),
    "Acrobot-v1": Task(100_000, -85),
    "Pendulum-v1": Task(100_000, -172),
    "MountainCarContinuous-v0": Task(100_000, 88),
    "LunarLander-v3": Task(300_000, 242),
    "HalfCheetah-v5": Task(500_000, 5800),
    "Hopper-v5": Task(500_000, 2600),
    "Swimmer-v5": Task(500_000, 280),
    "Ant-v5": Task(1_000_000, 3250),
}
# No default is developed on these.
HELD_OUT = (
    *("envpool/FishUpright-v1", "envpool/AcrobotSwingup-v1"),
    *("InvertedDoublePendulum-v5", "Pusher-v5"),
    *("gymnax/SpaceInvaders-MinAtar", "CliffWalking-v1"),
)


def disguised(task: str, reward_scale: float = 1, obs_scale: float = 1) -> Any:
    """The task with its rewards scaled, and its observations scaled and shifted."""
    if reward_scale == obs_scale == 1:
        return task
    return partial(_make_disguised, task, reward_scale, obs_scale)


def _make_disguised(task: str, reward_scale: float, obs_scale: float) -> gym.Env[Any, Any]:
    env = gym.wrappers.TransformReward(gym.make(task), lambda reward: reward_scale * float(reward))
    if obs_scale == 1:
        return env
    space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)
    return gym.wrappers.TransformObservation(env, lambda obs: obs_scale * (obs + 50.0), space)


def with_outlier(task: str, step: int, obs: float | None, reward: float | None) -> Any:
    """A factory whose envs, between them, give this reading or this reward once."""
    return partial(_Outlier, task, itertools.count(-step), obs, reward)


class _Outlier(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(
        self, task: str, steps: Iterator[int], obs: float | None, reward: float | None
    ) -> None:
        super().__init__(gym.make(task))
        self._steps, self._obs, self._reward = steps, obs, reward

    def step(self, action: Any) -> Any:
        obs, reward, *rest = self.env.step(action)
        if next(self._steps):
            return obs, reward, *rest
        if self._obs:
            obs = np.where(np.arange(len(obs)) == self.np_random.integers(len(obs)), self._obs, obs)
        return obs, self._reward or reward, *rest
