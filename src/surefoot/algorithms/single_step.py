"""One step a batch: a direction says which way, and a step rule says how far."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
import optax
from jaxtyping import Scalar, ScalarLike

from surefoot.algorithms import defaults, step_size
from surefoot.algorithms.batch import Batch
from surefoot.algorithms.critics import CriticRegression
from surefoot.algorithms.exploration import Exploration, noise_at, suits_correlated_noise
from surefoot.algorithms.parts import Direction, Estimator, Step, StepContext
from surefoot.algorithms.policy_gradient import PolicyGradient
from surefoot.algorithms.protocol import Task, Traits
from surefoot.algorithms.step_size import SearchLine, StepRule
from surefoot.collectors.collector import Noise
from surefoot.envs.actions import Actions
from surefoot.errors import SettingError
from surefoot.policies.actor import Actor
from surefoot.settings import ExplorationName, StepRuleName

_INITIAL_KL = 0.06
_RULE_SETTINGS = ("learning_rate", "target_kl", "initial_kl", "beta", "sigma2", "gap")


class SingleStepState(NamedTuple):
    direction: Any
    rule: Any


@dataclass(frozen=True)
class SingleStep:
    """The `ActorOptimizer` that takes one step along a direction."""

    direction: Direction
    rule: StepRule
    exploration: Exploration

    def init(self, actor: Actor) -> SingleStepState:
        return SingleStepState(self.direction.init(actor), self.rule.init())

    def step(
        self, state: SingleStepState, actor: Actor, batch: Batch, context: StepContext
    ) -> Step:
        remaining = context.progress.remaining
        gradient = jax.grad(self._surrogate)(actor, batch.normalized(), remaining)
        direction, carry = self.direction.propose(state.direction, actor, gradient, batch, context)
        line = SearchLine(actor, direction, batch, self.exploration.min_log_std(remaining))
        size, rule_state, diagnostics = self.rule.size(state.rule, line, context)
        moved = optax.tree.where(size > 0, line.at(size), actor)
        diagnostics |= {"step_size": size, "kl": batch.kl(actor, moved)}
        return moved, SingleStepState(carry, rule_state), diagnostics

    def _surrogate(self, actor: Actor, batch: Batch, remaining: ScalarLike) -> Scalar:
        """A mean over steps whose gradient is the policy gradient, plus exploration's bonus."""
        bonus = self.exploration.bonus(actor(batch.features), remaining)
        return batch.mean(batch.weight * batch.log_probs(actor) + bonus)


@dataclass(frozen=True, kw_only=True)
class SingleStepAlgorithm(PolicyGradient):
    """The base of every built-in algorithm but PPO. A subclass gives its `direction`."""

    exploration: ExplorationName = "paced"
    step_rule: StepRuleName | None = None
    initial_kl: float | None = None
    beta: float | None = None
    sigma2: float | None = None
    gap: float | None = None

    _step_rules: ClassVar[tuple[StepRuleName, ...]] = ("measured", "kl", "fixed")
    _searches_line: ClassVar[bool] = False

    @abstractmethod
    def direction(self, task: Task) -> Direction: ...

    @property
    def traits(self) -> Traits:
        return replace(super().traits, always_measures=self.step_rule == "bound")

    def configure(self, task: Task) -> Self:
        name, rule, used = self._choose_rule(task)
        exploration = Exploration(task.env.actions, self.entropy_coef, self.exploration == "paced")
        rule = step_size.LineSearch(rule) if self._searches_line else rule
        step = SingleStep(self.direction(task), rule, exploration)
        changes: dict[str, Any] = dict.fromkeys(_RULE_SETTINGS) | used | {"step_rule": name}
        return self._with_parts(task, *self._estimator(task), step, **changes)

    def exploration_noise(self, actions: Actions, spent: float) -> Noise | None:
        is_used = self.exploration == "paced" and suits_correlated_noise(actions)
        return noise_at(spent, actions) if is_used else None

    def _estimator(self, task: Task) -> tuple[Estimator, CriticRegression | None]:
        """Replay makes the critic good enough to be trusted with a low λ. Correlated noise sets
        off slower changes, whose rewards come later."""
        gae_lambda = 0.85 if suits_correlated_noise(task.env.actions) else 0.8
        return self._gae(task, gae_lambda), self._regression(task, epochs=4, replayed=3)

    def _choose_rule(self, task: Task) -> tuple[str, StepRule, dict[str, float | None]]:
        """The rule that is named or implied, with its name and the settings that it uses."""
        is_fixed = self.learning_rate and "fixed" in self._step_rules
        name = self.step_rule or ("fixed" if is_fixed else "kl" if self.target_kl else "measured")
        kl = self.initial_kl or _INITIAL_KL
        match name:
            case _ if name not in self._step_rules:
                allowed = ", ".join(self._step_rules)
                raise SettingError(f"With this algorithm, step_rule must be one of {allowed}.")
            case "fixed":
                if not self.learning_rate:
                    raise SettingError("step_rule='fixed' needs a learning_rate.")
                return (
                    name,
                    step_size.FixedStep(self.learning_rate),
                    {"learning_rate": self.learning_rate},
                )
            case "bound":
                rule = step_size.BoundStep(
                    self.beta, self.sigma2, self.gap or self._exact_gap(task)
                )
                return name, rule, {"beta": self.beta, "sigma2": self.sigma2, "gap": self.gap}
            case "kl" if self.target_kl:
                return name, step_size.FixedKL(self.target_kl), {"target_kl": self.target_kl}
            case "kl":
                return name, step_size.FixedKL(kl, annealed=True), {"initial_kl": kl}
        limit = defaults.max_lasting_kl(task.steps, only_discrete=not task.env.actions.continuous)
        kl = self.initial_kl or min(kl, limit)
        return name, step_size.MeasuredKL(kl, max_lasting_kl=limit), {"initial_kl": kl}

    def _exact_gap(self, task: Task) -> float | None:
        if task.env.mdp is None:
            return None
        mdp = task.env.mdp.with_gamma(self._gamma(task))
        return max(mdp.optimal_objective() - mdp.objective(np.zeros(mdp.logits_shape)), 0)
