"""gymnax envs, and users' envs in its style, as `JaxEnv`s."""

from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from jax import Array

from surefoot.envs.observations import MASK_METHOD
from surefoot.envs.sources import StepResult
from surefoot.errors import EnvError, suggestion
from surefoot.user_code import import_extra

_BASE_MODULE = "gymnax.environments.environment"
_FLAGS = "terminated", "truncated"


class GymnaxEnv:
    """gymnax's own `step` resets, and so hides the final state. Only that one is bypassed."""

    def __init__(self, env: Any, params: Any) -> None:
        if not hasattr(env, "is_truncated"):
            raise EnvError(
                "This env follows gymnax 0.x, which cannot tell a time limit from termination. "
                "Upgrade with: pip install 'gymnax>=1.0'"
            )
        self._is_wrapped = _has_own_step(env)
        self._env, self._params = _without_resets(env) if self._is_wrapped else env, params
        if hasattr(env, MASK_METHOD):
            self.action_masks = env.action_masks
        self.observation_space = _to_gymnasium(env.observation_space(params))
        self.action_space = _to_gymnasium(env.action_space(params))
        self.max_episode_steps = getattr(params, "max_steps_in_episode", None)

    def reset(self, key: Array) -> tuple[Any, Any]:
        return (self._env.reset if self._is_wrapped else self._env.reset_env)(key, self._params)

    def step(self, key: Array, state: Any, action: Array) -> StepResult:
        step = self._env.step if self._is_wrapped else partial(_step_without_reset, self._env)
        obs, state, reward, *ending, info = step(key, state, action, self._params)
        # The legacy API has one flag for both.
        terminated, truncated = ending if len(ending) == 2 else (info[each] for each in _FLAGS)
        return obs, state, reward, terminated, truncated, info


def _step_without_reset(
    env: Any, key: Array, state: Any, action: Array, params: Any = None
) -> StepResult:
    params = env.default_params if params is None else params
    obs, state, reward, terminated, info = env.step_env(key, state, action, params)
    ending = terminated, env.is_truncated(state, params)
    info = {**info, **dict(zip(_FLAGS, ending, strict=True)), "final_observation": obs}
    return obs, state, reward, ending[0], ending[1], info


def _inner_name(env: Any) -> str | None:
    """The attribute in which a wrapper holds what it wraps."""
    return next((name for name, part in vars(env).items() if hasattr(part, "step_env")), None)


def _gymnax_base(env: Any) -> type | None:
    bases = (kind for kind in type(env).__mro__ if kind.__module__ == _BASE_MODULE)
    return next(bases, None)


def _has_own_step(env: Any) -> bool:
    """Whether a wrapper or a subclass has a `step` or a `reset` that is not gymnax's."""
    kind, base, inner = type(env), _gymnax_base(env), _inner_name(env)
    if base is None and inner is None:
        return False
    own = (getattr(kind, name, None) is not getattr(base, name, None) for name in ("step", "reset"))
    return any(own) or bool(inner and not base and _has_own_step(vars(env)[inner]))


def _without_resets(env: Any) -> Any:
    """A copy of the wrappers and the env, in which the innermost `step` does not reset."""
    kind, base, attributes = type(env), _gymnax_base(env), dict(vars(env))
    if inner := _inner_name(env):
        attributes[inner] = _without_resets(attributes[inner])
    if base or not inner:
        # Just above gymnax's base, so that a subclass's own `step` still runs, and calls this one.
        innermost = type("NoReset", (base or kind,), {"step": _step_without_reset})
        kind = type(kind.__name__, (kind, innermost), {}) if base else innermost
    copy = object.__new__(kind)
    vars(copy).update(attributes)
    return copy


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
