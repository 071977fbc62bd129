"""The tasks of the learning benchmark, and disguises that should make no difference."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np


class Task(NamedTuple):
    env: str
    steps: int
    mark: float | None = None
    """A published score of a method that was tuned for the task, or what a known rule earns."""


def _control(name: str, mark: float) -> Task:
    return Task(f"envpool/{name}-v1", 200_000, mark)


SUITES = {
    # Marks are PPO's, mostly at 1M steps.
    "classic": (
        Task("CartPole-v1", 30_000, 500),
        Task("Acrobot-v1", 100_000, -85),
        Task("Pendulum-v1", 100_000, -172),
        Task("MountainCarContinuous-v0", 100_000, 88),
        Task("LunarLander-v3", 300_000, 242),
        Task("HalfCheetah-v5", 500_000, 5800),
        Task("Hopper-v5", 500_000, 2600),
        Task("Swimmer-v5", 500_000, 280),
        Task("Ant-v5", 1_000_000, 3250),
    ),
    # DreamerV3's at 500k steps.
    "control": (
        _control("CartpoleSwingup", 856),
        _control("CartpoleSwingupSparse", 504),
        _control("CheetahRun", 596),
        _control("BallInCupCatch", 966),
        _control("FingerSpin", 924),
        _control("FingerTurnHard", 933),
        _control("HopperStand", 650),
        _control("PendulumSwingup", 785),
        _control("ReacherHard", 949),
        _control("WalkerWalk", 881),
    ),
    # SAC's at 500k steps.
    "mujoco": (
        Task("HalfCheetah-v5", 200_000, 9839),
        Task("Hopper-v5", 200_000, 2887),
        Task("Walker2d-v5", 200_000, 3603),
        Task("Ant-v5", 200_000, 4971),
        Task("Humanoid-v5", 200_000, 3276),
    ),
    "mixed": (
        Task("BipedalWalker-v3", 200_000, 288),
        Task("LunarLander-v3", 200_000, 250),
        Task("Swimmer-v5", 200_000, 280),
        Task("MountainCar-v0", 200_000, -110),
        Task("FrozenLake-v1", 100_000, 0.7),
        Task("benchmarks.envs:door_key", 100_000, 0.9),
        Task("benchmarks.envs:inventory", 200_000, -1500),
        Task("benchmarks.envs:inventory_of_choices", 200_000, -1500),
        Task("Pendulum-v1", 15_000, -172),
    ),
    "large": (
        Task("Taxi-v4", 1_000_000),
        Task("gymnax/Breakout-MinAtar", 2_000_000),
        Task("HalfCheetah-v5", 3_000_000),
    ),
    # For auto,memory=1.
    "memory": (Task("popgym:popgym-RepeatPreviousEasy-v0", 300_000, 0.9),),
    # No default is developed on these.
    "held-out": (
        Task("envpool/FishUpright-v1", 200_000),
        Task("envpool/AcrobotSwingup-v1", 200_000),
        Task("InvertedDoublePendulum-v5", 200_000),
        Task("Pusher-v5", 200_000),
        Task("gymnax/SpaceInvaders-MinAtar", 200_000),
        Task("CliffWalking-v1", 200_000),
    ),
}
MARKS = {(task.env, task.steps): task.mark for suite in SUITES.values() for task in suite}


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
