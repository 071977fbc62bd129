"""Brax envs, and envs in their style, as `JaxEnv`s."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import jax
import numpy as np
from jax import Array

from surefoot.envs.sources import StepResult
from surefoot.errors import EnvError, suggestion
from surefoot.user_code import import_extra

_USUAL_LIMIT = 1000


class BraxEnv:
    """Takes the raw env, as Brax's wrappers hide the final state and reuse one start state."""

    def __init__(self, env: Any, episode_length: int = _USUAL_LIMIT) -> None:
        layer = env
        while hasattr(layer, "env"):
            if type(layer).__name__.endswith(("EpisodeWrapper", "AutoResetWrapper", "VmapWrapper")):
                raise EnvError(
                    f"This Brax env is inside {type(layer).__name__}, but Surefoot batches and "
                    "resets envs itself. Pass what brax.envs.get_environment gives."
                )
            layer = layer.env
        self._env, self.max_episode_steps = env, episode_length
        self.observation_space = _space_of(jax.eval_shape(env.reset, jax.random.PRNGKey(0)).obs)
        self.action_space: gym.Space[Any] = gym.spaces.Box(-1, 1, (env.action_size,))

    def reset(self, key: Array) -> tuple[Any, Any]:
        state = self._env.reset(jax.random.key_data(key))
        return state.obs, state

    def step(self, key: Array, state: Any, action: Array) -> StepResult:
        # Brax changes these two in place.
        state = state.replace(metrics=dict(state.metrics), info=dict(state.info))
        state = self._env.step(state, action)
        return state.obs, state, state.reward, state.done != 0, False, state.info | state.metrics


def is_brax(env: Any) -> bool:
    return all(hasattr(type(env), name) for name in ("observation_size", "action_size", "step"))


def make_brax(env_id: str, episode_length: int = _USUAL_LIMIT, **kwargs: Any) -> BraxEnv:
    envs = import_extra("brax.envs", "Brax envs", "brax 'mujoco<4.1'")
    if env_id not in envs._envs:
        raise EnvError(f"Brax has no env {env_id!r}.{suggestion(env_id, envs._envs)}")
    try:
        return BraxEnv(envs.get_environment(env_id, **kwargs), episode_length)
    except AttributeError as error:
        if "MjModel" not in str(error):
            raise
        raise EnvError(f"Brax needs an older MuJoCo ({error}): pip install 'mujoco<4.1'") from error


def _space_of(obs: Any) -> gym.Space[Any]:
    if isinstance(obs, Mapping):
        return gym.spaces.Dict({key: _space_of(part) for key, part in obs.items()})
    return gym.spaces.Box(-np.inf, np.inf, obs.shape)
