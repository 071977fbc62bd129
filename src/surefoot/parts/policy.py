"""From a raw observation to a distribution over actions, normaliser included."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from surefoot.errors import SpaceError
from surefoot.maths.distributions import Categorical, Distribution, Gaussian
from surefoot.maths.statistics import Moments
from surefoot.parts.networks import Network
from surefoot.parts.spaces import Box, Discrete, Space

_FEATURE_LIMIT = 5.0  # in stds


def first_log_std(size: int) -> float:
    """Noise spans a single action's range. With more, it shrinks, or it would drown them all."""
    return -2 / 3 * math.log(size)


class Actor(eqx.Module):
    """The weights that the policy gradient moves."""

    network: Network
    log_std: Array | None
    """None for discrete actions."""

    def __call__(self, features: Array) -> Distribution:
        return self.head(self.network(features))

    def head(self, outputs: Array) -> Distribution:
        if self.log_std is None:
            return Categorical(outputs)
        return Gaussian(outputs, jnp.broadcast_to(self.log_std, outputs.shape))


class Policy(eqx.Module):
    actor: Actor
    normaliser: Moments | None
    """None for discrete observations."""
    observation_space: Space = eqx.field(static=True)
    action_space: Space = eqx.field(static=True)

    @classmethod
    def create(
        cls,
        observation_space: Space,
        action_space: Space,
        hidden: Sequence[int],
        rng: np.random.Generator,
    ) -> Self:
        """A policy that ignores its observation, as it must before the normaliser has data."""
        network = Network.create(observation_space, hidden, action_space.size, rng)
        log_std = normaliser = None
        if isinstance(action_space, Box):
            log_std = jax.device_put(
                np.full(action_space.size, first_log_std(action_space.size), np.float32)
            )
        if isinstance(observation_space, Box):
            normaliser = Moments.empty((observation_space.size,))
        return cls(Actor(network, log_std), normaliser, observation_space, action_space)

    def features(self, obs: Array) -> Array:
        """What the actor and the critic read."""
        encoded = self.observation_space.encode(obs)
        if self.normaliser is None:
            return encoded
        return jnp.clip(self.normaliser.standardise(encoded), -_FEATURE_LIMIT, _FEATURE_LIMIT)

    def observe(self, obs: Array, valid: Array) -> Self:
        """This policy with the observations added to its normaliser."""
        if self.normaliser is None:
            return self
        seen = Moments.of(self.observation_space.encode(obs), valid)
        return eqx.tree_at(lambda policy: policy.normaliser, self, self.normaliser.merge(seen))

    def decide(self, obs: Array, noise: Array, push: Array | None = None) -> tuple[Array, Array]:
        """The sample that learning needs, and the action that the env gets.

        A `push`, in stds, moves the action but not the sample. To the learner it is part of the
        env, so likelihoods stay right however pushes are correlated in time.
        """
        distribution = self.actor(self.features(obs))
        sample = distribution.sample(noise)
        sent = sample if push is None else distribution.sample(noise + push)
        return sample, self.action_space.decode(sent)

    def decider(self) -> Callable[..., tuple[Array, Array]]:
        """`decide`, compiled. It takes the policy apart once, where `jit` would on every call."""
        leaves, structure = jax.tree.flatten(self)
        return partial(_decide, structure, leaves)

    def act(self, obs: ArrayLike, *, deterministic: bool = True, seed: int | None = None) -> Any:
        """A member of the action space for one raw observation, or an array of them for a batch.

        `deterministic=False` samples the action, repeatably if a `seed` is given.
        """
        if not deterministic:
            seed = np.random.default_rng(seed).integers(2**31, dtype=np.int32).item()
        action = _act(self, self.checked(obs), None if deterministic else seed)
        action = self.action_space.to_host(action)
        return action[()] if isinstance(self.action_space, Discrete) else action

    def checked(self, obs: ArrayLike) -> NDArray[Any]:
        """A user's observation, or batch of them, as an array that `features` can read."""
        space = self.observation_space
        try:
            values = np.asarray(obs, np.float32 if isinstance(space, Box) else np.float64)
        except (TypeError, ValueError) as error:
            raise SpaceError(
                f"Expected an observation in {space}, but got a {type(obs).__name__}."
            ) from error
        if space.shape not in (values.shape, values.shape[1:]):
            raise SpaceError(
                f"Expected an observation of shape {space.shape} or a batch of them, "
                f"but got shape {values.shape}."
            )
        if not space.admits(values).all():
            raise SpaceError(f"The observation {values} is not a finite member of {space}.")
        return values.astype(space.stored_dtype, copy=False)


@partial(jax.jit, static_argnums=0)
def _decide(structure: Any, leaves: list[Array], *arguments: Array) -> tuple[Array, Array]:
    return jax.tree.unflatten(structure, leaves).decide(*arguments)


@jax.jit
def _act(policy: Policy, obs: Array, seed: Array | None) -> Array:
    if seed is None:
        return policy.decide(obs, jnp.float32(0))[1]
    batch = obs.shape[: obs.ndim - len(policy.observation_space.shape)]
    return policy.decide(obs, policy.action_space.draw_noise(jax.random.key(seed), batch))[1]
