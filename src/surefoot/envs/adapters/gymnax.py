"""gymnax envs, and users' envs in its style, as `JaxEnv`s."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import gymnasium as gym
import numpy as np
from jax import Array

from surefoot.envs.sources import StepResult
from surefoot.errors import EnvError, suggestion
from surefoot.user_code import import_extra


class GymnaxEnv:
    """Calls `step_env`, because gymnax's `step` resets and so hides the final state."""

    def __init__(self, env: Any, params: Any) -> None:
        if not hasattr(env, "is_truncated"):
            raise EnvError(
                "This env follows gymnax 0.x, which cannot tell a time limit from termination. "
                "Upgrade with: pip install 'gymnax>=1.0'"
            )
        self._env, self._params = env, params
        self.observation_space = _to_gymnasium(env.observation_space(params))
        self.action_space = _to_gymnasium(env.action_space(params))
        self.max_episode_steps = getattr(params, "max_steps_in_episode", None)

    def reset(self, key: Array) -> tuple[Any, Any]:
        return self._env.reset_env(key, self._params)

    def step(self, key: Array, state: Any, action: Array) -> StepResult:
        obs, state, reward, terminated, info = self._env.step_env(key, state, action, self._params)
        return obs, state, reward, terminated, self._env.is_truncated(state, self._params), info


def make_gymnax(env_id: str, **kwargs: Any) -> GymnaxEnv:
    """Keywords set the env's parameters, or else go to its constructor."""
    gymnax = import_extra("gymnax", "gymnax envs", "'gymnax>=1.0'")
    if env_id not in gymnax.registered_envs:
        raise EnvError(f"gymnax has no env {env_id!r}.{suggestion(env_id, gymnax.registered_envs)}")
    parameter_names = {field.name for field in fields(gymnax.make(env_id)[1])}
    overrides = {name: kwargs.pop(name) for name in parameter_names & kwargs.keys()}
    env, params = gymnax.make(env_id, **kwargs)
    return GymnaxEnv(env, params.replace(**overrides))


def _to_gymnasium(space: Any) -> Any:
    """Any other space passes through, to be refused by name."""
    if isinstance(space, gym.Space):
        return space
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        return gym.spaces.Dict({key: _to_gymnasium(part) for key, part in parts.items()})
    if parts is not None:
        return gym.spaces.Tuple(map(_to_gymnasium, parts))
    if hasattr(space, "n"):
        return gym.spaces.Discrete(int(space.n))
    if hasattr(space, "low"):
        shape = tuple(np.atleast_1d(space.shape).astype(int).tolist())
        low, high = (np.broadcast_to(np.float32(side), shape) for side in (space.low, space.high))
        return gym.spaces.Box(low, high, shape)
    return space
