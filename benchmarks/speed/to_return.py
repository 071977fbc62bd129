"""Whole-process time until an evaluation first reaches the return that the Zoo's PPO ends on.

Both sides are evaluated after each tenth of the budget, on ten episodes, and the clock does not run
during that. The Zoo's PPO uses one core, so its runs go side by side; ours have the machine.
"""

import json
import statistics
import subprocess
import sys
import time

import tyro

from benchmarks.pool import on_every_core
from benchmarks.tasks import SUITES
from benchmarks.trials import Trial, carry_out

_RUN = """
import sys, time, surefoot
task, steps, seed, target, launched = sys.argv[1], *map(float, sys.argv[2:])
due, paused, reached = [steps * tenth / 10 for tenth in range(1, 11)], [0.0], []

def check(row):
    if row["step"] >= due[0]:
        del due[0]
        began = time.time()
        if surefoot.evaluate(row.policy, task, episodes=10, workers=0).mean >= target:
            reached.append(began - launched - paused[0])
        paused[0] += time.time() - began
    return bool(reached) or not due

budget = {"steps": int(steps), "seed": int(seed), "eval_episodes": 0}
surefoot.train(task, algo="kfac", callback=check, **budget)
print(reached[0] if reached else "Infinity")
"""
_CLASSIC_STEPS, _STEPS = 100_000, 200_000


def seconds_to(target: float, task: str, steps: int, seed: int) -> float:
    arguments = map(str, (task, steps, seed, target, time.time()))
    done = subprocess.run([sys.executable, "-c", _RUN, *arguments], capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main(zoo_seed: int = 100, seeds: tuple[int, ...] = (800, 801, 802, 803, 804)) -> None:
    """Print the median time for each task, and the geometric mean of the ratios."""
    trials = [
        Trial("zoo-ppo", task, _CLASSIC_STEPS if steps <= _CLASSIC_STEPS else _STEPS, zoo_seed)
        for task, steps, _ in reversed(SUITES["classic"])  # the longest first
    ]
    ratios = []
    for zoo in list(on_every_core(carry_out, trials)):
        task, steps, target = zoo["task"], zoo["steps"], zoo["eval_return"]
        theirs = next(seconds for seconds, mean in zoo["checks"] if mean >= target)
        ours = statistics.median(seconds_to(target, task, steps, seed) for seed in seeds)
        print(
            f"| {task} | {target:.0f} | {ours:.1f} | {theirs:.0f} | {zoo['seconds']:.0f} |",
            flush=True,
        )
        # A return that is never reached counts as no gain at all.
        ratios.append((max(theirs / ours, 1), max(zoo["seconds"] / ours, 1)))
    first, whole = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"{first:.1f}× the Zoo's speed to that return; {whole:.1f}× if its whole run is counted")


if __name__ == "__main__":
    tyro.cli(main)
