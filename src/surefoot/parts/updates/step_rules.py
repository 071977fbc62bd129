"""Step rules: how far to go along a direction. A size of zero skips the step."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from surefoot.maths import trees
from surefoot.maths.statistics import ratio, t_statistic
from surefoot.parts.batch import Batch, Tick
from surefoot.parts.policy import Actor

_LAST_BUDGET_SHARE = 0.02
_KL_TOLERANCE = 0.03
_KL_RESOLUTION = 1e-7  # of float32
_MOST_RESCALINGS = 10
_LONGEST_STEP = 30.0  # in weight space; it binds only where the policy has stopped responding


class Ray(NamedTuple):
    """The actors `start + size × direction`, as one batch sees them."""

    start: Actor
    direction: Actor
    batch: Batch

    def at(self, size: ArrayLike) -> Actor:
        return trees.add_scaled(self.start, size, self.direction)

    def size_for(self, kl: ArrayLike) -> Array:
        """The size whose exact KL is `kl`, or zero if no step changes the policy."""
        before = self.start(self.batch.features)
        unit = ratio(1, jnp.sqrt(trees.dot(self.direction, self.direction)))

        def unsettled(carry: tuple[Array, Array, Array]) -> Array:
            tries, _, reached = carry
            return (tries < _MOST_RESCALINGS) & ~(jnp.abs(reached / kl - 1) < _KL_TOLERANCE)

        def rescale(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            tries, size, _ = carry
            reached = self.batch.mean(before.kl(self.at(size)(self.batch.features)))
            # KL is about quadratic in the size. Where it is steeper, corrections must shrink.
            power = 0.5 / jnp.maximum(1, tries - 2)
            factor = jnp.nan_to_num((kl / jnp.maximum(reached, 0)) ** power).clip(0.1, 10)
            return tries + 1, jnp.minimum(size * factor, _LONGEST_STEP * unit), reached

        start = (jnp.int32(0), unit, jnp.float32(0))
        _, size, reached = jax.lax.while_loop(unsettled, rescale, start)
        return jnp.where(reached > jnp.minimum(_KL_RESOLUTION, kl / 2), size, 0)


class StepRule(Protocol):
    def init(self, actor: Actor) -> Any: ...

    def length(self, state: Any, ray: Ray, tick: Tick) -> tuple[Array, Any, dict[str, Array]]:
        """The size, the next state and diagnostics."""
        ...


def decayed(budget: ArrayLike, tick: Tick) -> Array:
    """A budget that falls linearly over the run, so that the last iterates average out noise."""
    return jnp.maximum(tick.remaining, _LAST_BUDGET_SHARE) * budget


@dataclass(frozen=True)
class FixedStep:
    size: float

    def init(self, actor: Actor) -> None:
        return None

    def length(self, state: None, ray: Ray, tick: Tick) -> tuple[Array, None, dict[str, Array]]:
        return jnp.float32(self.size), None, {}


@dataclass(frozen=True)
class FixedKL:
    kl: float

    def init(self, actor: Actor) -> None:
        return None

    def length(self, state: None, ray: Ray, tick: Tick) -> tuple[Array, None, dict[str, Array]]:
        return ray.size_for(self.kl), None, {"kl_budget": jnp.float32(self.kl)}


class MeasuredKLState(NamedTuple):
    budget: Array
    last_step: Actor


@dataclass(frozen=True)
class MeasuredKL:
    """A KL budget steered by the slope of J along the previous step.

    The slope comes from data that did not produce the step. If J still rises, the step was too
    short; the best step is the one after which the expected slope is zero.
    """

    first: float = 0.06
    least: float = 0.001
    most: float = 0.2
    gain: float = 0.1

    def init(self, actor: Actor) -> MeasuredKLState:
        return MeasuredKLState(jnp.float32(self.first), trees.scale(0, actor))

    def length(
        self, state: MeasuredKLState, ray: Ray, tick: Tick
    ) -> tuple[Array, MeasuredKLState, dict[str, Array]]:
        slope = t_statistic(ray.batch.standardised().slopes(ray.start, state.last_step))
        budget = (state.budget * jnp.exp(self.gain * slope.clip(-3, 3))).clip(self.least, self.most)
        kl = decayed(budget, tick)
        size = ray.size_for(kl)
        step = jax.tree.map(jnp.nan_to_num, trees.scale(size, ray.direction))
        return size, MeasuredKLState(budget, step), {"kl_budget": kl, "slope": slope}
