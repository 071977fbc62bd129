"""What the gradient measurements add to a run's time. Run it on a quiet machine."""

import statistics
import subprocess
import sys

import tyro

# Each run is a new process, so that compiling counts as it does for a user.
_RUN = """
import sys, surefoot.runs
from surefoot.training.learner import Learner

task, algo, steps, measure = sys.argv[1:]
if measure == "False":
    step = Learner.step
    Learner.step = lambda self, state, rows, at, _, pool: step(self, state, rows, at, False, pool)
    surefoot.runs.stationarity_of = lambda *_: None
print(surefoot.train(task, algo=algo, steps=steps, eval_episodes=0).seconds)
"""
_WORK = (
    ("CartPole-v1", "auto", "200k"),
    ("gymnax/CartPole-v1", "ppo", "1M"),
    ("CartPole-v1", "reinforce", "300k"),
)


def seconds(work: tuple[str, str, str], measure: bool) -> float:
    printed = subprocess.check_output([sys.executable, "-c", _RUN, *work, str(measure)])
    return float(printed.split()[-1])


def main(repeats: int = 3) -> None:
    for work in _WORK:
        pairs = [(seconds(work, True), seconds(work, False)) for _ in range(repeats)]
        measured, bare = map(statistics.median, zip(*pairs, strict=True))
        print(
            *work, f"{measured:.1f} s against {bare:.1f} s: {measured / bare - 1:+.1%}", flush=True
        )


if __name__ == "__main__":
    tyro.cli(main)
