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


def median(library: str, work: dict[str, Any]) -> float:
    if work.get("kind") not in ("launch", "seeds"):
        return statistics.median(measured(library, work))
    # The first launch fills any cache.
    return statistics.median([measured(library, work)[0] for _ in range(WINDOWS + 1)][1:])


def shown(rate: float) -> str:
    return f"{rate:,.3g}" if rate < 100 else f"{rate:,.0f}"


def main(
    cases: tuple[str, ...] = tuple(CASES), peers: bool = True, against: str | None = None
) -> None:
    """Print each rate, a median of five, with ours over the peer's.

    Args:
        cases: Names from benchmarks/speed/cases.py.
        peers: Whether to run them too.
        against: A commit of Surefoot to run as one more peer, in this environment.
    """
    with tempfile.TemporaryDirectory() as folder:
        source = against and source_of(against, folder)
        for name in cases:
            work, seconds, rivals = CASES[name]
            work = work | {"seconds": seconds}
            ours = median("surefoot", work)
            theirs = {against: median("surefoot", work | {"source": source})} if source else {}
            theirs |= {rival: median(rival, work) for rival in rivals if peers}
            compared = (f"{who} {shown(rate)} ({ours / rate:.2f}×)" for who, rate in theirs.items())
            print(f"{name}: {shown(ours)}", *compared, sep="; ", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
