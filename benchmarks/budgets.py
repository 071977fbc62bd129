"""`steps="auto"` beside a ladder of fixed budgets, each twice the last."""

from pathlib import Path
from statistics import fmean

import tyro

from benchmarks.trials import Trial, completed

_FIRST_BUDGET = 6_250
_LAST_BUDGETS = {
    "CartPole-v1": 50_000,
    "Acrobot-v1": 50_000,
    "Pendulum-v1": 50_000,
    "MountainCar-v0": 100_000,
    "envpool/BallInCupCatch-v1": 100_000,
    "envpool/CartpoleSwingup-v1": 200_000,
    "LunarLander-v3": 400_000,
    "Hopper-v5": 400_000,
}
_FIXED = "auto,eval_episodes=20"  # as by default, so that the run chooses its policy
_AUTO = f"{_FIXED},steps=auto"
_NEAR = 0.95  # of the way from random to the best fixed budget


def main(
    seeds: tuple[int, ...] = (4002, 4003),
    ladder_seeds: tuple[int, ...] = (4000, 4001),
    results: Path = Path("runs/learning.jsonl"),
    stored_only: bool = False,
) -> None:
    """Print a row for each task.

    Args:
        seeds: Of `steps="auto"`. Returns and steps are their means.
        ladder_seeds: Of the fixed budgets and of random actions.
        results: Trials in this file are not run again.
        stored_only: Run nothing, and report the tasks whose trials the file has.
    """
    ladders = {
        task: [steps for n in range(8) if (steps := _FIRST_BUDGET * 2**n) <= last]
        for task, last in _LAST_BUDGETS.items()
    }
    seeds_of = {_AUTO: seeds, _FIXED: ladder_seeds, "random": ladder_seeds}
    trials = [
        Trial(method, task, steps, seed)
        for task, ladder in ladders.items()
        for method, budgets in ((_FIXED, ladder), (_AUTO, ladder[-1:]), ("random", ladder[-1:]))
        for steps in budgets
        for seed in seeds_of[method]
    ]
    rows = completed(trials, results, run=not stored_only)

    def mean(method: str, task: str, steps: int, column: str = "eval_return") -> float:
        return fmean(rows[Trial(method, task, steps, seed)][column] for seed in seeds_of[method])

    print("| Task | Return | Best fixed | Share of the way | Steps | Needed | Ratio |")
    for task, ladder in ladders.items():
        if any(each.task == task and each not in rows for each in trials):
            continue
        fixed = {steps: mean(_FIXED, task, steps) for steps in ladder}
        random, best = mean("random", task, ladder[-1]), max(fixed.values())
        reached, taken = (mean(_AUTO, task, ladder[-1], n) for n in ("eval_return", "steps_taken"))
        needed = min(steps for steps in ladder if fixed[steps] - random >= _NEAR * (best - random))
        print(
            f"| {task} | {reached:.0f} | {best:.0f} | {(reached - random) / (best - random):.0%} "
            f"| {taken / 1000:.0f}k | {needed / 1000:g}k | {taken / needed:.1f} |"
        )


if __name__ == "__main__":
    tyro.cli(main)
