"""Times Surefoot and its peers, one after another, on every core. Run it on a quiet machine."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tyro

from benchmarks.commits import source_of
from benchmarks.speed.cases import CASES, WINDOWS

_ENVIRONMENTS = {"sb3": "sb3", "sbx": "sb3", "rejax": "rejax", "rltools": "rltools"}


def measured(library: str, work: dict[str, Any]) -> list[float]:
    """What a new process prints on its last line."""
    environment = _ENVIRONMENTS.get(library)
    python = f".venv-peers/{environment}/bin/python" if environment else sys.executable
    script = Path(__file__).with_name(f"time_{environment or library}.py")
    given = work | {"library": library, "windows": WINDOWS, "launched": time.time()}
    variables = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": str("uncached" not in work)}
    variables |= {"PYTHONPATH": work["source"]} if "source" in work else {}
    command = [python, script, json.dumps(given)]
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def medians(sides: dict[str, tuple[str, dict[str, Any]]], rounds: int) -> dict[str, float]:
    """The sides take turns, since a shared machine's speed drifts."""
    for library, work in sides.values():
        is_whole_process = work.get("kind") in ("launch", "seeds")
        if library == "surefoot" and is_whole_process and "uncached" not in work:
            measured(library, work)  # it fills the cache
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            rates[name] += measured(*side)
    return {name: statistics.median(each) for name, each in rates.items()}


def shown(rate: float) -> str:
    return f"{rate:,.3g}" if rate < 100 else f"{rate:,.0f}"


def main(
    cases: tuple[str, ...] = tuple(CASES),
    peers: bool = True,
    against: str | None = None,
    rounds: int = 3,
) -> None:
    """Print each rate, a median over the rounds, with ours over the peer's.

    Args:
        cases: Names from benchmarks/speed/cases.py.
        peers: Whether to run them too.
        against: A commit of Surefoot to run as one more peer, in this environment.
        rounds: How many processes each side gets.
    """
    with tempfile.TemporaryDirectory() as folder:
        source = against and source_of(against, folder)
        for name in cases:
            work, seconds, rivals = CASES[name]
            work = work | {"seconds": seconds}
            sides = {side: (side, work) for side in ("surefoot", *(rivals if peers else ()))}
            sides |= {against: ("surefoot", work | {"source": source})} if source else {}
            theirs = medians(sides, rounds)
            ours = theirs.pop("surefoot")
            compared = (f"{who} {shown(rate)} ({ours / rate:.2f}×)" for who, rate in theirs.items())
            print(f"{name}: {shown(ours)}", *compared, sep="; ", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
