"""A run's end: choose its policy, evaluate that on other episodes, and compare it."""

from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from surefoot._runtime.runtime import Runtime
from surefoot.envs.sources import EnvSource
from surefoot.evaluation import baselines, selection
from surefoot.evaluation.behaviour import Behaviour
from surefoot.evaluation.constraints import Constraint, Limits, choose_feasible, constraints_of
from surefoot.evaluation.estimates import Comparison, Evaluation
from surefoot.evaluation.measuring import evaluate_on, evaluate_with, player_for
from surefoot.evaluation.player import Player
from surefoot.evaluation.selection import Choice, Contest
from surefoot.policies.function_policy import as_policy
from surefoot.settings import EvaluationSettings
from surefoot.user_code import Code

_MIN_BUDGET = 20_000  # steps for the baselines, in a run that is shorter
_USUAL_BASELINE_EPISODES = 14


class Assessment(NamedTuple):
    choice: Choice
    evaluation: Evaluation | None = None
    comparisons: dict[str, Comparison] = {}  # noqa: RUF012 (it is never changed)
    behaviour: dict[str, Any] | None = None
    constraints: dict[str, Constraint] = {}  # noqa: RUF012

    def to_json(self) -> dict[str, Any]:
        policy, step, lead = self.choice
        return {
            "policy": {
                "step": step,
                "stochastic": policy.stochastic,
                "lead": lead and asdict(lead),
            },
            "evaluation": self.evaluation and asdict(self.evaluation),
            "comparisons": {name: asdict(each) for name, each in self.comparisons.items()},
            "constraints": {key: asdict(each) for key, each in self.constraints.items()},
        }


@dataclass(frozen=True)
class Assessor:
    """One group of copies is open at a time, so an env that allows one instance is safe."""

    source: EnvSource
    settings: EvaluationSettings
    runtime: Runtime
    limits: Limits

    def evaluate_reference(self, reference: Code, planned_steps: int) -> Evaluation:
        rule = as_policy(reference, self.source.spec)
        return evaluate_on(rule, self.source, self.settings, self.runtime, planned_steps)

    def assess(
        self, contest: Contest, reference: Evaluation | None, with_baselines: bool
    ) -> Assessment:
        last, steps, _ = contest.last
        with closing(player_for(last, self.source, self.settings, self.runtime, steps)) as player:
            if self.limits:
                choice = choose_feasible(player, contest, self.limits)
            else:
                choice = selection.choose(player, contest)
            behaviour = Behaviour(choice.policy)
            evaluation = evaluate_with(player, choice.policy, behaviour.add)
        comparisons, cost = {}, _USUAL_BASELINE_EPISODES * evaluation.mean_length
        with_baselines &= not self.limits  # they would not keep to them
        if reference:
            comparisons = {"reference": Comparison.of(evaluation.returns, reference.returns)}
        elif with_baselines and cost <= max(steps, _MIN_BUDGET) and evaluation.episodes > 1:
            random = baselines.random_policy(last)
            episodes, cap = baselines.FIRST_EPISODES, evaluation.max_steps
            settings = replace(self.settings, log_info=(), episodes=episodes, max_steps=cap)
            with closing(Player(self.source, random, settings, self.runtime)) as player:
                known = evaluation, self.settings, behaviour.usual_sample
                comparisons = baselines.compare_with_baselines(player, random, *known)
        constraints = constraints_of(evaluation, self.limits)
        return Assessment(choice, evaluation, comparisons, behaviour.to_json(), constraints)
