"""A value function that works in the env's reward units, whatever their size."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from surefoot.maths import trees
from surefoot.maths.arrays import pytree
from surefoot.maths.sharding import spread
from surefoot.maths.shuffle import minibatch_rows
from surefoot.maths.statistics import Moments, masked_mean, ratio
from surefoot.parts.batch import Tick
from surefoot.parts.networks.custom import CustomNetwork
from surefoot.parts.networks.layers import Dense
from surefoot.parts.networks.network import Network
from surefoot.parts.policy import Policy, example_features
from surefoot.parts.spaces.observations import Features

_ADAM = optax.scale_by_adam(b2=0.99)
_RATE = 2e-3  # a constant serves because both inputs and targets are standardised
_LAST_RATE_SHARE = 0.1
_NEW_TARGETS_SHARE = 0.3


def _bounded_relu(inputs: Array) -> Array:
    """ReLU that levels off far from the data. Bootstrapping would feed on an extrapolation."""
    return jax.nn.relu(inputs * jax.lax.rsqrt((inputs**2).mean(-1, keepdims=True) + 0.01))


@pytree
class Critic:
    network: Network | CustomNetwork
    """Predicts a return's distance from the recent targets' mean, in their stds."""
    targets: Moments

    def __call__(self, features: Features) -> Array:
        return self.targets.mean + self.targets.std * self.network(features)[..., 0]

    def rescaled(self, targets: Moments, offset: Array) -> "Critic":
        """This function plus `offset` in new units, so that they are not mistaken for error."""
        *body, last = self.network.layers
        assert isinstance(last, Dense)
        stretch = ratio(self.targets.std, targets.std)
        shift = ratio(self.targets.mean + offset - targets.mean, targets.std)
        last = Dense(stretch * last.weight, stretch * last.bias + shift)
        return Critic(replace(self.network, layers=(*body, last)), targets)


class CriticState(NamedTuple):
    critic: Critic
    optimiser: Any


@dataclass(frozen=True)
class CriticFit:
    """Regression on value targets, by epochs of Adam."""

    hidden: tuple[int, ...]
    epochs: int
    minibatches: int
    replayed: int = 0
    """How many earlier batches are fitted beside the newest. A few env copies visit few states in
    one batch, and a critic that sees only those forgets the rest. Old targets are stale, so with
    replay every epoch computes its own, which also carries values further back in time."""

    def create(self, policy: Policy, rng: np.random.Generator, module: Any = None) -> Critic:
        """The critic reads the actor's memory, since the value depends on no other history."""
        seen, memory = policy.observations, policy.has_memory
        if module is not None:
            custom = CustomNetwork.create(module, "critic", seen, example_features(seen, memory), 1)
            return Critic(replace(custom, layers=(Dense.create(1, 1, 0, rng),)), Moments.empty())
        network = Network.create(
            seen, self.hidden, 1, rng, activation=_bounded_relu, reads_memory=memory
        )
        return Critic(network, Moments.empty())

    @staticmethod
    def init(critic: Critic) -> CriticState:
        return CriticState(critic, _ADAM.init(critic.network))

    def fit(
        self,
        state: CriticState,
        features: Features,
        valid: Array,
        targets_for: Callable[[Critic, Array], Array],
        tick: Tick,
    ) -> CriticState:
        """`targets_for` takes a critic and its values at `features`."""
        rate = _RATE * jnp.maximum(tick.remaining, _LAST_RATE_SHARE)

        def one_round(state: CriticState, order: Array) -> tuple[CriticState, None]:
            value = state.critic(features)
            target = targets_for(state.critic, value)
            critic = _in_units_of(target, state.critic, value, valid)
            data = trees.merge_leading_axes((features, critic.targets.standardise(target), valid))

            def descend(carry: tuple[Any, Any], rows: Array) -> tuple[Any, None]:
                network, optimiser = carry
                gradient = jax.grad(_squared_error)(network, *spread(trees.take(data, rows), 0))
                direction, optimiser = _ADAM.update(gradient, optimiser)
                return (trees.add_scaled(network, -rate, direction), optimiser), None

            network, optimiser = jax.lax.scan(descend, (critic.network, state.optimiser), order)[0]
            return CriticState(Critic(network, critic.targets), optimiser), None

        order = minibatch_rows(tick.key, valid.size, self.epochs, self.minibatches)
        rounds = self.epochs if self.replayed else 1
        return jax.lax.scan(one_round, state, order.reshape(rounds, -1, order.shape[-1]))[0]


def _in_units_of(target: Array, critic: Critic, value: Array, valid: Array) -> Critic:
    new, old = Moments.of(target, valid), critic.targets
    weight = new.count * (1 / _NEW_TARGETS_SHARE - 1) * (old.count > 0)
    # The mean error is removed at once: gradient steps would lag behind a drifting level.
    offset = masked_mean(target - value, valid)
    return critic.rescaled(Moments(weight, old.mean, old.variance).merge(new), offset)


def _squared_error(network: Network, features: Features, target: Array, valid: Array) -> Array:
    return masked_mean((network(features)[:, 0] - target) ** 2, valid)
