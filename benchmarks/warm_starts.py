"""Runs that start from a rule or from its logs, beside runs that start from nothing."""

from functools import partial
from typing import Any

import numpy as np
import tyro

import surefoot
from benchmarks.pool import print_each
from surefoot.evaluation.baselines import random_policy
from surefoot.user_code import Code

_LOGGED_EPISODES = 50
_SCORING = {"episodes": 50, "seed": 1}
_LEAD = 0.001  # of the rule's return; a clone may be ahead by less through rounding alone
_GROWTH = 1.25  # of the steps between evaluations


def learning_curve(
    make: Code, rule: Code, start: str, seed: int, **settings: Any
) -> dict[str, Any]:
    """`start` is rule, logs or nothing. Every score is on the same episodes."""
    steps, scores = [], []

    def score(row: Any) -> bool:
        if not steps or row["step"] >= max(_GROWTH * steps[-1], steps[-1] + 2000):
            steps.append(row["step"])
            scores.append(surefoot.evaluate(row.policy, make, **_SCORING).mean)
        return start == "nothing" and scores[-1] > beaten

    target = surefoot.evaluate(rule, make, **_SCORING).mean
    beaten = target + _LEAD * abs(target)
    if start == "rule":
        settings["start_from"] = rule
    elif start == "logs":
        settings["demonstrations"] = surefoot.rollout(
            rule, make, episodes=_LOGGED_EPISODES, seed=2 + seed
        )
    run = surefoot.train(make, seed=seed, callback=score, **settings)
    steps.append(run.steps)
    scores.append(surefoot.evaluate(run.policy, make, **_SCORING).mean)
    random = surefoot.evaluate(random_policy(run.policy), make, **_SCORING).mean
    passed = next((step for step, each in zip(steps, scores, strict=True) if each > beaten), np.inf)
    return {
        "rule": target,
        "return": scores[-1],
        "worst": (target - min(scores)) / (target - random),
        "passed": passed,
        "scores": scores,
    }


def main(
    env: str = "benchmarks.envs:inventory",
    rule: str = "benchmarks.envs:base_stock",
    seeds: tuple[int, ...] = tuple(range(5000, 5005)),
) -> None:
    """Print a line for each run. `worst` is its lowest score, as a share of the way from the rule
    to random actions, and `passed` is the step at which it first beat the rule."""
    starts = "rule", "logs", "nothing"
    print_each(
        partial(learning_curve, env, rule, start, seed) for start in starts for seed in seeds
    )


if __name__ == "__main__":
    tyro.cli(main)
