"""Measures the gradient's signal and noise, and the objective's smoothness."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.maths import trees
from surefoot.maths.noise import curvature, signal_and_noise
from surefoot.maths.statistics import ratio, t_statistic
from surefoot.parts.actor import Actor
from surefoot.parts.batch import Batch, Constants, Tick
from surefoot.parts.estimators import Estimate

_POOLED_SHARE = 4  # pooled values reach back about a quarter of the run so far
_FEWEST_GROUPS, _MOST_GROUPS = 4, 32


class Pooled(NamedTuple):
    """A moving average whose memory grows with the run."""

    samples: Any = 0.0
    mean: Any = 0.0

    def add(self, value: Any, weight: Any = 1) -> "Pooled":
        """A `weight` of zero leaves it as it is."""
        share = weight * _POOLED_SHARE / (self.samples + _POOLED_SHARE)
        return Pooled(self.samples + weight, self.mean + share * (value - self.mean))


class GaugeState(NamedTuple):
    signal: Pooled
    noise: Pooled
    noise_per_step: Pooled
    curvature: Pooled
    curvature_squared: Pooled
    first_objective: Array
    ceiling: Array
    last_gradient: Actor | None
    """Kept only where a batch is a single group."""

    def constants(self) -> Constants:
        """β errs on the high side by one standard error, as it will divide a step."""
        pooled = self.curvature
        spread = jnp.sqrt(self.curvature_squared.mean / (1 + pooled.samples / _POOLED_SHARE))
        gap = jnp.maximum(self.ceiling - self.first_objective, 0)
        return Constants(jnp.abs(pooled.mean) + spread, self.noise.mean, gap)


@dataclass(frozen=True)
class Gauge:
    whole_episodes: bool

    def init(self, actor: Actor, shape: tuple[int, int]) -> GaugeState:
        """`shape` is that of the batches to come."""
        empty, zero = Pooled(jnp.float32(0), jnp.float32(0)), jnp.float32(0)
        last = trees.scale(0, actor) if self._group_count(*shape) == 1 else None
        return GaugeState(empty, empty, empty, empty, empty, zero, zero - jnp.inf, last)

    def read(
        self, state: GaugeState, actor: Actor, estimate: Estimate, tick: Tick
    ) -> tuple[GaugeState, dict[str, Array]]:
        batch = estimate.batch
        gradients = self._group_gradients(actor, batch)
        groups, has_noise, last_gradient = (
            self._group_count(*batch.valid.shape),
            jnp.bool(True),
            None,
        )
        if groups == 1:
            last_gradient = trees.take(gradients, 0)
            # A lone episode has no neighbour but the one before it.
            gradients = jax.tree.map(
                lambda *two: jnp.stack(two), last_gradient, state.last_gradient
            )
            has_noise = tick.number > 0
        signal, variance = signal_and_noise(gradients)
        noise = variance / groups

        length = jnp.sqrt(trees.dot(tick.last_step, tick.last_step))
        slope, bend = self._derivatives(
            actor, estimate, trees.scale(ratio(1, length), tick.last_step)
        )
        state = GaugeState(
            state.signal.add(signal, has_noise),
            state.noise.add(noise, has_noise),
            state.noise_per_step.add(noise * batch.valid.sum(), has_noise),
            state.curvature.add(bend, length > 0),
            state.curvature_squared.add(bend**2, length > 0),
            jnp.where(tick.number == 0, estimate.objective, state.first_objective),
            jnp.maximum(state.ceiling, estimate.ceiling),
            last_gradient,
        )
        scale = state.noise_per_step.mean / state.signal.mean
        known_when = {
            "grad_norm_sq": (has_noise, signal),
            "grad_variance": (has_noise, noise),
            "noise_scale": (state.signal.mean > 0, scale),
            "slope": (length > 0, slope),
            "curvature": (length > 0, bend),
            "smoothness": (state.curvature.samples > 0, jnp.abs(state.curvature.mean)),
        }
        return state, {name: jnp.where(*pair, jnp.nan) for name, pair in known_when.items()}

    def _group_count(self, length: int, copies: int) -> int:
        if copies == 1 and not self.whole_episodes and length >= _FEWEST_GROUPS:
            return _FEWEST_GROUPS  # long segments of the one env stand in for copies
        even = [n for n in range(_FEWEST_GROUPS, _MOST_GROUPS + 1) if copies % n == 0]
        return max(even, default=copies)

    def _group_gradients(self, actor: Actor, batch: Batch) -> Actor:
        """Independent estimates of ∇J, whose mean is the batch's."""
        count = self._group_count(*batch.valid.shape)
        if count > batch.valid.shape[1]:
            batch = batch.in_pieces(count)
        length, each = len(batch.valid), batch.valid.shape[1] // count
        groups = jax.tree.map(
            lambda leaf: leaf.reshape(length, count, each, *leaf.shape[2:]).swapaxes(0, 1), batch
        )

        def gradient(group: Batch) -> Actor:
            return jax.grad(lambda at: count * (group.weight * group.log_probs(at)).sum())(actor)

        return jax.vmap(gradient)(groups)

    def _derivatives(
        self, actor: Actor, estimate: Estimate, direction: Actor
    ) -> tuple[Array, Array]:
        """The slope's t-statistic and the curvature, on data that did not produce the step.

        Differencing the step's own gradients would give 1/η.
        """
        batch = estimate.batch

        def slopes(at: Actor) -> Array:
            return jax.jvp(batch.log_probs, (at,), (direction,))[1]

        first, second = jax.jvp(slopes, (actor,), (direction,))
        bend = curvature(batch.weight, first, second, batch.ended, estimate.start_decay)
        return t_statistic(batch.unitless().weight * first), bend
