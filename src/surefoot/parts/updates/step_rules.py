"""Step rules: how far to go along a direction. A size of zero skips the step."""

from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from surefoot.maths.bound import balanced
from surefoot.maths.statistics import t_statistic
from surefoot.parts.batch import Tick
from surefoot.parts.updates.ray import Ray

_LAST_BUDGET_SHARE = 0.02


class StepRule(Protocol):
    def init(self) -> Any: ...

    def length(self, state: Any, ray: Ray, tick: Tick) -> tuple[Array, Any, dict[str, Array]]:
        """The size, the next state and diagnostics."""
        ...


def decayed(budget: ArrayLike, tick: Tick) -> Array:
    """A budget that falls linearly over the run, so that the last iterates average out noise."""
    return jnp.maximum(tick.remaining, _LAST_BUDGET_SHARE) * tick.stakes * budget


@dataclass(frozen=True)
class FixedStep:
    size: float

    def init(self) -> None:
        return None

    def length(self, state: None, ray: Ray, tick: Tick) -> tuple[Array, None, dict[str, Array]]:
        return jnp.float32(self.size), None, {}


@dataclass(frozen=True)
class FixedKL:
    kl: float
    decays: bool = False

    def init(self) -> None:
        return None

    def length(self, state: None, ray: Ray, tick: Tick) -> tuple[Array, None, dict[str, Array]]:
        kl = decayed(self.kl, tick) if self.decays else jnp.float32(self.kl)
        return ray.size_for(kl), None, {"kl_budget": kl}


@dataclass(frozen=True)
class MeasuredKL:
    """A KL budget steered by the slope of J along the previous step.

    The slope comes from data that did not produce the step. If J still rises, the step was too
    short; the best step is the one after which the expected slope is zero.
    """

    first: float
    most: float = 0.2
    least: float = 0.001
    gain: float = 0.1

    def init(self) -> Array:
        return jnp.float32(self.first)

    def length(self, budget: Array, ray: Ray, tick: Tick) -> tuple[Array, Array, dict[str, Array]]:
        slope = t_statistic(ray.batch.unitless().slopes(ray.start, tick.last_step))
        # In an extended run, the slope may earn back what a run of that length would have left.
        most = self.most * jnp.maximum(
            tick.unspent / jnp.maximum(tick.remaining, _LAST_BUDGET_SHARE), 1
        )
        budget = (budget * jnp.exp(self.gain * slope.clip(-3, 3))).clip(self.least, most)
        kl = decayed(budget, tick)
        return ray.size_for(kl), budget, {"kl_budget": kl, "slope": slope}


@dataclass(frozen=True)
class LineSearch:
    """Shortens a KL rule's step until it is within the budget and the surrogate gains."""

    rule: StepRule
    shrink: float = 0.8
    tries: int = 10

    def init(self) -> Any:
        return self.rule.init()

    def length(self, state: Any, ray: Ray, tick: Tick) -> tuple[Array, Any, dict[str, Array]]:
        longest, state, info = self.rule.length(state, ray, tick)
        batch = ray.batch.unitless()

        def size_after(backtracks: Array) -> Array:
            # A hair short, so that the budget's own rounding does not cost a backtrack.
            return jnp.where(backtracks < self.tries, 0.99 * longest * self.shrink**backtracks, 0)

        def refused(backtracks: Array) -> Array:
            moved = ray.at(size_after(backtracks))
            within = batch.kl(ray.start, moved) <= info["kl_budget"]
            return (backtracks < self.tries) & ~(within & (batch.gain(ray.start, moved) > 0))

        backtracks = jax.lax.while_loop(refused, lambda count: count + 1, jnp.int32(0))
        return size_after(backtracks), state, info | {"backtracks": backtracks}


@dataclass(frozen=True)
class BoundStep:
    """The stationarity bound's balanced step. Each constant that is None is measured."""

    beta: float | None
    sigma2: float | None
    gap: float | None
    guard_kl: float = 0.02
    """A measured β holds only nearby, and at first there is none, so it earns no longer a step."""

    def init(self) -> None:
        return None

    def length(self, state: None, ray: Ray, tick: Tick) -> tuple[Array, None, dict[str, Array]]:
        assert tick.constants is not None
        beta, sigma2, gap = (
            measured if given is None else jnp.float32(given)
            for given, measured in zip(
                (self.beta, self.sigma2, self.gap), tick.constants, strict=True
            )
        )
        size = balanced(jnp, beta, sigma2, gap, tick.planned)
        if self.beta is None:
            size = jnp.fmin(size, ray.size_for(self.guard_kl))
        return size, None, {}
