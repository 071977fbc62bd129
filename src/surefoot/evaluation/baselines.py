"""What a policy earns beside actions that ignore the observation: random ones, and a constant."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import jax
import numpy as np

from surefoot.collectors.episodes import returns_of
from surefoot.envs.actions import Actions
from surefoot.evaluation.estimates import Comparison, Evaluation
from surefoot.evaluation.measuring import evaluation_seeds
from surefoot.evaluation.player import Player
from surefoot.policies.layers import Dense
from surefoot.policies.networks import Network
from surefoot.policies.policy import Policy
from surefoot.settings import EvaluationSettings

FIRST_EPISODES = 4

_SCREENING_EPISODES = 2
_UNIFORM_STD = 0.85  # the tanh of such a normal is within 1% of uniform, in probability
_AT_BOUND = 10.0  # before tanh
_LONGEST, _MIN_CAP = 10, 1000  # a baseline's episode, in the policy's; in steps


def random_policy(like: Policy) -> Policy:
    """Uniform over the legal options and between bounds."""
    blank = Policy.create(like.observations, like.actions, (1,), np.random.default_rng(0))
    log_std = jax.tree.map(
        lambda each: np.full_like(each, np.log(_UNIFORM_STD)), blank.actor.log_std
    )
    return replace(blank, actor=replace(blank.actor, log_std=log_std), stochastic=True)


def compare_with_baselines(
    player: Player,
    random: Policy,
    evaluation: Evaluation,
    settings: EvaluationSettings,
    usual_sample: np.ndarray,
) -> dict[str, Comparison]:
    """On the evaluation's episodes. Only a baseline that is not clearly behind plays them all."""
    seeds = evaluation_seeds(settings)[: evaluation.episodes]
    cap = max(round(_LONGEST * evaluation.mean_length), _MIN_CAP)

    def play(policy: Policy, start: int, stop: int) -> list[float]:
        return returns_of(player.play(policy, seeds[start:stop], cap))

    def compared(policy: Policy, returns: list[float]) -> Comparison:
        for stop in (max(FIRST_EPISODES, player.width), len(seeds)):
            returns = returns + play(policy, len(returns), stop)
            if (comparison := Comparison.of(evaluation.returns, returns)).is_above():
                break
        return comparison

    # A vector env's episodes are the same only in whole rounds.
    first = max(player.source.num_envs or 1, _SCREENING_EPISODES)
    constants = [
        _constant(random, each) for each in _constant_samples(random.actions, usual_sample)
    ]
    screened = [(each, play(each, 0, first)) for each in constants]
    best = max(screened, key=lambda pair: fmean(pair[1]))
    return {"random": compared(random, []), "constant": compared(*best)}


def _constant_samples(actions: Actions, usual: np.ndarray) -> np.ndarray:
    """The policy's usual action, and the lowest, the middle and the highest."""
    last, reach = np.array(actions.choices) - 1, np.where(actions.bounded, _AT_BOUND, 1)
    others = [np.r_[side * reach, last * (side + 1) // 2] for side in (-1, 0, 1)]
    return np.unique([usual, *others], axis=0)


def _constant(random: Policy, sample: np.ndarray) -> Policy:
    """Where a mask rules its option out, it takes the nearest legal one."""
    actions, network = random.actions, random.actor.network
    means, chosen = np.split(sample, [actions.continuous])
    logits = (-abs(np.arange(n) - at) for n, at in zip(actions.choices, chosen, strict=True))
    assert isinstance(network, Network)
    last = network.layers[-1]
    assert isinstance(last, Dense)
    bias: Any = np.concatenate([means, *logits], dtype=np.float32)
    network = replace(network, layers=(*network.layers[:-1], replace(last, bias=bias)))
    return replace(random, actor=replace(random.actor, network=network), stochastic=False)
