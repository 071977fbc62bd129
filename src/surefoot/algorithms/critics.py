"""A state-value critic that works in the env's reward units, whatever their size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, Scalar, ScalarLike
from numpy.random import Generator

from surefoot.algorithms.batch import minibatch_rows
from surefoot.algorithms.descent import descend
from surefoot.algorithms.returns import Flags, PerStep
from surefoot.envs.observations import Features
from surefoot.math import trees
from surefoot.math.statistics import Moments, masked_mean, safe_divide
from surefoot.policies.custom_network import CustomNetwork
from surefoot.policies.layers import Dense
from surefoot.policies.networks import Network
from surefoot.policies.policy import Policy
from surefoot.user_code import Code

type _Carry = tuple[Any, optax.OptState]

_ADAM = optax.scale_by_adam(b2=0.99)
_FINAL_RATE_SHARE = 0.1
_NEW_TARGETS_SHARE = 0.3
_MAX_LAST_LAYER = 10.0  # its weights' norm


@trees.pytree
class Critic:
    """Call it on `Features` for V(s)."""

    network: Network | CustomNetwork
    """Predicts a return's distance from the recent targets' mean, in their stds."""
    targets: Moments

    @classmethod
    def create(
        cls, policy: Policy, hidden: Sequence[int], rng: Generator, module: Code | None = None
    ) -> Self:
        """A critic of what `policy` observes and remembers. `module` replaces the hidden layers."""
        observations, memory = policy.critic_observations, policy.memory_size
        network: Network | CustomNetwork
        if module is None:
            network = Network.create(
                observations, hidden, 1, rng, 0, memory, "rms_relu", gain=2**0.5
            )
        else:
            network = CustomNetwork.create(module, "critic", observations, 1, memory)
            network = replace(network, layers=(Dense.create(1, 1, 0, rng),))
        return jax.device_put(cls(network, Moments.empty()))

    def __call__(self, features: Features) -> Float[Array, "*batch"]:
        return self.targets.mean + self.targets.scale * self.network(features.joined())[..., 0]

    def rescaled(self, targets: Moments, offset: Scalar, gain: ScalarLike = 1) -> Critic:
        # The last layer absorbs the new units, so the function becomes gain × V + offset.
        *body, last = self.network.layers
        assert isinstance(last, Dense)
        stretch = safe_divide(gain * self.targets.scale, targets.scale)
        shift = safe_divide(gain * self.targets.mean + offset - targets.mean, targets.scale)
        last = Dense(stretch * last.weight, stretch * last.bias + shift)
        return Critic(replace(self.network, layers=(*body, last)), targets)


@dataclass(frozen=True)
class CriticRegression:
    """Fits a `Critic` to value targets, by epochs of Adam."""

    epochs: int
    minibatches: int
    learning_rate: float = 2e-3
    """One value serves every task, because inputs and targets are both standardized."""
    replayed: int = 0
    """Earlier batches that are fitted beside the newest, whose few states would make the critic
    forget the rest. Their targets are stale, so with replay every epoch computes its own."""

    def init(self, critic: Critic) -> optax.OptState:
        """The optimizer's first state."""
        return _ADAM.init(critic.network)

    def fit(
        self,
        critic: Critic,
        adam: optax.OptState,
        features: Features,
        valid: Flags,
        targets_for: Callable[[Critic, PerStep], PerStep],
        remaining: ScalarLike,
        key: PRNGKeyArray,
    ) -> tuple[Critic, optax.OptState]:
        """`targets_for` takes a critic and its values. The rate is annealed by `remaining`."""
        rate = self.learning_rate * jnp.maximum(remaining, _FINAL_RATE_SHARE)

        def fit_targets(carry: _Carry, order: Array) -> tuple[_Carry, None]:
            critic, adam = carry
            value = critic(features)
            target = targets_for(critic, value)
            critic = _in_units_of(target, critic, value, valid)
            data = trees.merge_leading_axes((features, critic.targets.standardize(target), valid))
            network, adam = descend(_loss, critic.network, _ADAM, adam, rate, data, order)[0]
            return (Critic(network, critic.targets), adam), None

        order = minibatch_rows(key, valid.size, self.epochs, self.minibatches)
        order = order.reshape(self.epochs if self.replayed else 1, -1, order.shape[-1])
        return jax.lax.scan(fit_targets, (critic, adam), order)[0]


def _in_units_of(target: Array, critic: Critic, value: Array, valid: Array) -> Critic:
    new, old = Moments.of(target, valid), critic.targets
    weight = new.count * (1 / _NEW_TARGETS_SHARE - 1) * (old.count > 0)
    units = Moments(weight, old.mean, old.std).merge(new)
    # Adam could never undo the weights that far smaller units would need, so the values shrink.
    length = jnp.linalg.norm(critic.network.layers[-1].weight)
    room, needed = jnp.maximum(length, _MAX_LAST_LAYER) * units.scale, length * old.scale
    gain = jnp.where(needed > room, room / needed, 1)
    # The mean error is removed at once: gradient steps would lag behind a drifting level.
    return critic.rescaled(units, masked_mean(target - gain * value, valid), gain)


def _loss(network: Network, features: Features, target: Array, valid: Array) -> tuple[Scalar, None]:
    return masked_mean((network(features.joined())[:, 0] - target) ** 2, valid), None
