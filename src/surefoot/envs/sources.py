"""The three kinds of env that collectors run: single, vector and pure JAX."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

import gymnasium as gym
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from surefoot.envs.actions import Actions
from surefoot.envs.observations import Observations, StoredObs
from surefoot.envs.sequences import as_given
from surefoot.envs.spaces import Discrete, Group, ItemSequence, KeyPath, nested, with_limit

if TYPE_CHECKING:
    from surefoot.tabular.mdp import MDP

type StepResult = tuple[Any, Any, ArrayLike, ArrayLike, ArrayLike, Mapping[str, Any]]
type GymEnv = gym.Env[Any, Any]
type GymVectorEnv = gym.vector.VectorEnv[Any, Any, Any]
type EnvFactory = Callable[[], GymEnv]


@runtime_checkable
class JaxEnv(Protocol):
    """One instance of an env written as pure JAX functions. Surefoot batches and resets it.

    The spaces are Gymnasium's. An optional `max_episode_steps` attribute sets a time limit, and
    an optional `action_masks(state)` method says which actions are legal.
    """

    @property
    def observation_space(self) -> gym.Space[Any]: ...

    @property
    def action_space(self) -> gym.Space[Any]: ...

    def reset(self, key: Array) -> tuple[Any, Any]:
        """Return (obs, state)."""

    def step(self, key: Array, state: Any, action: Any) -> StepResult:
        """Return (obs, state, reward, terminated, truncated, info)."""


@dataclass(frozen=True)
class EnvSpec:
    """What is known of an env before it runs."""

    observations: Observations
    actions: Actions
    time_limit: int | None
    may_mask: bool
    """Whether trajectories carry masks. A host env with choices may give one at any step."""
    obs_dtypes: Mapping[KeyPath, str] = field(hash=False)
    """Of each leaf of the observation space, as the env declares it."""
    mdp: MDP | None = None
    """The exact model, where the env is a finite MDP."""
    critic_only: int = 0
    """How many keys of `observations` a policy does not read. They are the last."""
    unreadable: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The env's keys that `observations` lack, each with the reason."""

    @cached_property
    def visible(self) -> Observations:
        """What a policy reads."""
        return self._keys(slice(-self.critic_only)) if self.critic_only else self.observations

    @cached_property
    def privileged(self) -> Observations | None:
        """What only a critic reads."""
        return self._keys(slice(-self.critic_only, None)) if self.critic_only else None

    def with_critic_only(self, keys: Collection[Any]) -> Self:
        """Any of them that cannot be read is left out."""
        space = self.observations.space
        if not (isinstance(space, Group) and space.is_dict):
            return self
        parts = dict(zip(space.keys, space.parts, strict=True))
        order = tuple(sorted(parts, key=lambda key: (key in keys, str(key))))
        return replace(
            self,
            observations=Observations(Group(order, tuple(parts[key] for key in order), True)),
            critic_only=sum(key in keys for key in space.keys),
            unreadable={key: why for key, why in self.unreadable.items() if key not in keys},
        )

    def with_sequence_limit(self, limit: int) -> Self:
        return replace(self, observations=Observations(with_limit(self.observations.space, limit)))

    def observation(self, stored: StoredObs) -> Any:
        """One observation as the env gives it, from the form in which it is stored."""
        values = (
            as_given(leaf, value, self.obs_dtypes, path)
            if isinstance(leaf, ItemSequence)
            else np.array(value, self.obs_dtypes[path])[() if isinstance(leaf, Discrete) else ...]
            for (path, leaf), value in zip(self.observations.leaves.items(), stored, strict=True)
        )
        return nested(self.observations.space, values)

    def _keys(self, span: slice) -> Observations:
        space = self.observations.space
        assert isinstance(space, Group)
        return Observations(Group(space.keys[span], space.parts[span], is_dict=True))


class Isolation(IntEnum):
    """How sure it is that a copy of the env in another process stays the same env."""

    NONE = 0
    """The user's code, whose copies may share state with each other or with the script."""
    UNLESS_WATCHED = 1
    """An installed package's env, which only a callback could change during a run."""
    FULL = 2


@dataclass(frozen=True)
class SingleEnvSource:
    """A Gymnasium env, and the way to build more."""

    spec: EnvSpec
    first: GymEnv
    make: EnvFactory | None
    """None for an instance that the user built, which is neither copied nor closed."""
    isolation: Isolation = Isolation.NONE
    before_reset: Callable[[], None] | None = None
    """Is called while a copy in this process is between two episodes."""

    @property
    def num_envs(self) -> int | None:
        """None if there can be any number."""
        return None if self.make else 1

    def alone(self, env: GymEnv) -> Self:
        """With this as its only copy, which stays in this process and is not closed."""
        return replace(self, first=env, make=None, isolation=Isolation.NONE)

    def close(self) -> None:
        if self.make is not None:
            self.first.close()


@dataclass(frozen=True)
class VectorEnvSource:
    spec: EnvSpec
    first: GymVectorEnv
    is_borrowed: bool
    """Whether the user built it, and so will close it."""
    remake: Callable[[int, int | list[int]], GymVectorEnv] | None = None
    """Builds one for a number of envs, and a seed for all or for each."""
    seeds_on_reset: bool = True

    @property
    def num_envs(self) -> int | None:
        return None if self.remake else self.first.num_envs

    def close(self) -> None:
        if not self.is_borrowed:
            self.first.close()


@dataclass(frozen=True, eq=False)
class JaxEnvSource:
    spec: EnvSpec
    env: JaxEnv

    num_envs = None

    def close(self) -> None:
        """Pure functions hold nothing open."""


type EnvSource = SingleEnvSource | VectorEnvSource | JaxEnvSource


def with_spec(source: EnvSource, spec: EnvSpec) -> EnvSource:
    """The source itself if nothing changes, since compiled rollouts are kept under it."""
    is_same = spec == source.spec and not spec.observations.sequences
    return source if is_same else replace(source, spec=spec)
