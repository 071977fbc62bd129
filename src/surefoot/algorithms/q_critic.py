"""An action-value critic, Q(s, a), that works in the env's reward units, whatever their size.

Continuous actions are inputs. Each option of each choice has an output, and Q is a common value
plus the outputs of the options that were taken. A policy's choices are independent, so this sum is
all that its gradient needs, and the mean over any number of choices is exact.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Scalar, ScalarLike

from surefoot.envs.actions import Actions
from surefoot.envs.observations import Features
from surefoot.math.arrays import host_zeros
from surefoot.math.statistics import Moments, masked_mean, safe_divide
from surefoot.math.trees import pytree, static, take
from surefoot.policies.actor import Actor, initial_log_std
from surefoot.policies.distributions import Distribution, parts_of
from surefoot.policies.layers import Dense
from surefoot.policies.networks import Network
from surefoot.policies.normalizer import compressed
from surefoot.policies.policy import Policy

_MEMBERS = 2
_ACTION_GAIN = 2.0  # gives a bounded action about the spread of a standardized observation
_LEAST_SPREAD, _NARROW, _WIDE = 0.005, 0.4, 2.5  # of actions, in a new policy's stds
_MIN_ROWS = 32
_MAX_PREDICTED = 128
_NEW_TARGETS_SHARE, _NEW_GAINS_SHARE = 0.1, 0.02
# Of an output's weights. Larger ones magnify each step's noise, so that old errors never shrink.
_MAX_OUTPUT_NORM = 10.0
_USUAL_DEVIATION = 0.6  # mean over root mean square; a Gaussian's is 0.8


class ActionInput(NamedTuple):
    """An action as the critic reads it. A part that the space lacks is None."""

    continuous: Float[Array, "*batch continuous"] | None
    """From −1 to 1 where it has two bounds."""
    options: Float[Array, "*batch choices options"] | None
    """One-hot for an action that was taken, or probabilities for the mean over actions."""

    @classmethod
    def taken(cls, actions: Actions, sample: Array) -> Self:
        """From a `Trajectory`'s actions."""
        size = actions.continuous
        chosen = sample[..., size:].astype(jnp.int32)
        options = jax.nn.one_hot(chosen, max(actions.choices)) if actions.choices else None
        return cls(_squashed(actions, sample[..., :size]) if size else None, options)

    @classmethod
    def expected(
        cls, actions: Actions, distribution: Distribution, noise: Array, sharpness: ScalarLike = 1
    ) -> Self:
        """Every option, and one Gaussian sample. Both are differentiable in the distribution."""
        gaussian, categorical = parts_of(distribution)
        return cls(
            gaussian and _squashed(actions, gaussian.sample(noise)),
            categorical and jax.nn.softmax(sharpness * categorical.logits),
        )


def _squashed(actions: Actions, sample: Array) -> Array:
    if actions.bounded.all():
        return jnp.tanh(sample)
    return jnp.where(actions.bounded[(None,) * (sample.ndim - 1)], jnp.tanh(sample), sample)


