"""A value function that works in the env's reward units, whatever their size."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from surefoot.maths import trees
from surefoot.maths.shuffle import minibatch_rows
from surefoot.maths.statistics import Moments, masked_mean, ratio
from surefoot.parts.batch import Batch, Tick
from surefoot.parts.networks import Dense, Network
from surefoot.parts.spaces import Space

_ADAM = optax.scale_by_adam(b2=0.99)
_RATE = 2e-3  # a constant serves because both inputs and targets are standardised
_LAST_RATE_SHARE = 0.1
_NEW_TARGETS_SHARE = 0.3


class Critic(eqx.Module):
    network: Network
    """Predicts a return's distance from the recent targets' mean, in their stds."""
    targets: Moments

    def __call__(self, features: Array) -> Array:
        return self.targets.mean + self.targets.std * self.network(features)[..., 0]

    def rescaled(self, targets: Moments, offset: Array) -> "Critic":
        """This function plus `offset` in new units, so that they are not mistaken for error."""
        *body, last = self.network.layers
        assert isinstance(last, Dense)
        stretch = ratio(self.targets.std, targets.std)
        shift = ratio(self.targets.mean + offset - targets.mean, targets.std)
        last = Dense(stretch * last.weight, stretch * last.bias + shift)
        return Critic(Network((*body, last)), targets)


class CriticState(NamedTuple):
    critic: Critic
    optimiser: Any


@dataclass(frozen=True)
class CriticFit:
    """Regression on value targets, by epochs of Adam."""

    hidden: tuple[int, ...]
    epochs: int
    minibatches: int

    def create(self, space: Space, rng: np.random.Generator) -> Critic:
        return Critic(Network.create(space, self.hidden, 1, rng), Moments.empty())

    @staticmethod
    def init(critic: Critic) -> CriticState:
        return CriticState(critic, _ADAM.init(critic.network))

    def fit(self, state: CriticState, batch: Batch, tick: Tick) -> CriticState:
        features, target, valid = batch.features, batch.value_target, batch.valid
        # The mean error is removed at once: gradient steps would lag behind a drifting level.
        offset = masked_mean(target - state.critic(features), valid)
        new = Moments.of(target, valid)
        old_count = new.count * (1 / _NEW_TARGETS_SHARE - 1) * (state.critic.targets.count > 0)
        old = Moments(old_count, state.critic.targets.mean, state.critic.targets.variance)
        critic = state.critic.rescaled(old.merge(new), offset)
        data = trees.merge_leading_axes((features, critic.targets.standardise(target), valid))
        rate = _RATE * jnp.maximum(tick.remaining, _LAST_RATE_SHARE)

        def descend(carry: tuple[Network, Any], rows: Array) -> tuple[tuple[Network, Any], None]:
            network, optimiser = carry
            gradient = jax.grad(_squared_error)(network, *trees.take(data, rows))
            direction, optimiser = _ADAM.update(gradient, optimiser)
            return (trees.add_scaled(network, -rate, direction), optimiser), None

        order = minibatch_rows(tick.key, valid.size, self.epochs, self.minibatches)
        (network, optimiser), _ = jax.lax.scan(descend, (critic.network, state.optimiser), order)
        return CriticState(Critic(network, critic.targets), optimiser)


def _squared_error(network: Network, features: Array, target: Array, valid: Array) -> Array:
    return masked_mean((network(features)[:, 0] - target) ** 2, valid)
