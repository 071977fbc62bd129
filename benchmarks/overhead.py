"""What measurements and checkpoints add to a run's time, and what memory it takes."""

import statistics
import subprocess
import sys

import tyro

# Each run is a new process, so that starting counts as it does for a user.
_MEASURING = """
import sys, surefoot
from surefoot._runtime.runtime import Runtime

task, algo, steps, measure = sys.argv[1:]
if measure == "False":
    executor = Runtime._executor
    Runtime._executor = lambda self, measure: executor(self, False)
print(surefoot.train(task, algo=algo, steps=steps, eval_episodes=0).seconds)
"""
_SAVING = """
import resource, sys, tempfile, psutil, surefoot
from surefoot.io.run_folder import RunFolder

task, steps, held = sys.argv[1], int(sys.argv[2]), {}
note = lambda row: held.setdefault(10 * row["step"] // steps, psutil.Process().memory_info().rss)
with tempfile.TemporaryDirectory() as out:
    run = surefoot.train(task, algo="kfac", steps=steps, out=out, callback=note)
    share = RunFolder(out).read_checkpoint()["metrics"]["times"]["logging"] / run.seconds
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(f"logs and checkpoints {share:.1%}; {held[1] >> 20} MB after a tenth,", end=" ")
print(f"{held[10] >> 20} MB at the end, {peak >> 10} MB at most")
"""
_MEASURED = (("CartPole-v1", "kfac", "200k"), ("gymnax/CartPole-v1", "ppo", "1M"))
_SAVED = (("CartPole-v1", "10000000"), ("Ant-v5", "200000"))


def last_line(script: str, *arguments: str) -> str:
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    return printed.splitlines()[-1]


def main(repeats: int = 3) -> None:
    """Run it on a quiet machine."""
    for work in _MEASURED:
        pairs = [
            [float(last_line(_MEASURING, *work, str(measure))) for measure in (True, False)]
            for _ in range(repeats)
        ]
        measured, bare = map(statistics.median, zip(*pairs, strict=True))
        print(*work, f"{measured:.1f} s against {bare:.1f} s: {measured / bare - 1:+.1%}")
    for work in _SAVED:
        print(*work, last_line(_SAVING, *work), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
