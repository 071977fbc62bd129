"""Runs methods × tasks × seeds on every core. Stop it at any time; the same command continues."""

from itertools import product
from pathlib import Path

import tyro

from benchmarks import summary
from benchmarks.tasks import SUITES, Task
from benchmarks.trials import PEERS, Trial, completed

_MOST_PEER_STEPS = 200_000


def main(
    methods: tuple[str, ...] = ("auto",),
    tasks: tuple[str, ...] = ("classic",),
    seeds: tuple[int, ...] = (100, 101, 102, 103, 104),
    steps: int | None = None,
    results: Path = Path("runs/learning.jsonl"),
    plot: Path | None = None,
    stored_only: bool = False,
) -> None:
    """Print interquartile means with bootstrap intervals.

    Args:
        methods: Algorithms with any settings or fields, as in nac,gamma=0.99; the disguises
            reward_scale, obs_scale, reward_outlier and obs_outlier; an earlier version, as in
            auto@75700a6; random; or the peers zoo-ppo, sb3-ppo and sb3-trpo.
        tasks: Env ids, or the suites classic, control, mujoco, mixed, large, memory and held-out.
        seeds: Keep these apart from the seeds that you develop on.
        steps: Left out, a suite's own budgets or else 200k, and at most 200k for a peer.
        results: Trials in this file are not run again. Use a new file after a change to the code.
        plot: Where to draw the learning curves.
        stored_only: Run nothing, and report the trials that the file has.
    """

    def budget(method: str, task: Task) -> int:
        own = steps or task.steps
        return min(own, _MOST_PEER_STEPS) if method in PEERS and not steps else own

    trials = [
        Trial(method, task.env, budget(method, task), seed)
        for name in tasks
        for task, method, seed in product(SUITES.get(name, [Task(name, 200_000)]), methods, seeds)
    ]
    groups = summary.grouped(completed(trials, results, run=not stored_only).values())
    print(summary.table(groups))
    if plot:
        summary.plot(groups, plot)


if __name__ == "__main__":
    tyro.cli(main)
