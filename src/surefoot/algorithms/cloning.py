"""Behaviour cloning: an actor that repeats logged actions, with noise to suit their spread."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, Scalar

from surefoot.envs.observations import StoredObs
from surefoot.math.trees import take
from surefoot.policies.actor import Actor, initial_log_std
from surefoot.policies.distributions import MASKED, parts_of
from surefoot.policies.layers import Dense
from surefoot.policies.networks import Network
from surefoot.policies.policy import Policy

_STEPS, _RATE = 3000, 5e-3
_MINIBATCH_SIZE, _IMAGES_MINIBATCH_SIZE, _SEGMENT_STEPS = 256, 32, 32
# As shares of the spread of the logged actions.
_NOISE, _BOUND_MARGIN, _HUBER = 0.6, 0.02, 0.1
_MIN_SPREAD = 0.02  # of half the range
_SMOOTHING = 0.1  # the chance of a random legal option


class LoggedActions(NamedTuple):
    """Steps in order, along the first axis."""

    obs: StoredObs
    mask: Bool[Array, "step options"] | None
    restart: Bool[Array, " step"]
    continuous: Float[Array, "step continuous"]
    """As `Actions.in_units` gives them."""
    chosen: Int[Array, "step choices"]


def cloned(policy: Policy, logged: LoggedActions, rng: np.random.Generator) -> Actor:
    """`policy` is new, but for its normalizer. `logged` is in NumPy's arrays."""
    actions = policy.actions
    values: Any = logged.continuous
    spread = np.maximum(values.std(0), _MIN_SPREAD)
    # At a bound tanh is flat, so neither noise nor a gradient would move the action.
    reach = np.where(actions.bounded, 1 - _BOUND_MARGIN * spread, np.inf)
    values = values.clip(-reach, reach)
    samples = np.where(actions.bounded, np.arctanh(values * actions.bounded), values)
    units = np.maximum(samples.std(0), _MIN_SPREAD), samples.mean(0), spread
    with jax.enable_x64(False):
        seed = rng.integers(2**31, dtype="int32")
        actor = _fitted(policy, logged._replace(continuous=values), units, seed)
    if actor.log_std is None:
        return actor
    slope = np.sqrt(np.mean((1 - (values * actions.bounded) ** 2) ** 2, axis=0))
    most = np.where(actions.bounded, initial_log_std(actions.continuous), np.inf)
    log_std: Any = np.minimum(np.log(_NOISE * spread / slope), most).astype(np.float32)
    return replace(actor, log_std=log_std)


@jax.jit
def _fitted(policy: Policy, logged: LoggedActions, units: tuple[Array, ...], seed: Scalar) -> Actor:
    *sample_units, spread = units
    size = _IMAGES_MINIBATCH_SIZE if policy.observations.images else _MINIBATCH_SIZE
    length = _SEGMENT_STEPS if policy.lstm_size else 1
    adam = optax.adam(
        optax.cosine_decay_schedule(_RATE * math.sqrt(size / _MINIBATCH_SIZE), _STEPS)
    )

    def loss(actor: Actor, rows: LoggedActions) -> Scalar:
        return _loss(replace(policy, actor=_in_units(actor, *sample_units)), rows, spread)

    def descend(carry: tuple[Actor, Any], key: Array) -> tuple[tuple[Actor, Any], None]:
        actor, state = carry
        starts = jax.random.randint(key, (1, size // length), 0, len(logged.restart))
        rows = take(logged, (starts + jnp.arange(length)[:, None]) % len(logged.restart))
        step, state = adam.update(jax.grad(loss)(actor, rows), state)
        return (optax.apply_updates(actor, step), state), None

    keys = jax.random.split(jax.random.key(seed), _STEPS)
    (actor, _), _ = jax.lax.scan(descend, (policy.actor, adam.init(policy.actor)), keys)
    return _in_units(actor, *sample_units)


def _loss(policy: Policy, rows: LoggedActions, spread: Array) -> Scalar:
    """Nearly the absolute error, since a rule's jumps would otherwise blur its flat stretches."""
    memory = jnp.zeros((*rows.restart.shape, policy.memory_size)) if policy.lstm_size else None
    features = policy.features(rows.obs, rows.mask, memory)._replace(restart=rows.restart)
    (gaussian, categorical), total = parts_of(policy.actor(features)), jnp.float32(0)
    if gaussian:
        bounded = policy.actions.bounded[None, None]
        miss = jnp.where(bounded, jnp.tanh(gaussian.mean), gaussian.mean) - rows.continuous
        total += optax.huber_loss(miss / spread[None, None], delta=_HUBER).mean() / _HUBER
    if categorical:
        legal = categorical.logits > MASKED
        anyone = jax.nn.log_softmax(categorical.logits).mean(-1, where=legal).sum(-1)
        total -= ((1 - _SMOOTHING) * categorical.log_prob(rows.chosen) + _SMOOTHING * anyone).mean()
    return total


def _in_units(actor: Actor, std: Array, mean: Array) -> Actor:
    """Scales its means, so that it can be fitted at one rate whatever the actions' size."""
    network = actor.network
    if not (isinstance(network, Network) and isinstance(last := network.layers[-1], Dense)):
        return actor
    pad = partial(jnp.pad, pad_width=(0, actor.actions.options))
    gain = pad(std, constant_values=1)
    last = Dense(last.weight * gain[None], last.bias * gain + pad(mean))
    return replace(actor, network=replace(network, layers=(*network.layers[:-1], last)))
