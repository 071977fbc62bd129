"""The named algorithms, each a few lines over the shared parts."""

from collections.abc import Callable

import numpy as np

from surefoot.errors import SettingError
from surefoot.parts.critic import CriticFit
from surefoot.parts.estimators import GeneralisedAdvantage, MonteCarlo
from surefoot.parts.exploration import Exploration, can_roam
from surefoot.parts.updates.clipped import ClippedEpochs
from surefoot.parts.updates.directions import ConjugateGradient, Plain
from surefoot.parts.updates.kronecker import Kronecker
from surefoot.parts.updates.single_step import SingleStep
from surefoot.parts.updates.step_rules import (
    BoundStep,
    FixedKL,
    FixedStep,
    LineSearch,
    MeasuredKL,
    StepRule,
)
from surefoot.settings import Algorithm, ExplorationName, StepRuleName
from surefoot.training.choices import Choices
from surefoot.training.learner import Learner


def auto(choices: Choices) -> Learner:
    # Kronecker factors need layers that are known.
    direction = ConjugateGradient() if choices.is_given("actor") else Kronecker()
    update = SingleStep(direction, _step_rule(choices, "fixed"), _exploration(choices, "paced"))
    return Learner(_advantages(choices), update)


def ppo(choices: Choices) -> Learner:
    estimator = _advantages(choices, replayed=0, epochs=10, gae_lambda=0.95)
    learning_rate = choices.take("learning_rate")
    update = ClippedEpochs(
        estimator.critic_fit.epochs,
        estimator.critic_fit.minibatches,
        choices.take("clip_range", 0.2),
        choices.take("entropy_coef", 0.0),
        learning_rate,
        None if learning_rate else choices.take("target_kl"),
    )
    return Learner(estimator, update)


def trpo(choices: Choices) -> Learner:
    rule = LineSearch(_step_rule(choices))
    update = SingleStep(ConjugateGradient(), rule, _exploration(choices, "paced"))
    return Learner(_advantages(choices), update)


def npg(choices: Choices) -> Learner:
    rule = _step_rule(choices, "fixed")
    update = SingleStep(ConjugateGradient(), rule, _exploration(choices, "paced"))
    return Learner(_advantages(choices), update)


def a2c(choices: Choices) -> Learner:
    update = SingleStep(Plain(), _step_rule(choices, "fixed", "bound"), _exploration(choices))
    return Learner(_advantages(choices), update)


def reinforce(choices: Choices) -> Learner:
    update = SingleStep(Plain(), _step_rule(choices, "fixed", "bound"), _exploration(choices))
    return Learner(_returns(choices, update.rule), update)


RECIPES: dict[Algorithm, Callable[[Choices], Learner]] = {
    "auto": auto,
    "ppo": ppo,
    "trpo": trpo,
    "npg": npg,
    "a2c": a2c,
    "reinforce": reinforce,
}


def _advantages(
    choices: Choices, *, replayed: int = 3, epochs: int = 4, gae_lambda: float | None = None
) -> GeneralisedAdvantage:
    """Replay makes the critic good enough to be trusted with a lower λ."""
    # Correlated noise sets off slower changes, whose rewards come later.
    gae_lambda = gae_lambda or (0.85 if can_roam(choices.facts.actions) else 0.8)
    if choices.facts.observations.images:
        replayed, epochs = 0, min(epochs, 4)  # a pass over images costs a hundred times as much
    epochs = choices.take("epochs", epochs)
    minibatches = choices.minibatches(whole_episodes=False, batches=1 + replayed)
    critic_fit = CriticFit(choices.critic_hidden(), epochs, minibatches, replayed)
    (gamma, endless_gamma), gae_lambda = choices.gammas(), choices.take("gae_lambda", gae_lambda)
    return GeneralisedAdvantage(gamma, gae_lambda, critic_fit, endless_gamma)


def _returns(choices: Choices, rule: StepRule) -> MonteCarlo:
    # The true gradient all but ignores late steps, so it is the default only for theory.
    exact = choices.facts.mdp is not None or isinstance(rule, BoundStep)
    weighting = choices.take("weighting", "discounted" if exact else "undiscounted")
    baseline = choices.take("baseline", "learned")
    if baseline == "leave-one-out" and choices.num_envs() < 2:
        raise SettingError("The leave-one-out baseline needs num_envs of 2 or more.")
    critic_fit = None
    if baseline == "learned":
        epochs, minibatches = choices.take("epochs", 2), choices.minibatches(whole_episodes=True)
        critic_fit = CriticFit(choices.critic_hidden(), epochs, minibatches)
    return MonteCarlo(
        choices.gamma(), weighting == "discounted", baseline == "leave-one-out", critic_fit
    )


def _exploration(choices: Choices, default: ExplorationName = "free") -> Exploration:
    paced = choices.take("exploration", default) == "paced"
    return Exploration(choices.facts.actions, choices.take("entropy_coef", 0.0), paced)


def _step_rule(choices: Choices, *beyond_kl: StepRuleName) -> StepRule:
    """The rule that is named, or implied by another setting. KL rules suit every direction."""
    allowed = ("measured", "kl", *beyond_kl)
    implied = {"learning_rate": "fixed", "target_kl": "kl"}
    given = [rule for name, rule in implied.items() if choices.is_given(name) and rule in allowed]
    name = choices.take("step_rule", given[0] if given else "measured")
    if name not in allowed:
        raise SettingError(f"With this algorithm, step_rule must be one of {', '.join(allowed)}.")
    match name:
        case "fixed" if not choices.is_given("learning_rate"):
            raise SettingError("step_rule='fixed' needs a learning_rate.")
        case "fixed":
            return FixedStep(choices.take("learning_rate"))
        case "bound":
            return BoundStep(choices.take("beta"), choices.take("sigma2"), _gap(choices))
        case "kl" if choices.is_given("target_kl"):
            return FixedKL(choices.take("target_kl"))
    first = choices.take("initial_kl", 0.06)
    if name == "kl":
        return FixedKL(first, decays=True)
    return MeasuredKL(first, choices.most_kl())


def _gap(choices: Choices) -> float | None:
    mdp = choices.mdp()
    if mdp is None or choices.is_given("gap"):
        return choices.take("gap")
    return max(mdp.optimal_objective() - mdp.objective(np.zeros(mdp.logits_shape)), 0)
