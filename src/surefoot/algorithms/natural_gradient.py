"""The natural policy gradient by conjugate gradient (NPG), and with a line search (TRPO)."""

from dataclasses import dataclass
from typing import final

import jax
import optax
from jax.scipy.sparse.linalg import cg

from surefoot import checks
from surefoot.algorithms.batch import Batch
from surefoot.algorithms.parts import Direction, StepContext
from surefoot.algorithms.protocol import Task
from surefoot.algorithms.single_step import SingleStepAlgorithm
from surefoot.policies.actor import Actor


@dataclass(frozen=True)
class ConjugateGradient(Direction):
    """The direction (F + damping)⁻¹g, from products with the Fisher matrix F and never F itself."""

    damping: float = 0.1
    iterations: int = 10

    def __post_init__(self) -> None:
        checks.POSITIVE("damping", self.damping)
        checks.whole(1, 10**4)("cg_iterations", self.iterations)

    def propose(
        self, state: None, actor: Actor, gradient: Actor, batch: Batch, context: StepContext
    ) -> tuple[Actor, None]:
        # F is the Hessian of the KL from the present policy.
        _, fisher_times = jax.linearize(jax.grad(lambda moved: batch.kl(actor, moved)), actor)

        def damped_times(vector: Actor) -> Actor:
            return optax.tree.add_scale(fisher_times(vector), self.damping, vector)

        return cg(damped_times, gradient, maxiter=self.iterations)[0], None


@final
@dataclass(frozen=True, kw_only=True)
class NPG(SingleStepAlgorithm):
    """GAE, then one natural-gradient step to a KL budget."""

    damping: float = 0.1
    """Added to the Fisher matrix's diagonal."""
    cg_iterations: int = 10
    """Steps of conjugate gradient."""

    def direction(self, task: Task) -> Direction:
        return ConjugateGradient(self.damping, self.cg_iterations)


@final
@dataclass(frozen=True, kw_only=True)
class TRPO(SingleStepAlgorithm):
    """As `NPG`, and with the same fields, but a line search checks every step."""

    damping: float = 0.1
    cg_iterations: int = 10

    _step_rules = ("measured", "kl")
    _searches_line = True

    def direction(self, task: Task) -> Direction:
        return ConjugateGradient(self.damping, self.cg_iterations)
