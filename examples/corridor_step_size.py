"""Return and stationarity against step size on the short corridor.

Runs one-episode REINFORCE from the uniform policy at ten step sizes and at the bound's own.
Usage: python examples/corridor_step_size.py [--seeds N] [--updates T] [--out FILE.png]
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import tyro

import surefoot
from surefoot import theory

CORRIDOR = surefoot.tabular.short_corridor()
UNIFORM = np.zeros(CORRIDOR.logits_shape)


def outcome(step: float, updates: int, seeds: int) -> tuple[float, float]:
    """The exact final return and mean ‖∇J‖² over the iterates, as means over seeds."""
    settings = {"baseline": "none", "num_envs": 1, "rollout_steps": 500, "eval_episodes": 0}
    runs = [
        surefoot.train(
            CORRIDOR, algo="reinforce", learning_rate=step, updates=updates, seed=seed, **settings
        )
        for seed in range(seeds)
    ]
    final = np.mean([run.metrics[-1]["exact_objective"] for run in runs])
    return float(final), float(np.mean([run.stationarity.reached for run in runs]))


def main(
    seeds: int = 5, updates: int = 1000, points: int = 10, out: Path = Path("corridor.png")
) -> None:
    # The corridor has no global β. With these constants from the start, the bound is a diagnostic.
    constants = {
        "beta": CORRIDOR.smoothness(UNIFORM),
        "sigma2": CORRIDOR.gradient_variance(UNIFORM),
        "gap": CORRIDOR.optimal_objective() - CORRIDOR.objective(UNIFORM),
        "updates": updates,
    }
    chosen = theory.balanced_step(**constants)
    grid = 2.0 ** np.linspace(-18, -9, points)
    returns, norms = np.array([outcome(step, updates, seeds) for step in grid]).T
    chosen_return, chosen_norm = outcome(chosen, updates, seeds)
    bound = theory.stationarity_bound(step=chosen, **constants)
    print(f"The formula's step, {chosen:.3g}, ends at {chosen_return:.3f}.")
    print(f"Its mean squared gradient is {chosen_norm:.3g}, and its bound {bound:.3g}.")
    print(f"The grid's best, {grid[returns.argmax()]:.3g}, ends at {returns.max():.3f}.")

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    left.plot(grid, returns, "o-", label="REINFORCE")
    left.axhline(CORRIDOR.optimal_objective(), color="grey", ls=":", label="optimum")
    left.set(ylabel="final return")
    right.plot(grid, norms, "o-", label="REINFORCE")
    bounds = [theory.stationarity_bound(step=step, **constants) for step in grid]
    right.plot(grid, bounds, color="grey", label="bound")
    right.set(ylabel="mean squared gradient norm", yscale="log")
    for panel, value in ((left, chosen_return), (right, chosen_norm)):
        panel.plot(chosen, value, "*", markersize=14, label="the formula's step")
        panel.set(xlabel="step size", xscale="log")
        panel.legend(frameon=False)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    tyro.cli(main)
