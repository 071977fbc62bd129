"""PPO's update: epochs of Adam on the clipped surrogate."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from surefoot.maths import trees
from surefoot.maths.sharding import spread
from surefoot.maths.shuffle import minibatch_rows
from surefoot.parts.actor import Actor
from surefoot.parts.batch import Batch, Tick
from surefoot.parts.updates.ray import Ray
from surefoot.parts.updates.step_rules import decayed

_ADAM = optax.chain(optax.clip_by_global_norm(0.5), optax.scale_by_adam(eps=1e-5))
_FIRST_RATE = 1e-3
_RATE_LIMITS = (1e-7, 3e-3)
_LARGEST_RATE_CHANGE = 1.5
_KL_BUDGET = 0.02
_OVERSHOOT = 2.0


class ClippedState(NamedTuple):
    optimiser: Any
    rate: Array


@dataclass(frozen=True)
class ClippedEpochs:
    """With no `learning_rate`, Adam's rate is steered to `target_kl` or a decaying budget."""

    epochs: int
    minibatches: int
    clip_range: float
    entropy_coef: float
    learning_rate: float | None
    target_kl: float | None

    reads_constants = False

    def init(self, actor: Actor) -> ClippedState:
        return ClippedState(_ADAM.init(actor), jnp.float32(self.learning_rate or _FIRST_RATE))

    def apply(
        self, state: ClippedState, actor: Actor, batch: Batch, tick: Tick
    ) -> tuple[Actor, ClippedState, dict[str, Array]]:
        batch = batch.unitless()
        if batch.features.memory is None:
            axis, data = 0, trees.merge_leading_axes((batch, batch.log_probs(actor)))
        else:
            # A recurrent policy needs whole stretches of time, at least one for each minibatch.
            pieces = batch.in_pieces(math.ceil(self.minibatches / batch.valid.shape[1]))
            axis, data = 1, (pieces, pieces.log_probs(actor))

        def ascend(carry: tuple[Actor, Any], rows: Array) -> tuple[tuple[Actor, Any], Array]:
            moved, optimiser = carry
            minibatch = spread(trees.take(data, (slice(None),) * axis + (rows,)), axis)
            gradient, clipped = jax.grad(self.objective, has_aux=True)(moved, *minibatch)
            direction, optimiser = _ADAM.update(gradient, optimiser)
            return (trees.add_scaled(moved, state.rate, direction), optimiser), clipped

        order = minibatch_rows(tick.key, data[1].shape[axis], self.epochs, self.minibatches)
        (moved, optimiser), clipped = jax.lax.scan(ascend, (actor, state.optimiser), order)

        rate, kl = state.rate, batch.kl(actor, moved)
        info = {"step_size": rate, "clip_fraction": clipped.mean(), "kl": kl}
        if self.learning_rate is None:
            budget = jnp.float32(self.target_kl) if self.target_kl else decayed(_KL_BUDGET, tick)
            rate, info["kl_budget"] = _steered(rate, kl, budget), budget
            # Clipping does not bound the KL, and the rate answers only an update later.
            ray, most = Ray(actor, trees.add_scaled(moved, -1, actor), batch), _OVERSHOOT * budget

            def shortened() -> tuple[Actor, Array]:
                nearer = ray.at(ray.size_for(most))
                return nearer, batch.kl(actor, nearer)

            moved, info["kl"] = jax.lax.cond(kl > most, shortened, lambda: (moved, kl))
        return moved, ClippedState(optimiser, rate), info

    def objective(self, actor: Actor, batch: Batch, old_log_probs: Array) -> tuple[Array, Array]:
        """E min(ρA, clip(ρ, 1−ε, 1+ε) A) with the entropy bonus, and the share that is clipped."""
        distribution = actor(batch.features)
        ratio = jnp.exp(distribution.log_prob(batch.action) - old_log_probs)
        bounded = ratio.clip(1 - self.clip_range, 1 + self.clip_range)
        gain = jnp.minimum(ratio * batch.weight, bounded * batch.weight)
        bonus = self.entropy_coef * distribution.entropy() if self.entropy_coef else 0
        return batch.mean(gain + bonus), batch.mean(ratio != bounded)


def _steered(rate: Array, kl: Array, budget: Array) -> Array:
    change = jnp.nan_to_num(jnp.sqrt(budget / jnp.maximum(kl, 0)))
    return (rate * change.clip(1 / _LARGEST_RATE_CHANGE, _LARGEST_RATE_CHANGE)).clip(*_RATE_LIMITS)
