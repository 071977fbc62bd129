"""The env alone, with random actions, in one process for each core."""

import multiprocessing
import os
from typing import Any

import gymnasium as gym
from clock import given_work, repeated


def rates(work: dict[str, Any]) -> list[float]:
    env = gym.make(work["env"], disable_env_checker=True)
    actions = [env.action_space.sample() for _ in range(1000)]
    env.reset(seed=0)

    def play() -> None:
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    return repeated(play, work, len(actions))


if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.Pool(cores) as pool:
        print(
            [sum(window) for window in zip(*pool.map(rates, [given_work()] * cores), strict=True)]
        )