@pytree
class QCritic:
    """Call it on `Features` and an `ActionInput` for each of its two members' Q."""

    members: tuple[Network, ...]
    """Each predicts a return's distance from the recent targets' mean, in their stds."""
    targets: Moments
    gains: Float[Array, " numbers"]
    """Below 1 for an observed number that seldom leaves its usual value. Standardizing makes its
    rare values large, and the critic would fit its targets' noise with them."""
    action_origin: Float[Array, " continuous"]
    action_gains: Float[Array, " continuous"]
    """A clone's actions may span a sliver of their range, in which Q could not tell them apart."""
    actions: Actions = static()
    predicted: int = static()
    """How many observed numbers have an output that predicts their change. That teaches the hidden
    layers what a continuous action does, long before the returns could."""

    @classmethod
    def create(cls, policy: Policy, hidden: Sequence[int], rng: np.random.Generator) -> Self:
        observations, actions = policy.observations, policy.actions
        predicted = min(observations.box_size, _MAX_PREDICTED) if actions.continuous else 0
        outputs, extra = 1 + actions.options + predicted, policy.memory_size + actions.continuous
        members = tuple(
            Network.create(policy.critic_observations, hidden, outputs, rng, 0, extra, "rms_relu")
            for _ in range(_MEMBERS)
        )
        gains = host_zeros(observations.box_size) + 1
        origin = host_zeros(actions.continuous)
        units = gains, origin, origin + _ACTION_GAIN
        return jax.device_put(cls(members, Moments.empty(), *units, actions, predicted))

    def __call__(self, features: Features, action: ActionInput) -> Float[Array, "member ..."]:
        return self.targets.mean + self.targets.std * self.standardized(features, action)

    def standardized(self, features: Features, action: ActionInput) -> Array:
        """Q in the targets' units."""
        return jnp.stack([each(action) for each in self.members_at(features)])

    def members_at(self, features: Features) -> list[Callable[[ActionInput], Array]]:
        """Each member's Q at these states, in the targets' units."""
        weighted = self.weighted(features)

        def q(member: Network, action: ActionInput) -> Array:
            *body, last = member.layers
            assert isinstance(last, Dense)
            unpredicting = replace(
                member, layers=(*body, take(last, np.s_[..., : self._q_outputs]))
            )
            return self.outputs(unpredicting, weighted, action)[0]

        return [partial(q, each) for each in self.members]

    def weighted(self, features: Features) -> Features:
        if not len(self.gains):
            return features
        vector = features.vector
        gains = jnp.pad(self.gains, (0, vector.shape[-1] - len(self.gains)), constant_values=1)
        return features._replace(vector=vector * gains[(None,) * (vector.ndim - 1)])

    def outputs(
        self, member: Network, weighted: Features, action: ActionInput
    ) -> tuple[Float[Array, "*batch"], Float[Array, "*batch predicted"]]:
        """One member's Q in the targets' units, and the changes that it predicts."""
        if (extra := action.continuous) is not None:
            rows = (None,) * (extra.ndim - 1)
            extra = (extra - self.action_origin[rows]) * self.action_gains[rows]
        if extra is not None and not self.actions.bounded.all():
            extra = compressed(extra, 5.0)
        outputs, end = member(weighted.joined(), extra), self._q_outputs
        value = outputs[..., 0]
        if action.options is not None:
            advantages = self.actions.by_choice(outputs[..., 1:end], 0)
            sizes = np.array(self.actions.choices, np.float32)[(None,) * value.ndim]
            value += ((advantages * action.options).sum(-1) - advantages.sum(-1) / sizes).sum(-1)
        return value, outputs[..., end:]

    def in_units_of(self, target: Array, least_std: Scalar, valid: Bool[Array, "*rows"]) -> Self:
        """With its units moved towards these targets'. The last layers keep Q as it was, unless
        the units have shrunk so far that its old detail would drown the new."""
        old, new = self.targets, Moments.of(target, valid)
        share = jnp.maximum(1 / (old.count + 1), _NEW_TARGETS_SHARE)
        mean = old.mean + share * (new.mean - old.mean)
        std = old.std + share * (jnp.maximum(new.std, least_std) - old.std)
        stretch = jnp.where(std > 0, safe_divide(old.std, std), 1)
        shift = jnp.where(old.count > 0, safe_divide(old.mean - mean, std), 0)
        stretch = jnp.pad(jnp.full(self._q_outputs, stretch), (0, self.predicted))
        stretch = stretch.at[self._q_outputs :].set(1)

        def rescaled(member: Network) -> Network:
            *body, last = member.layers
            assert isinstance(last, Dense)
            most = jnp.maximum(_MAX_OUTPUT_NORM / jnp.linalg.norm(last.weight, axis=0), 1)
            factor = jnp.minimum(stretch, most)
            last = Dense(last.weight * factor[None], (last.bias * factor).at[0].add(shift))
            return replace(member, layers=(*body, last))

        members = tuple(map(rescaled, self.members))
        return replace(self, members=members, targets=Moments(old.count + 1, mean, std))

    def raised_by(self, amount: Scalar) -> Self:
        """With this added to every Q. Gradient steps would take many updates to do as much."""
        return replace(self, targets=replace(self.targets, mean=self.targets.mean + amount))

    def with_first_actions(self, sample: Array, valid: Bool[Array, "*rows"]) -> Self:
        """A new critic scales those whose spread is far from that of a new policy's."""
        if (taken := ActionInput.taken(self.actions, sample).continuous) is None:
            return self
        mean = masked_mean(taken, valid)
        std = jnp.sqrt(masked_mean((taken - mean[(None,) * valid.ndim]) ** 2, valid))
        ratio = jnp.maximum(std / math.exp(initial_log_std(len(mean))), _LEAST_SPREAD)
        usual = ratio.clip(_NARROW, np.where(self.actions.bounded, np.inf, _WIDE))
        is_due = (self.targets.count == 0) & (valid.sum() >= _MIN_ROWS) & (usual != ratio)
        return replace(
            self,
            action_origin=jnp.where(is_due, mean, self.action_origin),
            action_gains=jnp.where(is_due, _ACTION_GAIN * usual / ratio, self.action_gains),
        )

    def with_gains_for(self, features: Features, valid: Bool[Array, "*rows"]) -> Self:
        if not len(self.gains):
            return self
        numbers = features.vector[..., : len(self.gains)]
        deviation = numbers - masked_mean(numbers, valid)[(None,) * valid.ndim]
        usual = _USUAL_DEVIATION * jnp.sqrt(masked_mean(deviation**2, valid))
        gains = jnp.where(usual > 0, safe_divide(masked_mean(jnp.abs(deviation), valid), usual), 1)
        share = jnp.maximum(1 / (self.targets.count + 1), _NEW_GAINS_SHARE)
        return replace(self, gains=self.gains + share * (gains.clip(max=1) - self.gains))

    @property
    def _q_outputs(self) -> int:
        """The common value and each option's. The predictions come after them."""
        return 1 + self.actions.options


@pytree
class PolicyValue:
    """Call it on `Features` for V(s): Q's mean over the actor's choices, at its Gaussian's mean."""

    q: QCritic
    actor: Actor

    def __call__(self, features: Features) -> Float[Array, "*batch"]:
        actions, distribution = self.actor.actions, self.actor.step(features)[0]
        noise = jnp.zeros((*distribution.entropy().shape, actions.continuous))
        return self.q(features, ActionInput.expected(actions, distribution, noise)).mean(0)
