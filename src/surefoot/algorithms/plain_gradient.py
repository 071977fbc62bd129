"""Steps along the gradient itself, from whole episodes (REINFORCE) or from GAE (A2C)."""

from dataclasses import dataclass, replace
from typing import Self, final

import jax.numpy as jnp
import optax
from jaxtyping import Scalar

from surefoot.algorithms.batch import Batch, Transitions
from surefoot.algorithms.critics import Critic, CriticRegression
from surefoot.algorithms.parts import Direction, Estimate, Estimator, StepContext, max_objective
from surefoot.algorithms.protocol import Task, Traits
from surefoot.algorithms.returns import PerStep, discounted_sum, leave_one_out_mean
from surefoot.algorithms.single_step import SingleStepAlgorithm
from surefoot.errors import SettingError
from surefoot.math.statistics import explained_variance
from surefoot.policies.actor import Actor
from surefoot.settings import Baseline, ExplorationName, Weighting


@dataclass(frozen=True)
class PlainGradient(Direction):
    """The estimate of ∇J itself, in the env's units: the direction that the theory covers."""

    def propose(
        self, state: None, actor: Actor, gradient: Actor, batch: Batch, context: StepContext
    ) -> tuple[Actor, None]:
        return optax.tree.scale(batch.valid.sum() * batch.weight_rms, gradient), None


@dataclass(frozen=True)
class MonteCarlo:
    """Weights each action by the return that followed it, less a baseline: γ^t (G_t − b).

    Neither baseline adds bias: one comes from the other episodes, and one from earlier batches.
    """

    gamma: float
    discounted: bool = True
    """Keep the factor γ^t. Without it the mean is not the gradient of J."""
    leave_one_out: bool = False
    """Without a critic, b is the mean return of the other episodes."""

    @property
    def is_unbiased(self) -> bool:
        return self.discounted

    def given(self, has_terminated: Scalar, is_immediate: Scalar) -> Self:
        return self

    def estimate(self, critic: Critic | None, steps: Transitions) -> Estimate:
        returns = discounted_sum(steps.reward, steps.ended, self.gamma)
        baseline = jnp.zeros_like(returns)
        if critic is not None:
            baseline = critic(steps.features)
        elif self.leave_one_out:
            baseline = leave_one_out_mean(returns, steps.valid)
        length, episodes = steps.valid.shape
        discounts = jnp.float32(self.gamma) ** jnp.arange(length, dtype=jnp.float32)[:, None]
        return Estimate(
            steps.weighted((returns - baseline) * (discounts if self.discounted else 1) / episodes),
            objective=returns[0].mean(),
            max_objective=max_objective(steps, discounts.sum()),
            explained_variance=explained_variance(baseline, returns, steps.valid),
            gamma=self.gamma,
            start_decay=1.0 if self.discounted else self.gamma,
        )

    def value_targets(self, critic: Critic, value: PerStep, steps: Transitions) -> PerStep:
        return discounted_sum(steps.reward, steps.ended, self.gamma)


@dataclass(frozen=True, kw_only=True)
class _PlainAlgorithm(SingleStepAlgorithm):
    exploration: ExplorationName = "free"

    _step_rules = ("measured", "kl", "fixed", "bound")

    @property
    def traits(self) -> Traits:
        return replace(super().traits, plain_gradient=True)

    def direction(self, task: Task) -> Direction:
        return PlainGradient()


@final
class A2C(_PlainAlgorithm):
    """GAE, then one gradient step."""


@final
@dataclass(frozen=True, kw_only=True)
class REINFORCE(_PlainAlgorithm):
    """One episode from each env, then one gradient step."""

    baseline: Baseline = "learned"
    weighting: Weighting | None = None

    @property
    def traits(self) -> Traits:
        is_exact = self.weighting == "discounted" and self.baseline != "leave-one-out"
        return replace(super().traits, whole_episodes=True, exact_variance=is_exact)

    def configure(self, task: Task) -> Self:
        # The true gradient all but ignores late steps, so it is the default only for theory.
        is_for_theory = task.env.mdp is not None or self.step_rule == "bound"
        weighting = self.weighting or ("discounted" if is_for_theory else "undiscounted")
        return SingleStepAlgorithm.configure(replace(self, weighting=weighting), task)

    def _estimator(self, task: Task) -> tuple[Estimator, CriticRegression | None]:
        if (leave_one_out := self.baseline == "leave-one-out") and task.num_envs < 2:
            raise SettingError("The leave-one-out baseline needs num_envs of 2 or more.")
        estimator = MonteCarlo(self._gamma(task), self.weighting == "discounted", leave_one_out)
        return estimator, self._regression(task, epochs=2) if self.baseline == "learned" else None
