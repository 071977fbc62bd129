"""The named algorithms, each a few lines over the shared parts."""

from collections.abc import Callable

from surefoot.parts.critic import CriticFit
from surefoot.parts.estimators import GeneralisedAdvantage
from surefoot.parts.updates.clipped import ClippedEpochs
from surefoot.parts.updates.kronecker import Kronecker
from surefoot.parts.updates.single_step import SingleStep
from surefoot.parts.updates.step_rules import FixedKL, FixedStep, MeasuredKL, StepRule
from surefoot.settings import Algorithm
from surefoot.training.choices import Choices
from surefoot.training.learner import Learner


def auto(choices: Choices) -> Learner:
    direction = Kronecker(choices.facts.action_space, choices.take("entropy_coef", 0.0))
    return Learner(_advantages(choices), SingleStep(direction, _step_rule(choices)))


def ppo(choices: Choices) -> Learner:
    estimator = _advantages(choices)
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


RECIPES: dict[Algorithm, Callable[[Choices], Learner]] = {"auto": auto, "ppo": ppo}


def _advantages(choices: Choices) -> GeneralisedAdvantage:
    gamma, gae_lambda = choices.take("gamma", 0.99), choices.take("gae_lambda", 0.95)
    return GeneralisedAdvantage(gamma, gae_lambda, _critic_fit(choices))


def _critic_fit(choices: Choices) -> CriticFit:
    # A table or a linear actor still deserves a critic that can fit.
    hidden = choices.hidden() or (64, 64)
    return CriticFit(hidden, choices.take("epochs", 10), choices.minibatches())


def _step_rule(choices: Choices) -> StepRule:
    if learning_rate := choices.take("learning_rate"):
        return FixedStep(learning_rate)
    if target_kl := choices.take("target_kl"):
        return FixedKL(target_kl)
    return MeasuredKL()
