"""Measures the gradient's signal and noise, and the objective's smoothness."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Scalar, ScalarLike

from surefoot.algorithms.batch import Batch
from surefoot.algorithms.parts import BoundConstants, Estimate, StepContext
from surefoot.algorithms.protocol import Diagnostics
from surefoot.algorithms.returns import Flags, PerStep, earlier_sum
from surefoot.math import trees
from surefoot.math.statistics import safe_divide
from surefoot.policies.actor import Actor

GROUP_AXIS = "group"

_WINDOWS_IN_RUN = 4
_MIN_GROUPS, _MAX_GROUPS = 4, 32


def signal_and_noise(gradients: object) -> tuple[Scalar, Scalar]:
    """Unbiased ‖∇J‖² and the variance of one gradient, from independent ones on the first axis.

    The squared norm of their mean is too large by that mean's variance, so the first result can
    be negative.
    """
    count = len(jax.tree.leaves(gradients)[0])
    mean = jax.tree.map(lambda leaf: leaf.mean(0, keepdims=True), gradients)
    variance = trees.squared_norm(optax.tree.sub(gradients, mean)) / (count - 1)
    return trees.squared_norm(mean) - variance / count, variance


def curvature(
    weight: PerStep, first: PerStep, second: PerStep, ended: Flags, decay: ScalarLike
) -> Scalar:
    """vᵀ∇²J v = E Σ_t w_t (s_t² + h_t + 2 s_t Σ_{k<t} s_k).

    s and h are the `first` and `second` derivatives of log π(a_t) along v, and w are the
    gradient's weights. The last term is the shift in the states visited, which a surrogate lacks.
    """
    return (weight * (first**2 + second + 2 * first * earlier_sum(first, ended, decay))).sum()


def _sampled(actor: Actor, batch: Batch) -> Scalar:
    return (batch.weight * batch.log_probs(actor)).sum()


class MovingAverage(NamedTuple):
    """Over about the last quarter of the samples so far. It holds floats or JAX scalars."""

    samples: Any = 0.0
    mean: Any = 0.0

    def add(self, value: ScalarLike, weight: ScalarLike = 1) -> MovingAverage:
        """A `weight` of zero leaves it as it is."""
        share = weight * _WINDOWS_IN_RUN / (self.samples + _WINDOWS_IN_RUN)
        return MovingAverage(self.samples + weight, self.mean + share * (value - self.mean))


class GradientStatsState(NamedTuple):
    signal: MovingAverage
    noise: MovingAverage
    noise_per_step: MovingAverage
    curvature: MovingAverage
    curvature_squared: MovingAverage
    first_objective: Scalar
    max_objective: Scalar
    last_gradient: Actor | None
    """Kept only where a batch is a single group."""


@dataclass(frozen=True)
class GradientStats:
    """The variance is taken across groups of envs, which are independent."""

    whole_episodes: bool

    def init(self, actor: Actor, shape: tuple[int, ...]) -> GradientStatsState:
        """`shape` is [time, env] of the batches to come."""
        zero = jnp.float32(0)
        empty = MovingAverage(zero, zero)
        last = optax.tree.zeros_like(actor) if self._group_count(*shape) == 1 else None
        return GradientStatsState(empty, empty, empty, empty, empty, zero, zero - jnp.inf, last)

    def measure(
        self,
        state: GradientStatsState,
        actor: Actor,
        estimate: Estimate,
        context: StepContext,
        surrogate: Callable[[Actor, Batch], Scalar] = _sampled,
    ) -> tuple[GradientStatsState, Diagnostics]:
        """The gradient is that of `surrogate`, which is a sum over a batch's steps."""
        batch, is_first = estimate.batch, context.progress.update == 0
        groups = self._group_count(*batch.valid.shape)
        gradients = self.group_gradients(actor, batch, surrogate)
        has_noise, last = jnp.bool(True), None
        if groups == 1:  # a lone episode is compared with the one before it
            has_noise, last = jnp.logical_not(is_first), trees.take(gradients, 0)
            gradients = jax.tree.map(lambda *two: jnp.stack(two), last, state.last_gradient)
        signal, variance = signal_and_noise(gradients)
        noise = variance / groups

        # This batch did not produce the last step. Differencing its own gradients would give 1/η.
        length = jnp.sqrt(trees.squared_norm(context.last_step))
        unit = optax.tree.scale(safe_divide(1, length), context.last_step)
        first, second = jax.jvp(lambda at: batch.derivative_along(at, unit), (actor,), (unit,))
        along_step = curvature(batch.weight, first, second, batch.ended, estimate.start_decay)

        state = GradientStatsState(
            state.signal.add(signal, has_noise),
            state.noise.add(noise, has_noise),
            state.noise_per_step.add(noise * batch.valid.sum(), has_noise),
            state.curvature.add(along_step, length > 0),
            state.curvature_squared.add(along_step**2, length > 0),
            jnp.where(is_first, estimate.objective, state.first_objective),
            jnp.maximum(state.max_objective, estimate.max_objective),
            last,
        )
        known_when = {
            "grad_norm_sq": (has_noise, signal),
            "grad_variance": (has_noise, noise),
            "noise_scale": (state.signal.mean > 0, state.noise_per_step.mean / state.signal.mean),
            "slope": (length > 0, batch.slope(first)),
            "curvature": (length > 0, along_step),
            "smoothness": (state.curvature.samples > 0, jnp.abs(state.curvature.mean)),
        }
        return state, {name: jnp.where(*pair, jnp.nan) for name, pair in known_when.items()}

    def constants(self, state: GradientStatsState) -> BoundConstants:
        """β errs on the high side by one standard error, as it will divide a step."""
        samples = 1 + state.curvature.samples / _WINDOWS_IN_RUN
        beta = jnp.abs(state.curvature.mean) + jnp.sqrt(state.curvature_squared.mean / samples)
        gap = jnp.maximum(state.max_objective - state.first_objective, 0)
        return BoundConstants(beta, state.noise.mean, gap)

    def _group_count(self, length: int, num_envs: int) -> int:
        if num_envs == 1 and not self.whole_episodes and length >= _MIN_GROUPS:
            return _MIN_GROUPS  # long segments of the one env stand in for several
        even = [n for n in range(_MIN_GROUPS, _MAX_GROUPS + 1) if num_envs % n == 0]
        return max(even, default=num_envs)

    def group_gradients(
        self, actor: Actor, batch: Batch, surrogate: Callable[[Actor, Batch], Scalar] = _sampled
    ) -> Actor:
        """Independent estimates of ∇J, whose mean is the batch's."""
        count = self._group_count(*batch.valid.shape)
        if count > batch.valid.shape[1]:
            batch = batch.split_time(count)
        length, each = len(batch.valid), batch.valid.shape[1] // count
        groups = jax.tree.map(
            lambda leaf: leaf.reshape(length, count, each, *leaf.shape[2:]).swapaxes(0, 1), batch
        )

        def gradient(group: Batch) -> Actor:
            return jax.grad(lambda at: count * surrogate(at, group))(actor)

        return jax.vmap(gradient, axis_name=GROUP_AXIS)(groups)
