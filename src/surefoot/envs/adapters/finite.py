"""A finite MDP as a `JaxEnv`."""

import math
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.envs.sources import StepResult
from surefoot.tabular.mdp import MDP

NEGLIGIBLE_DISCOUNT = 1e-6
_UNDISCOUNTED_LIMIT = 2000


class FiniteEnv:
    """Samples outcomes one by one, so that rewards keep their variance."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp, dynamics = mdp, mdp.dynamics
        self.observation_space: gym.Space[Any] = gym.spaces.Discrete(dynamics.observations)
        self.action_space: gym.Space[Any] = gym.spaces.Discrete(mdp.actions)
        self.max_episode_steps = _time_limit(mdp.gamma)

        # Each pair's outcomes are a slice, in which their probabilities add up to one.
        slices = np.searchsorted(dynamics.pair, np.arange(mdp.states * mdp.actions + 1))
        running = np.cumsum(dynamics.probability)
        before = np.concatenate([[0], running])[slices[dynamics.pair]]
        self._halvings = math.ceil(math.log2(np.diff(slices).max()))
        self._slices, self._cumulative = jax.device_put(slices), jax.device_put(running - before)
        outcomes = dynamics.successor, dynamics.reward, dynamics.terminated
        self._successor, self._reward, self._terminated = jax.device_put(outcomes)
        self._observation, self._start = jax.device_put((dynamics.observation, dynamics.start))

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.choice(key, self.mdp.states, p=self._start)
        return self._observation[state], state

    def step(self, key: Array, state: Array, action: Array) -> StepResult:
        pair, drawn = state * self.mdp.actions + action, jax.random.uniform(key)
        low, high = self._slices[pair], self._slices[pair + 1] - 1
        for _ in range(self._halvings):
            middle = (low + high) // 2
            beyond = (drawn >= self._cumulative[middle]) & (low < high)
            low, high = jnp.where(beyond, middle + 1, low), jnp.where(beyond, high, middle)
        state = self._successor[low]
        return self._observation[state], state, self._reward[low], self._terminated[low], False, {}


def _time_limit(gamma: float) -> int:
    if gamma == 1:
        return _UNDISCOUNTED_LIMIT
    return math.ceil(math.log(NEGLIGIBLE_DISCOUNT) / math.log(gamma)) if gamma else 1
