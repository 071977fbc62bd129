"""Whole-process time until `auto` first reaches the return that a tuned peer ends on.

A peer's runs keep to one core each, and go side by side. Ours have the machine. Each side is
evaluated along the way on ten episodes, and its clock does not run during that.
"""

import json
import math
import statistics
import subprocess
import sys
import time
from typing import Literal

import tyro

from benchmarks.pool import on_every_core
from benchmarks.tasks import SUITES
from benchmarks.trials import Row, Trial, carry_out

type Peer = Literal["zoo-ppo", "sbx-sac"]

_RUN = """
import sys, time, surefoot
task, steps, seed, target, launched = sys.argv[1], *map(float, sys.argv[2:])
due, paused, reached = [steps / 50], [0.0], []

def check(row):
    if row["step"] >= due[0]:
        due[0], began = min(1.25 * row["step"], steps), time.time()
        if surefoot.evaluate(row.policy, task, episodes=10, workers=0).mean >= target:
            reached.append(began - launched - paused[0])
        paused[0] += time.time() - began
    return bool(reached)

surefoot.train(task, steps=int(steps), seed=int(seed), eval_episodes=0, callback=check)
print(reached[0] if reached else "Infinity")
"""
_SAC_TASKS = "HalfCheetah-v5 Walker2d-v5 Ant-v5 envpool/CheetahRun-v1 envpool/WalkerWalk-v1"
_BUDGETS: dict[Peer, dict[str, int]] = {
    "zoo-ppo": {
        task: 100_000 if steps <= 100_000 else 200_000 for task, steps, _ in SUITES["classic"][::-1]
    },
    "sbx-sac": dict.fromkeys(_SAC_TASKS.split(), 100_000),
}


def seconds_to(peer: Row, seed: int) -> float:
    """Infinite if the same budget does not get there."""
    arguments = map(str, (peer["task"], peer["steps"], seed, peer["eval_return"], time.time()))
    done = subprocess.run([sys.executable, "-c", _RUN, *arguments], capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main(
    peer: Peer = "zoo-ppo",
    tasks: tuple[str, ...] = (),
    peer_seed: int = 100,
    seeds: tuple[int, ...] = (800, 801, 802),
) -> None:
    """Print each task's return, our median time to it, the peer's time to it and its whole run's.

    Args:
        peer: RL Zoo's tuned PPO, or SBX's SAC.
        tasks: Some of those of that peer. Left out, all.
        peer_seed: Of its one run on each.
        seeds: Of ours.
    """
    budgets = _BUDGETS[peer]
    trials = [Trial(peer, task, budgets[task], peer_seed) for task in tasks or budgets]
    ratios, missed = [], []
    for run in list(on_every_core(carry_out, trials)):
        task, target = run["task"], run["eval_return"]
        theirs = next(seconds for seconds, mean in run["checks"] if mean >= target), run["seconds"]
        ours = statistics.median(seconds_to(run, seed) for seed in seeds)
        print(task, f"{target:.0f}", f"{ours:.1f}", *map(round, theirs), sep=" | ", flush=True)
        if math.isinf(ours):
            missed.append(task)
        else:
            ratios.append([each / ours for each in theirs])
    if ratios:
        first, whole = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"Where reached: {first:.1f}× sooner than the peer, {whole:.1f}× than its whole run")
    print("Missed:", *missed or ["none"])


if __name__ == "__main__":
    tyro.cli(main)
