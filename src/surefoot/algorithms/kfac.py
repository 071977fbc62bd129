"""K-FAC: the natural gradient, with the Fisher matrix as one Kronecker product a layer.

A layer's block is taken as E[a aᵀ] ⊗ E[g gᵀ], with a its input and g the score in its output.
Where a layer serves many tiles of an image, a is averaged over them and g gᵀ is summed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, final

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from surefoot import checks
from surefoot.algorithms.batch import Batch
from surefoot.algorithms.kronecker import (
    Factors,
    eigenbases,
    empty_factors,
    is_refresh_due,
    second_moment,
    solve,
)
from surefoot.algorithms.natural_gradient import ConjugateGradient
from surefoot.algorithms.parts import Direction, StepContext
from surefoot.algorithms.protocol import Task
from surefoot.algorithms.single_step import SingleStepAlgorithm
from surefoot.envs.observations import Features
from surefoot.math.trees import merge_leading_axes, pytree, take
from surefoot.policies.actor import Actor
from surefoot.policies.layers import Dense, Embedding

_NEW_FACTORS_SHARE = 0.3
_LOG_STD_FISHER = 2.0  # exact for a Gaussian


@final
@dataclass(frozen=True, kw_only=True)
class KFAC(SingleStepAlgorithm):
    """GAE, then one K-FAC step to a measured KL budget.

    The layers of your own actor are unknown, so there it takes the direction of `NPG`.
    """

    damping: float | None = None
    """Added to the Fisher matrix's diagonal. Left out, 0.03, or 0.1 with your own actor."""

    def direction(self, task: Task) -> Direction:
        kind = ConjugateGradient if task.has_custom_actor else KroneckerFactors
        return kind() if self.damping is None else kind(self.damping)


@dataclass(frozen=True)
class KroneckerFactors(Direction):
    """The direction (A ⊗ G + damping)⁻¹g in each layer, with moving averages as A and G."""

    damping: float = 0.03
    """Absolute. Scaled to each layer's own factors, it lets the hidden layers take huge steps."""

    def __post_init__(self) -> None:
        checks.POSITIVE("damping", self.damping)

    def init(self, actor: Actor) -> Any:
        return _empty_factors(actor)

    def propose(
        self,
        state: Any,
        actor: Actor,
        gradient: Actor,
        batch: Batch,
        context: StepContext,
    ) -> tuple[Actor, Any]:
        factors = self._averaged(state, actor, batch, context)
        return self._natural(gradient, factors, [None] * len(factors)), factors

    def _averaged(
        self, factors: list[Factors], actor: Actor, batch: Batch, context: StepContext
    ) -> list[Factors]:
        share = jnp.maximum(1 / (context.progress.update + 1), _NEW_FACTORS_SHARE)
        change = optax.tree.sub(self._factors(actor, batch, context.key), factors)
        return optax.tree.add_scale(factors, share, change)

    def _natural(self, gradient: Actor, factors: list[Factors], bases: list[Any]) -> Actor:
        network = _with_layers(self._precondition, gradient, factors, bases).network
        log_std = optax.tree.scale(1 / (_LOG_STD_FISHER + self.damping), gradient.log_std)
        return replace(gradient, network=network, log_std=log_std)

    def _factors(self, actor: Actor, batch: Batch, key: PRNGKeyArray) -> list[Factors]:
        # Fresh actions keep the factors independent of the gradient's noise.
        noise = actor.actions.draw_noise(key, batch.valid.shape)

        features = _without_padding(batch.features, batch.valid)

        def log_likelihood(sums: list[Factors]) -> Array:
            distribution = _with_layers(_TappedLayer, actor, sums)(features)
            drawn = jax.lax.stop_gradient(distribution.sample(noise))
            return distribution.log_prob(drawn).sum(where=batch.valid)

        layers = jax.tree.leaves(actor.network, is_leaf=_is_layer)
        sums = jax.grad(log_likelihood)(_empty_factors(actor))
        return [
            Factors(inputs / _rows_in(layer, inputs), scores / batch.valid.sum())
            for layer, (inputs, scores) in zip(layers, sums, strict=True)
        ]

    def _precondition(
        self, gradient: Dense | Embedding, factors: Factors, bases: Factors | None
    ) -> Dense | Embedding:
        if isinstance(gradient, Embedding):
            # Each row is in use for about 1/n of the steps, and its curvature is as much smaller.
            return Embedding(
                solve(factors, bases, gradient.weight, self.damping / len(gradient.weight))
            )
        solved = solve(factors, bases, jnp.vstack([gradient.weight, gradient.bias]), self.damping)
        return Dense(solved[:-1], solved[-1])


