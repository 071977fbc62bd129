"""Directions that need to know nothing of the actor's layers."""

from dataclasses import dataclass

import jax
from jax.scipy.sparse.linalg import cg

from surefoot.maths import trees
from surefoot.parts.actor import Actor
from surefoot.parts.batch import Batch, Tick


@dataclass(frozen=True)
class Plain:
    """The estimate of ∇J itself, in the env's units: the direction that the theory covers."""

    def init(self, actor: Actor) -> None:
        return None

    def propose(
        self, state: None, actor: Actor, gradient: Actor, batch: Batch, tick: Tick
    ) -> tuple[Actor, None]:
        return trees.scale(batch.valid.sum() * batch.unit, gradient), None


@dataclass(frozen=True)
class ConjugateGradient:
    """The natural gradient (F + damping)⁻¹g, from products with F and never F itself."""

    damping: float = 0.1
    iterations: int = 10

    def init(self, actor: Actor) -> None:
        return None

    def propose(
        self, state: None, actor: Actor, gradient: Actor, batch: Batch, tick: Tick
    ) -> tuple[Actor, None]:
        # F is the Hessian of the KL from the present policy.
        _, fisher_times = jax.linearize(jax.grad(lambda moved: batch.kl(actor, moved)), actor)

        def damped_times(vector: Actor) -> Actor:
            return trees.add_scaled(fisher_times(vector), self.damping, vector)

        return cg(damped_times, gradient, maxiter=self.iterations)[0], None
