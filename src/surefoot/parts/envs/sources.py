"""Whatever a user passes as `env`, opened as a `Source`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import gymnasium as gym

from surefoot.env_names import build, factory_named
from surefoot.errors import EnvError, SettingError, SpaceError
from surefoot.parts.envs.finite import FiniteEnv
from surefoot.parts.envs.gymnax_adapter import GymnaxEnv, make_gymnax
from surefoot.parts.envs.kinds import DeviceSource, EnvFacts, HostSource, JaxEnv, Source
from surefoot.parts.spaces import action_space_from, observation_space_from
from surefoot.tabular.mdp import MDP
from surefoot.tabular.readers import SUFFIXES

_LARGEST_SPACE = 2**20


def open_env(env: Any, kwargs: Mapping[str, Any] | None = None) -> Source:
    """`env` is a name, a factory or an instance. The caller closes the source."""
    if isinstance(env, str):
        env = _factory(env)
    if isinstance(env, type) or (callable(env) and not hasattr(env, "step")):
        make = partial(build, env, kwargs or {})
        return _source_of(make(), make)
    if kwargs:
        raise SettingError("env_kwargs needs an id or a factory, but this env is already built.")
    return _source_of(env, make=None)


def _factory(name: str) -> Callable[..., Any]:
    if name.startswith("gymnax/"):
        return partial(make_gymnax, name.removeprefix("gymnax/"))
    if name.lower().endswith(SUFFIXES):
        return partial(MDP.from_file, name)
    return factory_named(name)


def _source_of(env: Any, make: Callable[[], Any] | None) -> Source:
    match env:
        case gym.Env():
            return HostSource(_facts(env, _time_limit(env)), env, make)
        case MDP():
            finite = FiniteEnv(env)
            return DeviceSource(replace(_facts(finite, finite.max_episode_steps), mdp=env), finite)
        case gym.vector.VectorEnv():
            raise EnvError(
                "Vector envs are not supported. Pass an id, or a function that builds one env, "
                "and set num_envs."
            )
        case (gymnax_env, params) if hasattr(gymnax_env, "step_env"):
            return _source_of(GymnaxEnv(gymnax_env, params), make)
        case _ if hasattr(env, "step_env"):
            return _source_of((env, env.default_params), make)
        case JaxEnv() if not _takes_only_an_action(env.step):
            return DeviceSource(_facts(env, getattr(env, "max_episode_steps", None)), env)
    raise EnvError(
        f"Expected a subclass of gymnasium.Env or a pure-JAX env, but got {type(env).__name__}."
    )


def _takes_only_an_action(step: Any) -> bool:
    """True of the old Gym's envs, which otherwise look like a `JaxEnv`."""
    return len(signature(step).parameters) == 1


def _facts(env: Any, time_limit: int | None) -> EnvFacts:
    for name in ("observation_space", "action_space"):
        if getattr(env, name, None) is None:
            raise EnvError(f"{type(env).__name__} does not set its {name}.")
    spaces = observation_space_from(env.observation_space), action_space_from(env.action_space)
    for space in spaces:
        if not 0 < space.size <= _LARGEST_SPACE:
            raise SpaceError(f"{space} must have from 1 to {_LARGEST_SPACE:,} elements or choices.")
    return EnvFacts(*spaces, None if time_limit is None else int(time_limit))


def _time_limit(env: gym.Env[Any, Any]) -> int | None:
    """Read from the wrappers, since an env that was wrapped by hand has no spec."""
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)
