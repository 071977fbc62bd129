"""An algorithm as a user might write it: a plain class, with a random key in its state."""

from dataclasses import replace
from typing import NamedTuple

import jax
import optax

from surefoot import Policy
from surefoot.algorithms import Actor, Transitions, discounted_sum


class State(NamedTuple):
    velocity: Actor
    policy: Policy
    key: jax.Array
    updates: int


class Momentum:
    rate = 0.05

    def init(self, policy, example, rng):
        key = jax.random.key(rng.integers(2**31))
        return State(optax.tree.zeros_like(policy.actor), policy, key, 0)

    def update(self, state, trajectory, progress):
        key, subset = jax.random.split(state.key)
        steps = Transitions.of(trajectory, state.policy)
        returns = discounted_sum(steps.reward, steps.ended, 0.5)
        kept = jax.random.bernoulli(subset, 0.9, returns.shape)
        batch = steps.weighted(kept * (returns - returns.mean())).normalized()
        gradient = jax.grad(lambda at: batch.mean(batch.weight * batch.log_probs(at)))
        velocity = optax.tree.add_scale(gradient(state.policy.actor), 0.5, state.velocity)
        actor = optax.tree.add_scale(state.policy.actor, self.rate, velocity)
        state = State(velocity, replace(state.policy, actor=actor), key, state.updates + 1)
        return state, {"own_updates": state.updates}
