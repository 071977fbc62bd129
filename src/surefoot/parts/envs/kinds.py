"""The two kinds of env that collectors run. Neither ever resets itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

import gymnasium as gym
from jax import Array

from surefoot.parts.spaces import Space
from surefoot.tabular.mdp import MDP


@runtime_checkable
class JaxEnv(Protocol):
    """One instance of an env written as pure JAX functions. Surefoot batches and resets it.

    The spaces are Gymnasium's. An optional `max_episode_steps` attribute sets a time limit.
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

    observation_space: Space
    action_space: Space
    time_limit: int | None
    mdp: MDP | None = None
    """The exact model, where the env is a finite MDP."""


@dataclass(frozen=True)
class HostSource:
    """A Gymnasium env, and the way to more copies of it."""

    facts: EnvFacts
    first: gym.Env[Any, Any]
    make: Callable[[], gym.Env[Any, Any]] | None
    """None for an instance that the user lent: it is neither copied nor closed."""

    def close(self) -> None:
        if self.make is not None:
            self.first.close()


@dataclass(frozen=True)
class DeviceSource:
    facts: EnvFacts
    env: JaxEnv

    def close(self) -> None:
        """Pure functions hold nothing open."""


Source: TypeAlias = HostSource | DeviceSource
