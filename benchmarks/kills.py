"""Kills runs with SIGKILL at random moments, resumes them, and compares them with unbroken ones."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import tyro

from surefoot.io.run_folder import RunFolder

# Checkpoints follow every update, so that a kill often finds one being written. A timer that
# starts at the first update fires the kill, unless a chosen write gets there first.
_VICTIM = """
import os, signal, sys, threading, surefoot
from glob import glob
from surefoot.io.recorder import Recorder

env, steps, out, delay, in_write = sys.argv[1:]
Recorder.is_due, timer, fsync = True, [], os.fsync
die = lambda: os.kill(os.getpid(), signal.SIGKILL)

def torn(descriptor):
    drafts = map(os.stat, glob(f"{out}/*.partial"))
    is_draft = any(os.path.samestat(os.fstat(descriptor), each) for each in drafts)
    if timer and in_write == "True" and is_draft:
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        die()
    fsync(descriptor)

def arm(row):
    if not timer:
        timer.append(threading.Timer(float(delay), die))
        timer[0].daemon = True
        timer[0].start() if in_write == "False" else None

os.fsync = torn
if os.path.exists(out):
    surefoot.resume(out, callback=arm)
else:
    surefoot.train(env, steps=steps, out=out, callback=arm)
"""


def killed_and_resumed(
    env: str, steps: int, out: Path, kills: int, rng: np.random.Generator
) -> Counter[str]:
    """Where the kills fell. Every third is made to fall inside a write."""
    import surefoot

    fell: Counter[str] = Counter()
    for kill in range(kills):
        began = time.time()
        arguments = map(str, (env, steps, out, rng.uniform(0, 0.1), kill % 3 == 1))
        status = subprocess.run([sys.executable, "-c", _VICTIM, *arguments], capture_output=True)
        if status.returncode != -signal.SIGKILL:
            assert status.returncode == 0, status.stderr.decode()
            break
        draft = out / "draft.partial"
        is_torn = draft.exists() and draft.stat().st_mtime > began
        fell["inside a write" if is_torn else "elsewhere"] += 1
    surefoot.resume(out)
    return fell


def differences(left: Path, right: Path) -> list[str]:
    """Which of the algorithm's state, the best policy and the logs differ, times aside."""

    def contents(path: Path) -> dict[str, object]:
        checkpoint = (folder := RunFolder(path)).read_checkpoint()
        arrays = {
            f"{part}/{name}": array.tobytes()
            for part in ("state", "best")
            for name, array in checkpoint[part].items()
        }
        rows = json.dumps([row | {"seconds": 0} for row in folder.read_metrics()])
        return arrays | {"metrics": rows, "episodes": (path / "episodes.jsonl").read_bytes()}

    theirs = contents(right)
    return [name for name, content in contents(left).items() if content != theirs[name]]


def main(
    envs: tuple[str, ...] = ("CartPole-v1", "Hopper-v5", "gymnax/CartPole-v1"),
    kills: int = 17,
    steps: int = 100_000,
) -> None:
    """Print what differs after `kills` kills on each env."""
    import surefoot

    for seed, env in enumerate(envs):
        with tempfile.TemporaryDirectory() as scratch:
            whole, killed = Path(scratch, "whole"), Path(scratch, "killed")
            surefoot.train(env, steps=steps, out=whole)
            fell = killed_and_resumed(env, steps, killed, kills, np.random.default_rng(seed))
            print(env, dict(fell), "differences:", differences(whole, killed), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
