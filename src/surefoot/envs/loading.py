"""Whatever a user passes as `env`, opened as an `EnvSource`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import jax

from surefoot.env_names import build, factory_named
from surefoot.envs import inspection
from surefoot.envs.actions import Actions
from surefoot.envs.adapters import brax, envpool
from surefoot.envs.adapters.finite import FiniteEnv
from surefoot.envs.adapters.gymnax import GymnaxEnv, make_gymnax
from surefoot.envs.observations import MASK_METHOD, Observations
from surefoot.envs.sources import (
    EnvSource,
    EnvSpec,
    GymEnv,
    Isolation,
    JaxEnv,
    JaxEnvSource,
    SingleEnvSource,
    VectorEnvSource,
)
from surefoot.envs.spaces import action_space_from, dtypes_of, observation_space_from, readable_part
from surefoot.envs.wrappers import VECTOR_ADVICE, resolve_wrapper, wrapped
from surefoot.errors import EnvError, SettingError, SpaceError
from surefoot.tabular.mdp import MDP
from surefoot.tabular.readers import SUFFIXES
from surefoot.user_code import Code, is_installed, parameters_of

# Within these, a run with default settings takes under 4 GB.
_MAX_SPACE_SIZE, _MAX_IMAGE_SIZE = 2**17, 2**22
_FAMILIES: dict[str, Callable[..., Any]] = {
    "gymnax/": make_gymnax,
    "brax/": brax.make_brax,
    "envpool/": envpool.make_envpool,
}


@dataclass(frozen=True)
class _Factory:
    """Builds an env. A name goes to a worker as text, to be looked up there."""

    env: Code
    kwargs: Mapping[str, Any]
    wrappers: Sequence[Code]

    def __call__(self, **more: Any) -> Any:
        wrappers = self._wrappers  # first, since building may change the working folder
        return wrapped(build(self._factory, {**self.kwargs, **more}), wrappers)

    def isolation(self, env: GymEnv) -> Isolation:
        """Of `env`, which this has built."""
        kinds = set(map(type, inspection.layers(env)))
        is_named = isinstance(self.env, str) and self.env.rpartition(":")[2] in gym.registry
        values = jax.tree.leaves(list(self.kwargs.values()))
        is_plain = all(isinstance(each, str | int | float) for each in values)
        has_named_wrappers = all(isinstance(each, str) for each in self.wrappers)
        if not (is_named and is_plain and has_named_wrappers and all(map(is_installed, kinds))):
            return Isolation.NONE
        is_fixed = not any(isinstance(each, list | dict) for each in self.kwargs.values())
        is_known = all(kind.__module__.startswith(("gymnasium.", "ale_py.")) for kind in kinds)
        return Isolation.FULL if is_fixed and is_known else Isolation.UNLESS_WATCHED

    @cached_property
    def _wrappers(self) -> list[Callable[[Any], Any]]:
        return list(map(resolve_wrapper, self.wrappers))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Factory, (self.env, self.kwargs, self.wrappers)

    @cached_property
    def _factory(self) -> Callable[..., Any]:
        if not isinstance(self.env, str):
            return self.env
        for prefix, make in _FAMILIES.items():
            if self.env.startswith(prefix):
                return partial(make, self.env.removeprefix(prefix))
        if self.env.lower().endswith(SUFFIXES):
            return partial(MDP.from_file, self.env)
        return factory_named(self.env)


def is_built(env: object) -> bool:
    return not (isinstance(env, str | type) or (callable(env) and not hasattr(env, "step")))


def open_env(
    env: Any, kwargs: Mapping[str, Any] | None = None, wrappers: Sequence[Code] = ()
) -> EnvSource:
    """`env` is a name, a factory or an instance. The caller closes the source."""
    if not is_built(env):
        make = _Factory(env, kwargs or {}, wrappers)
        return _source_of(make(), make)
    if kwargs:
        raise SettingError("env_kwargs needs an id or a factory, but this env is already built.")
    return _source_of(wrapped(env, list(map(resolve_wrapper, wrappers))), make=None)


def _source_of(env: Any, make: _Factory | None) -> EnvSource:
    if isinstance(env, gym.Env | gym.vector.VectorEnv):
        inspection.require_idle(env)
        inspection.require_raw_values(env)
    match env:
        case gym.vector.VectorEnv():
            return _vector_source(env, make)
        case gym.Env() if isinstance(env.unwrapped, gym.vector.VectorEnv):
            raise EnvError(f"{type(env).__name__} is for one env. {VECTOR_ADVICE}")
        case gym.Env():
            spec = _spec(env, inspection.time_limit(env), may_mask=True)
            return SingleEnvSource(spec, env, make, make.isolation(env) if make else Isolation.NONE)
        case MDP():
            finite = FiniteEnv(env)
            return JaxEnvSource(replace(_spec(finite, finite.max_episode_steps), mdp=env), finite)
        case (gymnax_env, params) if hasattr(gymnax_env, "step_env"):
            return _source_of(GymnaxEnv(gymnax_env, params), make)
        case _ if hasattr(env, "step_env"):
            return _source_of((env, env.default_params), make)
        case _ if brax.is_brax(env):
            return _source_of(brax.BraxEnv(env), make)
        case JaxEnv() if not _takes_only_an_action(env.step):
            limit = getattr(env, "max_episode_steps", None)
            return JaxEnvSource(_spec(env, limit, hasattr(env, MASK_METHOD)), env)
    hint = " Pass the function that builds one of its envs." if hasattr(env, "step_wait") else ""
    raise EnvError(
        "Expected a subclass of gymnasium.Env or gymnasium.vector.VectorEnv, or a pure-JAX env, "
        f"but got {type(env).__name__}.{hint}"
    )


def _vector_source(env: Any, make: _Factory | None) -> VectorEnvSource:
    if not envpool.is_pool(env.unwrapped):
        spec = _spec(env, inspection.time_limit(env), True, "single_")
        return VectorEnvSource(spec, env, is_borrowed=make is None)
    spec = _spec(env, envpool.time_limit(env.unwrapped), True, "single_")
    source = VectorEnvSource(spec, env, is_borrowed=make is None, seeds_on_reset=False)
    if make is None or not isinstance(make.env, str) or not make.env.startswith("envpool/"):
        return source
    if ours := sorted(make.kwargs.keys() & {"num_envs", "seed"}):
        raise SettingError(f"Give {ours[0]} as a setting of its own, and not in env_kwargs.")
    return replace(source, remake=lambda num_envs, seed: make(num_envs=num_envs, seed=seed))


def _takes_only_an_action(step: Any) -> bool:
    """True of the old Gym's envs, which otherwise look like a `JaxEnv`."""
    return len(parameters_of(step)) == 1


