"""Whatever a user passes as `env`, opened as a `Source`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from inspect import signature
from typing import Any

import gymnasium as gym

from surefoot.env_names import build, factory_named
from surefoot.errors import EnvError, SettingError, SpaceError
from surefoot.parts.envs import brax_adapter, envpool_adapter
from surefoot.parts.envs.finite import FiniteEnv
from surefoot.parts.envs.gymnax_adapter import GymnaxEnv, make_gymnax
from surefoot.parts.envs.kinds import (
    DeviceSource,
    EnvFacts,
    HostSource,
    JaxEnv,
    Source,
    VectorSource,
)
from surefoot.parts.envs.wrappers import wrapped
from surefoot.parts.spaces.actions import Actions
from surefoot.parts.spaces.conversion import action_space_from, observation_space_from
from surefoot.parts.spaces.observations import Observations
from surefoot.tabular.mdp import MDP
from surefoot.tabular.readers import SUFFIXES

_LARGEST_SPACE = 2**20
_LARGEST_IMAGES = 2**24
FAMILIES: dict[str, Callable[..., Any]] = {
    "gymnax/": make_gymnax,
    "brax/": brax_adapter.make_brax,
    "envpool/": envpool_adapter.make_envpool,
}


@dataclass(frozen=True)
class _Maker:
    """Builds an env. A name goes to a worker as text, to be looked up there."""

    env: str | Callable[..., Any]
    kwargs: Mapping[str, Any]
    wrappers: Sequence[Any]

    def __call__(self, **more: Any) -> Any:
        return wrapped(build(self._factory, {**self.kwargs, **more}), self.wrappers)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Maker, (self.env, self.kwargs, self.wrappers)

    @cached_property
    def _factory(self) -> Callable[..., Any]:
        if not isinstance(self.env, str):
            return self.env
        for prefix, make in FAMILIES.items():
            if self.env.startswith(prefix):
                return partial(make, self.env.removeprefix(prefix))
        if self.env.lower().endswith(SUFFIXES):
            return partial(MDP.from_file, self.env)
        return factory_named(self.env)


def open_env(
    env: Any, kwargs: Mapping[str, Any] | None = None, wrappers: Sequence[Any] = ()
) -> Source:
    """`env` is a name, a factory or an instance. The caller closes the source."""
    if isinstance(env, str | type) or (callable(env) and not hasattr(env, "step")):
        make = _Maker(env, kwargs or {}, wrappers)
        return _source_of(make(), make)
    if kwargs:
        raise SettingError("env_kwargs needs an id or a factory, but this env is already built.")
    return _source_of(wrapped(env, wrappers), make=None)


def _source_of(env: Any, make: _Maker | None) -> Source:
    match env:
        case gym.vector.VectorEnv():
            return _vector_source(env, make)
        case gym.Env():
            return HostSource(_facts(env, _time_limit(env), may_mask=True), env, make)
        case MDP():
            finite = FiniteEnv(env)
            return DeviceSource(replace(_facts(finite, finite.max_episode_steps), mdp=env), finite)
        case (gymnax_env, params) if hasattr(gymnax_env, "step_env"):
            return _source_of(GymnaxEnv(gymnax_env, params), make)
        case _ if hasattr(env, "step_env"):
            return _source_of((env, env.default_params), make)
        case _ if brax_adapter.is_brax(env):
            return _source_of(brax_adapter.BraxEnv(env), make)
        case JaxEnv() if not _takes_only_an_action(env.step):
            limit = getattr(env, "max_episode_steps", None)
            return DeviceSource(_facts(env, limit, hasattr(env, "action_masks")), env)
    hint = " Pass the function that builds one of its envs." if hasattr(env, "step_wait") else ""
    raise EnvError(
        "Expected a subclass of gymnasium.Env or gymnasium.vector.VectorEnv, or a pure-JAX env, "
        f"but got {type(env).__name__}.{hint}"
    )


def _vector_source(env: Any, make: _Maker | None) -> VectorSource:
    if not envpool_adapter.is_pool(env.unwrapped):
        spec = getattr(env, "spec", None)
        limit = getattr(spec, "max_episode_steps", None)
        if isinstance(env.unwrapped, gym.vector.SyncVectorEnv):
            limit = _time_limit(env.unwrapped.envs[0])
        return VectorSource(_facts(env, limit, True, "single_"), env, lent=make is None)
    facts = _facts(env, envpool_adapter.time_limit(env.unwrapped), True, "single_")
    source = VectorSource(facts, env, lent=make is None, seeds_on_reset=False)
    if make is None or not isinstance(make.env, str) or not make.env.startswith("envpool/"):
        return source
    if ours := sorted(make.kwargs.keys() & {"num_envs", "seed"}):
        raise SettingError(f"Give {ours[0]} as a setting of its own, and not in env_kwargs.")
    return replace(source, remake=lambda copies, seed: make(num_envs=copies, seed=seed))


def _takes_only_an_action(step: Any) -> bool:
    """True of the old Gym's envs, which otherwise look like a `JaxEnv`."""
    return len(signature(step).parameters) == 1


def _facts(env: Any, time_limit: Any, may_mask: bool = False, prefix: str = "") -> EnvFacts:
    def space(name: str) -> Any:
        if (found := getattr(env, prefix + name, None)) is None:
            raise EnvError(f"{type(env).__name__} does not set its {prefix}{name}.")
        return found

    observations = Observations(observation_space_from(space("observation_space")))
    actions = Actions(action_space_from(space("action_space")))
    for role, least, most in (
        (observations, observations.size, observations.width),
        (actions, actions.outputs, actions.noise_size),
    ):
        if not least or most > _LARGEST_SPACE:
            raise SpaceError(
                f"{role.space} must have from 1 to {_LARGEST_SPACE:,} elements or options."
            )
    if observations.size > _LARGEST_IMAGES:
        raise SpaceError(f"{observations.space} is over the limit of {_LARGEST_IMAGES:,} numbers.")
    may_mask = bool(actions.choices) and (may_mask or observations.holds_mask)
    limit = None if time_limit is None or time_limit <= 0 else int(time_limit)
    return EnvFacts(observations, actions, limit, may_mask)


def _time_limit(env: gym.Env[Any, Any]) -> int | None:
    """Read from the wrappers, since an env that was wrapped by hand has no spec."""
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)