@dataclass(frozen=True)
class AmortizedKroneckerFactors(KroneckerFactors):
    """The same for frequent steps: the factors are decomposed only on every few updates."""

    interval: int = 8

    def init(self, actor: Actor) -> tuple[list[Factors], list[Factors]]:
        factors = _empty_factors(actor)
        return factors, optax.tree.zeros_like(jax.eval_shape(eigenbases, factors))

    def propose(
        self, state: Any, actor: Actor, gradient: Actor, batch: Batch, context: StepContext
    ) -> tuple[Actor, Any]:
        factors = self._averaged(state[0], actor, batch, context)
        is_due = is_refresh_due(context.progress.update, self.interval)
        bases = jax.lax.cond(is_due, lambda: eigenbases(factors), lambda: state[1])
        return self._natural(gradient, factors, bases), (factors, bases)


@pytree
class _TappedLayer:
    """A layer for which the gradient in `sums` is Σ a aᵀ and Σ g gᵀ, over all its uses."""

    layer: Dense | Embedding
    sums: Factors

    def __call__(self, inputs: Array) -> Array:
        return _tap(self.layer(inputs), inputs, self.sums)


@jax.custom_vjp
def _tap(outputs: Array, inputs: Array, sums: Factors) -> Array:
    return outputs


def _tap_backward(residuals: tuple[Array, Factors], scores: Array) -> tuple[Array, None, Factors]:
    inputs, empty = residuals
    if jnp.issubdtype(inputs.dtype, jnp.integer):
        moment = empty.inputs.at[inputs].add(1)
    else:
        moment = second_moment(jnp.concatenate([inputs, jnp.ones_like(inputs[..., :1])], axis=-1))
    return scores, None, Factors(moment, second_moment(scores))


_tap.defvjp(lambda outputs, inputs, sums: (outputs, (inputs, sums)), _tap_backward)


def _without_padding(features: Features, valid: Array) -> Features:
    """Layers cannot tell which rows count, so valid ones, evenly spread, stand in for the rest."""

    def filled() -> Features:
        flat, count = valid.ravel(), valid.sum()
        spread = (jnp.cumsum(~flat) - 0.5) * (count / jnp.maximum(valid.size - count, 1))
        stand_ins = jnp.flatnonzero(flat, size=valid.size)[spread.astype(int)]
        rows = jnp.where(flat, jnp.arange(valid.size), stand_ins).reshape(valid.shape)
        return take(merge_leading_axes(features), rows)._replace(restart=features.restart)

    return jax.lax.cond(valid.all(), lambda: features, filled)


def _is_layer(node: object) -> bool:
    return isinstance(node, Dense | Embedding)


def _with_layers(change: Callable[..., object], actor: Actor, *each: list[Any]) -> Actor:
    layers, structure = jax.tree.flatten(actor.network, is_leaf=_is_layer)
    return replace(
        actor, network=jax.tree.unflatten(structure, map(change, layers, *each, strict=True))
    )


def _empty_factors(actor: Actor) -> list[Factors]:
    def for_layer(layer: Dense | Embedding) -> Factors:
        inputs, outputs = layer.weight.shape
        empty = empty_factors(inputs + 1, outputs)
        return empty._replace(inputs=jnp.zeros(inputs)) if isinstance(layer, Embedding) else empty

    return list(map(for_layer, jax.tree.leaves(actor.network, is_leaf=_is_layer)))


def _rows_in(layer: Dense | Embedding, summed_inputs: Array) -> Array:
    """A dense layer's last input is the bias's constant 1."""
    return summed_inputs.sum() if isinstance(layer, Embedding) else summed_inputs.ravel()[-1]