def _spec(env: Any, time_limit: Any, may_mask: bool = False, prefix: str = "") -> EnvSpec:
    def space(name: str) -> Any:
        if (found := getattr(env, prefix + name, None)) is None:
            raise EnvError(f"{type(env).__name__} does not set its {prefix}{name}.")
        return found

    readable, unreadable = readable_part(space("observation_space"))
    observations = Observations(observation_space_from(readable))
    if observations.sequences and not isinstance(env, gym.Env | gym.vector.VectorEnv):
        raise SpaceError("A pure-JAX env's arrays cannot vary in length, as a Sequence does.")
    actions = Actions(action_space_from(space("action_space")))
    for role, least, most in (
        (observations, observations.size, observations.width),
        (actions, actions.outputs, actions.noise_size),
    ):
        if not least or (most > _MAX_SPACE_SIZE and not isinstance(env, FiniteEnv)):
            raise SpaceError(
                f"{role.space} must have from 1 to {_MAX_SPACE_SIZE:,} elements or options."
            )
    if observations.size > _MAX_IMAGE_SIZE:
        raise SpaceError(f"{observations.space} is over the limit of {_MAX_IMAGE_SIZE:,} numbers.")
    may_mask = bool(actions.choices) and (may_mask or observations.holds_mask)
    limit = None if time_limit is None or time_limit <= 0 else int(time_limit)
    return EnvSpec(
        observations, actions, limit, may_mask, dtypes_of(readable), unreadable=unreadable
    )
