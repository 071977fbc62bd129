"""Holds the measurements and the bound's step to exact answers on finite MDPs."""

from functools import partial
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np
import tyro

import surefoot
from benchmarks.pool import on_every_core
from surefoot.tabular import MDP, random_mdp, short_corridor

MDPS = {
    "FrozenLake-v1": partial(MDP.from_gymnasium, "FrozenLake-v1", gamma=0.99),
    "random": partial(random_mdp, 10, 3, gamma=0.9),
    "corridor": short_corridor,
}
# The longest step of each sweep is about as long as the MDP can learn with.
LONGEST_STEPS = {"FrozenLake-v1": 10.0, "random": 1.0, "corridor": 0.01}
UPDATES = 1000
EPISODES = 64
PILOTS, MARGIN = 3, 1.25


def reinforce(name: str, **settings: Any) -> surefoot.Run:
    return surefoot.train(MDPS[name](), algo="reinforce", eval_episodes=0, **settings)


def mean_of(run: surefoot.Run, metric: str) -> float:
    return fmean(row[metric] for row in run.metrics if row[metric] is not None)


def measured_over_exact(job: tuple[str, float, int]) -> str:
    name, step, episodes = job
    train = partial(reinforce, name, updates=400, learning_rate=step, num_envs=episodes)
    if episodes > EPISODES:
        # Padding to the full limit would be slow, and almost every episode is shorter than this.
        train = partial(train, rollout_steps=250)
    last, plain = train(baseline="leave-one-out").metrics[-1], train(baseline="none")
    variance = mean_of(plain, "grad_variance") / mean_of(plain, "exact_grad_variance")
    smoothness = last["smoothness"] / last["exact_smoothness"]
    return f"| {name} | {step:g} | {variance:.2f} | {smoothness:.2f} |"


def measurements(names: tuple[str, ...], episodes: int) -> None:
    """Measured over exact σ² and smoothness, while the step is swept a hundredfold."""
    print("| MDP | Step | σ² | Smoothness |\n|---|--:|--:|--:|")
    jobs = [(name, LONGEST_STEPS[name] / by, episodes) for name, by in product(names, (100, 10, 1))]
    print(*sorted(on_every_core(measured_over_exact, jobs)), sep="\n", flush=True)


def along_the_iterates(name: str, constants: dict[str, float], seed: int) -> dict[str, float]:
    settings = {"step_rule": "bound", "baseline": "none", "num_envs": 1, **constants}
    run = reinforce(name, updates=UPDATES, seed=seed, **settings)
    return vars(run.stationarity) | {
        "beta": max(row["exact_beta"] for row in run.metrics),
        "sigma2": max(row["exact_grad_variance"] for row in run.metrics),
    }


def bound(name: str, seeds: int) -> None:
    """The step depends on the largest β and σ² along the iterates, and the iterates on the step.

    Short pilots move the constants halfway to that fixed point, and the full run adds a margin.
    """
    mdp = MDPS[name]()
    uniform = np.zeros(mdp.logits_shape)
    constants = {"beta": mdp.smoothness(uniform), "sigma2": mdp.gradient_variance(uniform)}

    def attempt(count: int) -> tuple[list[dict[str, float]], dict[str, float]]:
        found = list(on_every_core(partial(along_the_iterates, name, constants), range(count)))
        return found, {key: max(each[key] for each in found) for key in constants}

    for _ in range(PILOTS):
        largest = attempt(4)[1]
        constants = {key: (constants[key] * largest[key]) ** 0.5 for key in constants}
    constants = {key: MARGIN * value for key, value in constants.items()}
    found, largest = attempt(seeds)
    step, gap = found[0]["step"], found[0]["gap"]
    tightest = surefoot.theory.stationarity_bound(step=step, gap=gap, updates=UPDATES, **largest)
    print(
        f"{name}: given {constants}, largest {largest}, gap {gap:.4g}, step {step:.4g}; "
        f"mean squared gradient {fmean(each['reached'] for each in found):.4g} "
        f"(worst seed {max(each['reached'] for each in found):.4g}), bound {tightest:.4g}; "
        f"{sum(each['certificate'] for each in found)} certificates of {len(found)}",
        flush=True,
    )


def main(
    sweeps: tuple[str, ...] = tuple(MDPS),
    episodes: int = EPISODES,
    bounds: tuple[str, ...] = ("FrozenLake-v1", "random"),
    seeds: int = 100,
) -> None:
    if sweeps:
        measurements(sweeps, episodes)
    for name in bounds:
        bound(name, seeds)


if __name__ == "__main__":
    tyro.cli(main)
