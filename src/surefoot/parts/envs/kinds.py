"""The kinds of env that collectors run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

import gymnasium as gym
from jax import Array

from surefoot.parts.spaces.actions import Actions
from surefoot.parts.spaces.observations import Observations

if TYPE_CHECKING:
    from surefoot.tabular.mdp import MDP

Maker: TypeAlias = Callable[[], gym.Env[Any, Any]]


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
        ...

    def step(
        self, key: Array, state: Any, action: Array
    ) -> tuple[Any, Any, Any, Any, Any, Mapping[str, Any]]:
        """Return (obs, state, reward, terminated, truncated, info)."""
        ...


@dataclass(frozen=True)
class EnvFacts:
    """What defaults may depend on."""

    observations: Observations
    actions: Actions
    time_limit: int | None
    may_mask: bool
    """Whether trajectories carry masks. A host env with choices may give one at any step."""
    mdp: "MDP | None" = None
    """The exact model, where the env is a finite MDP."""


@dataclass(frozen=True)
class HostSource:
    """A Gymnasium env, and the way to more copies of it."""

    facts: EnvFacts
    first: gym.Env[Any, Any]
    make: Maker | None
    """None for an instance that the user lent: it is neither copied nor closed."""

    @property
    def copies(self) -> int | None:
        """None if there can be any number."""
        return None if self.make else 1

    def close(self) -> None:
        if self.make is not None:
            self.first.close()


@dataclass(frozen=True)
class VectorSource:
    facts: EnvFacts
    first: gym.vector.VectorEnv[Any, Any, Any]
    lent: bool
    remake: Callable[[int, int], gym.vector.VectorEnv[Any, Any, Any]] | None = None
    """Builds one for a number of copies and a seed."""
    seeds_on_reset: bool = True

    @property
    def copies(self) -> int | None:
        return None if self.remake else self.first.num_envs

    def close(self) -> None:
        if not self.lent:
            self.first.close()


@dataclass(frozen=True)
class DeviceSource:
    facts: EnvFacts
    env: JaxEnv
    programs: dict[Any, Any] = field(default_factory=dict, compare=False)
    """Compiled rollouts by their shape, so that several seeds compile each once."""

    copies = None

    def close(self) -> None:
        """Pure functions hold nothing open."""


Source: TypeAlias = HostSource | VectorSource | DeviceSource
