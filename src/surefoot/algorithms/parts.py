"""The interfaces of an update's parts: the estimator, the actor's optimizer, and its direction."""

from typing import Any, NamedTuple, Protocol, Self

import jax.numpy as jnp
import optax
from jaxtyping import PRNGKeyArray, Scalar, ScalarLike

from surefoot.algorithms.batch import Batch, Transitions
from surefoot.algorithms.critics import Critic
from surefoot.algorithms.protocol import Diagnostics, Progress
from surefoot.algorithms.returns import PerStep
from surefoot.math import trees
from surefoot.policies.actor import Actor

type Step = tuple[Actor, Any, Diagnostics]

FINAL_KL_SHARE = 0.02


class Estimate(NamedTuple):
    batch: Batch
    objective: Scalar
    """J, the expected discounted return."""
    max_objective: Scalar
    """A guess at the most that J could be."""
    explained_variance: Scalar
    gamma: ScalarLike
    start_decay: ScalarLike
    """The weight of an action one step back in the episode, relative to the present one's. It is 1
    where weights carry γ^t. Without γ^t every step counts as a start, and it is γ."""

    @property
    def diagnostics(self) -> Diagnostics:
        measured = {"objective": self.objective, "explained_variance": self.explained_variance}
        return {"gamma": jnp.asarray(self.gamma)} | measured


class Estimator(Protocol):
    """Gives each action a weight, such that Σ weight × ∇log π estimates ∇J."""

    @property
    def is_unbiased(self) -> bool:
        """Then the theory rests on it, and no reward is clipped."""

    def given(self, has_terminated: Scalar, is_immediate: Scalar) -> Self:
        """This estimator for an env of which the run has shown these. See `Influence`."""

    def estimate(self, critic: Critic | None, steps: Transitions) -> Estimate:
        """The weighted `batch`, and what was measured on the way."""

    def value_targets(self, critic: Critic, value: PerStep, steps: Transitions) -> PerStep:
        """What to fit the critic to, given its `value` at each step."""


def max_objective(steps: Transitions, max_length: ScalarLike) -> Scalar:
    """The J of always earning this batch's best reward, for a discounted length up to this."""
    best = jnp.max(steps.reward, where=steps.valid, initial=-jnp.inf)
    return jnp.maximum(best, best * max_length)


class BoundConstants(NamedTuple):
    """β, σ² and Δ of the stationarity bound, in the env's reward units."""

    beta: Scalar
    sigma2: Scalar
    gap: Scalar


class StepContext(NamedTuple):
    """What an optimizer may know beyond its batch."""

    progress: Progress
    key: PRNGKeyArray
    last_step: Actor
    """The change that the previous update made."""
    trust: ScalarLike = 1.0
    """One, or less where the gradient is mostly the critic's error. It scales `anneal`."""
    constants: BoundConstants | None = None
    """As measured so far. Only an algorithm that `always_measures` waits for them."""
    slope: Scalar | None = None
    """Along `last_step`, where the optimizer's own batch is replayed and so cannot show it."""
    exploring_kl: ScalarLike = 0.0
    """A floor for a measured budget, while steps serve a bonus that the slope cannot see."""
    is_immediate: ScalarLike = False
    """Whether γ is 0, so that a step changes no later state."""

    def anneal(self, kl: ScalarLike) -> Scalar:
        """A KL budget that falls linearly, so that the last iterates average out noise."""
        return jnp.maximum(self.progress.remaining, FINAL_KL_SHARE) * self.trust * kl


class ActorOptimizer(Protocol):
    """Which way the actor moves, and how far."""

    def init(self, actor: Actor) -> Any:
        """Its first state."""

    def step(self, state: Any, actor: Actor, batch: Batch, context: StepContext) -> Step:
        """The next actor, the next state, and diagnostics that include `step_size` and `kl`."""


def adopt_if_finite(
    actor: Actor, moved: Actor, state: Any, next_state: Any, batch: Batch, diagnostics: Diagnostics
) -> tuple[Actor, Any, Actor, Diagnostics]:
    """The next actor, its optimizer's state and the step. A step that is not finite is skipped."""
    step = optax.tree.sub(moved, actor)
    length = trees.squared_norm(step)
    finite = jnp.isfinite(length)
    unmoved = actor, state, optax.tree.zeros_like(actor)
    diagnostics |= {
        "kl": jnp.where(finite, diagnostics["kl"], 0),
        "entropy": batch.mean(actor(batch.features).entropy()),
        "skipped": ~finite | (length == 0),
    }
    moved, state, step = optax.tree.where(finite, (moved, next_state, step), unmoved)
    return moved, state, step, diagnostics


class Direction(Protocol):
    """Turns the gradient into the direction of a single step."""

    def init(self, actor: Actor) -> Any:
        return None

    def propose(
        self, state: Any, actor: Actor, gradient: Actor, batch: Batch, context: StepContext
    ) -> tuple[Actor, Any]:
        """The direction and the next state. `gradient` is a mean over the normalized batch."""
