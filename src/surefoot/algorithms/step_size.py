"""Step rules: how far to go along a direction. A size of zero skips the step."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Scalar, ScalarLike

from surefoot.algorithms.batch import Batch
from surefoot.algorithms.parts import StepContext
from surefoot.algorithms.protocol import Diagnostics
from surefoot.math import trees
from surefoot.math.statistics import safe_divide
from surefoot.policies.actor import Actor
from surefoot.theory import balanced_formula

_KL_TOLERANCE = 0.03
_KL_RESOLUTION = 1e-7  # of float32
_MAX_RESCALINGS = 10
_MAX_STEP = 30.0  # in weight space; it binds only where the policy has stopped responding
type Choice = tuple[Scalar, Any, Diagnostics]


class SearchLine(NamedTuple):
    """The actors `start + size × direction`, as one batch sees them."""

    start: Actor
    direction: Actor
    batch: Batch
    min_log_std: Scalar | None = None
    """A floor for the mean log std. An actor that starts below it only may not fall further."""

    def at(self, size: ScalarLike) -> Actor:
        """The actor at this step size."""
        moved = optax.tree.add_scale(self.start, size, self.direction)
        if self.min_log_std is None or self.start.log_std is None:
            return moved
        floor = jnp.minimum(self.min_log_std, self.start.log_std.mean())
        lift = jnp.maximum(floor - moved.log_std.mean(), 0)
        return replace(moved, log_std=moved.log_std + lift)

    def size_for(self, kl: ScalarLike) -> Scalar:
        """The size whose exact mean distance is `kl`, or zero if no step changes the policy."""
        before = self.start(self.batch.features)
        unit = safe_divide(1, jnp.sqrt(trees.squared_norm(self.direction)))

        def is_off_target(carry: tuple[Scalar, Scalar, Scalar]) -> Scalar:
            tries, _, reached = carry
            return (tries < _MAX_RESCALINGS) & ~(jnp.abs(reached / kl - 1) < _KL_TOLERANCE)

        def rescale(carry: tuple[Scalar, Scalar, Scalar]) -> tuple[Scalar, Scalar, Scalar]:
            tries, size, _ = carry
            reached = self.batch.mean(before.distance(self.at(size)(self.batch.features)))
            # KL is about quadratic in the size. Where it is steeper, corrections must shrink.
            power = 0.5 / jnp.maximum(1, tries - 2)
            factor = jnp.nan_to_num((kl / jnp.maximum(reached, 0)) ** power).clip(0.1, 10)
            return tries + 1, jnp.minimum(size * factor, _MAX_STEP * unit), reached

        start = (jnp.int32(0), unit, jnp.float32(0))
        _, size, reached = jax.lax.while_loop(is_off_target, rescale, start)
        return jnp.where(reached > jnp.minimum(_KL_RESOLUTION, kl / 2), size, 0)


class StepRule(Protocol):
    """Chooses the multiple of a direction to take."""

    def init(self) -> Any:
        return None

    def size(self, state: Any, line: SearchLine, context: StepContext) -> Choice:
        """The multiple, the next state and diagnostics."""


@dataclass(frozen=True)
class FixedStep(StepRule):
    """Always the same multiple of the direction."""

    learning_rate: float

    def size(self, state: None, line: SearchLine, context: StepContext) -> Choice:
        return jnp.float32(self.learning_rate), None, {}


@dataclass(frozen=True)
class FixedKL(StepRule):
    """The step whose KL is `kl`, or that budget annealed."""

    kl: float
    annealed: bool = False

    def size(self, state: None, line: SearchLine, context: StepContext) -> Choice:
        kl = context.anneal(self.kl) if self.annealed else jnp.float32(self.kl)
        return line.size_for(kl), None, {"kl_budget": kl}


@dataclass(frozen=True)
class MeasuredKL(StepRule):
    """An annealed KL budget, multiplied by exp(gain × z) on each update.

    z is the slope of J along the previous step, from data that did not produce that step. If J
    still rises, the step was too short; after the best step, the expected slope is zero.
    """

    initial_kl: float
    max_kl: float = 0.2
    min_kl: float = 0.001
    gain: float = 0.1
    max_lasting_kl: float = math.inf
    """A further limit, unless γ is 0. Only then does the slope show all that a step has done."""

    def init(self) -> Scalar:
        return jnp.float32(self.initial_kl)

    def size(self, state: Scalar, line: SearchLine, context: StepContext) -> Choice:
        batch = line.batch
        if (slope := context.slope) is None:
            slope = batch.slope(batch.derivative_along(line.start, context.last_step))
        # A first budget outside the limits is obeyed, and can move only towards them.
        least = jnp.maximum(jnp.minimum(self.min_kl, state), context.exploring_kl)
        limit = jnp.where(context.is_immediate, self.max_kl, min(self.max_kl, self.max_lasting_kl))
        most = jnp.maximum(limit, state.clip(max=self.initial_kl))
        budget = (state * jnp.exp(self.gain * slope.clip(-3, 3))).clip(least, most)
        kl = context.anneal(budget)
        return line.size_for(kl), budget, {"kl_budget": kl, "slope": slope}


@dataclass(frozen=True)
class LineSearch(StepRule):
    """Shortens a KL rule's step until it is within the budget and the surrogate has risen."""

    rule: StepRule
    shrink: float = 0.8
    tries: int = 10

    def init(self) -> Any:
        return self.rule.init()

    def size(self, state: Any, line: SearchLine, context: StepContext) -> Choice:
        longest, state, diagnostics = self.rule.size(state, line, context)
        batch = line.batch.normalized()

        def size_after(backtracks: Scalar) -> Scalar:
            # Slightly short, so that the budget's own rounding does not cost a backtrack.
            return jnp.where(backtracks < self.tries, 0.99 * longest * self.shrink**backtracks, 0)

        def is_refused(backtracks: Scalar) -> Scalar:
            moved = line.at(size_after(backtracks))
            within = batch.kl(line.start, moved) <= diagnostics["kl_budget"]
            log_ratio = batch.log_probs(moved) - batch.log_probs(line.start)
            gain = (batch.weight * jnp.expm1(log_ratio)).sum()
            return (backtracks < self.tries) & ~(within & (gain > 0))

        backtracks = jax.lax.while_loop(is_refused, lambda count: count + 1, jnp.int32(0))
        return size_after(backtracks), state, diagnostics | {"backtracks": backtracks}


@dataclass(frozen=True)
class BoundStep(StepRule):
    """The stationarity bound's balanced step. Each constant that is None is measured."""

    beta: float | None
    sigma2: float | None
    gap: float | None
    max_kl: float = 0.02
    """Applies with a measured β, which holds only nearby and is unknown at first."""

    def size(self, state: None, line: SearchLine, context: StepContext) -> Choice:
        assert context.constants is not None
        pairs = zip((self.beta, self.sigma2, self.gap), context.constants, strict=True)
        beta, sigma2, gap = (found if own is None else jnp.float32(own) for own, found in pairs)
        size = balanced_formula(jnp, beta, sigma2, gap, context.progress.planned_updates)
        if self.beta is None:
            size = jnp.fmin(size, line.size_for(self.max_kl))
        return size, None, {}
