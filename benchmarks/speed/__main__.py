"""Times Surefoot and its peers, one after another, on every core. Run it on a quiet machine."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import tyro

from benchmarks.speed.cases import CASES, WINDOWS

_ENVIRONMENTS = {"sb3": "sb3", "sbx": "sb3", "rejax": "rejax", "rltools": "rltools"}


def measured(library: str, work: dict[str, Any]) -> list[float]:
    """What a new process prints on its last line."""
    environment = _ENVIRONMENTS.get(library)
    python = f".venv-peers/{environment}/bin/python" if environment else sys.executable
    script = Path(__file__).with_name(f"time_{environment or library}.py")
    given = work | {"library": library, "windows": WINDOWS, "launched": time.time()}
    variables = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": str("uncached" not in work)}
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


def main(cases: tuple[str, ...] = tuple(CASES), peers: bool = True) -> None:
    """Print each rate, a median of five, with ours over the peer's.

    Args:
        cases: Names from benchmarks/speed/cases.py.
        peers: Whether to run them too.
    """
    for name in cases:
        work, seconds, rivals = CASES[name]
        ours = median("surefoot", work | {"seconds": seconds})
        line = [f"{name}: {ours:,.3g}" if ours < 100 else f"{name}: {ours:,.0f}"]
        for rival in rivals if peers else ():
            theirs = median(rival, work | {"seconds": seconds})
            shown = f"{theirs:,.3g}" if theirs < 100 else f"{theirs:,.0f}"
            line.append(f"{rival} {shown} ({ours / theirs:.2f}×)")
        print("; ".join(line), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
