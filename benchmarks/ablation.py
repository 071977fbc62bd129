"""Each of nac's measured quantities, beside a constant in its place."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tyro

from benchmarks.tasks import MARKS, SUITES
from benchmarks.trials import Trial, completed

_TASKS = SUITES["control"] + SUITES["mujoco"] + SUITES["mixed"]


class Ablation(NamedTuple):
    quantity: str
    constant: str
    departs: Callable[[dict[str, Any]], bool] = lambda row: True
    """Whether a run's measurement left the constant. Elsewhere the two would be nearly one run."""


def _is_distrusted(row: dict[str, Any]) -> bool:
    return row.get("critic_agreement", 1) < 0.4


_ABLATIONS = (
    Ablation("step", "step_gain=0,initial_kl=0.1"),
    Ablation("step", "step_gain=0,initial_kl=0.03"),
    Ablation("trust", "trusted_agreement=0", _is_distrusted),
    Ablation("trust", "trusted_agreement=0,initial_kl=0.01", _is_distrusted),
    Ablation("horizon", "gamma=0.99", lambda row: not 80 < 1 / (1 - row["gamma"]) < 125),
    Ablation("horizon", "gamma=0.997", lambda row: not 270 < 1 / (1 - row["gamma"]) < 420),
    Ablation("exploration", "novelty=0", lambda row: row["rare_rewards"] > 0.1),
    Ablation("exploration", "rare_rewards=1", lambda row: row["rare_rewards"] < 0.9),
)


def main(
    seed: int = 100, results: Path = Path("runs/learning.jsonl"), stored_only: bool = False
) -> None:
    """Print what measuring gains, as a mean over tasks with its standard error.

    Args:
        seed: For both sides.
        results: Trials in this file are not run again.
        stored_only: Run nothing, and report the trials that the file has.
    """
    trials = [Trial("auto", task.env, task.steps, seed) for task in _TASKS]
    measured = completed(trials, results, run=not stored_only)
    print("| Quantity | Constant | Tasks | Measuring is ahead on | Mean gain |")
    print("|---|---|--:|--:|--:|")
    for quantity, constant, departs in _ABLATIONS:
        pairs = {
            trial._replace(method=f"nac,{constant}"): row
            for trial, row in measured.items()
            if departs(row)
        }
        held = completed(list(pairs), results, run=not stored_only)
        gains = np.array([_gain(pairs[trial], row) for trial, row in held.items()])
        if len(gains) > 1:
            error = gains.std(ddof=1) / np.sqrt(len(gains))
            print(
                f"| {quantity} | `{constant}` | {len(gains)} | {(gains > 0).sum()} "
                f"| {gains.mean():+.0%} ± {error:.0%} |"
            )


def _gain(measured: dict[str, Any], held: dict[str, Any]) -> float:
    """A share of the largest of both returns and the mark, so that no one task decides a mean."""
    ours, other = measured["eval_return"], held["eval_return"]
    return (ours - other) / max(abs(ours), abs(other), abs(MARKS[held["task"], held["steps"]]))


if __name__ == "__main__":
    tyro.cli(main)
