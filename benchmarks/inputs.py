"""A Sequence observation beside its padded twin, and a critic with and without hidden state."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import tyro
from gymnasium.spaces import Box, Dict, Sequence

import surefoot
from benchmarks.pool import print_each

_MOST_PARCELS, _STEPS, _SPEED, _REACH = 50, 30, 0.2, 0.2
_SCORING = {"episodes": 200, "seed": 1}


class Parcels(gym.Env[Any, Any]):
    """A courier earns 1 for each of 1 to 50 parcels that it reaches in 30 steps.

    It sees where each parcel lies from itself, in no order. `padded` gives one flat vector instead,
    with a flag for each of 50 places.
    """

    action_space = Box(-1, 1, (2,))

    def __init__(self, padded: bool = False) -> None:
        self._padded, offset = padded, Box(-np.inf, np.inf, (2,))
        flat = Box(-np.inf, np.inf, (3 * _MOST_PARCELS,))
        self.observation_space = flat if padded else Sequence(offset, stack=True)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        count = self.np_random.integers(1, _MOST_PARCELS + 1)
        self._offsets, self._time = self.np_random.uniform(-1, 1, (count, 2)), 0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        offsets = self._offsets - _SPEED * action
        self._offsets = offsets[np.hypot(*offsets.T) > _REACH]
        self._time += 1
        reward = len(offsets) - len(self._offsets)
        return self._observe(), reward, not len(self._offsets), self._time == _STEPS, {}

    def _observe(self) -> Any:
        seen = self.np_random.permutation(self._offsets).astype(np.float32)
        if not self._padded:
            return seen
        return np.pad(
            np.c_[seen, np.ones(len(seen))], ((0, _MOST_PARCELS - len(seen)), (0, 0))
        ).ravel()


def nearest_first(offsets: Any) -> Any:
    nearest = offsets[np.hypot(*offsets.T).argmin()]
    return nearest / max(np.abs(nearest).max(), _SPEED)


def on_parcels(seed: int, padded: bool, **settings: Any) -> dict[str, Any]:
    make = partial(Parcels, padded)
    run = surefoot.train(make, seed=seed, **settings)
    return {
        "return": surefoot.evaluate(run.policy, make, **_SCORING).mean,
        "rule": surefoot.evaluate(nearest_first, Parcels, **_SCORING).mean,
    }


def cheetah(with_velocities: bool = True) -> gym.Env[Any, Any]:
    """HalfCheetah, whose policy is to see only the positions of its joints."""
    env, sizes = gym.make("HalfCheetah-v5"), {"positions": slice(8), "velocities": slice(8, 17)}
    sizes = sizes if with_velocities else {"positions": sizes["positions"]}
    space = Dict({key: Box(-np.inf, np.inf, (len(range(17)[at]),)) for key, at in sizes.items()})
    return gym.wrappers.TransformObservation(
        env, lambda obs: {key: obs[at] for key, at in sizes.items()}, space
    )


def on_cheetah(seed: int, has_critic_only: bool, **settings: Any) -> dict[str, Any]:
    keys = ["velocities"] * has_critic_only
    run = surefoot.train(partial(cheetah, has_critic_only), seed=seed, critic_only=keys, **settings)
    return {"return": run.evaluation.mean}


def main(seeds: tuple[int, ...] = tuple(range(5000, 5005))) -> None:
    """Print a line for each run."""
    tasks = {on_parcels: 200_000, on_cheetah: 40_000}.items()
    print_each(
        partial(task, seed, flag, steps=steps)
        for task, steps in tasks
        for flag in (False, True)
        for seed in seeds
    )


if __name__ == "__main__":
    tyro.cli(main)
