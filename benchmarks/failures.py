"""Scores the findings, and the choice of policy, on runs in which no fault was planted."""

import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import tyro

from benchmarks.tasks import MARKS, SUITES
from benchmarks.trials import Row, Trial, completed

_TASKS = SUITES["control"] + SUITES["mujoco"] + SUITES["mixed"]
_CHECKPOINTS = (0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9)  # shares of the run
_METHODS, _DEFAULTS = ("auto", "kfac", "ppo"), {"algo": "auto"}
_CLEAR_SHARE = 0.05  # of the way from random to the mark


def outcome(trial: Trial, folder: Path | None = None) -> Row:
    """A failed run's first advice is followed, and judged on the same episodes.

    Where that is to use the defaults, the trial of `auto` has the answer already.
    """
    import surefoot

    waiting, checkpoints = [share * trial.steps for share in _CHECKPOINTS], []

    def keep(row: Any) -> None:
        if waiting and row["step"] >= waiting[0]:
            checkpoints.append(row.policy)
            del waiting[0]

    settings = {"algo": trial.method, "steps": trial.steps, "seed": trial.seed}
    with tempfile.TemporaryDirectory() as temporary:
        out = folder or temporary
        run = surefoot.train(trial.task, out=out, callback=keep, **settings)
        random = run.comparisons["random"].second
        scale = MARKS[trial.task, trial.steps] - random
        scores = [surefoot.evaluate(each, trial.task, episodes=5, seed=1) for each in checkpoints]
        earlier = checkpoints[max(range(len(scores)), key=lambda at: scores[at].mean)]
        lead = surefoot.compare(earlier, run.policy, trial.task, episodes=20, seed=2)
        late, last = run.log.level(0.6, 0.7).mean, run.log.level(0.9, 1).mean
        row = trial._asdict() | {
            "eval_return": run.evaluation.mean,
            "share": (run.evaluation.mean - random) / scale,
            "has_levelled_off": last - late < _CLEAR_SHARE * scale,
            "is_last": run.log.outcome["policy"]["lead"] is None,
            "is_behind_earlier": lead.is_above(_CLEAR_SHARE * scale),
            "codes": [each.code for each in run.findings],
        }
        advice = next((each.settings for each in run.findings if each.settings), None)
        row |= {"advice": advice, "scale": scale}
        if advice and advice != _DEFAULTS and row["share"] < 0.5:
            if advice.keys() == {"steps"}:
                advised = surefoot.resume(out, env=trial.task, **advice)
            else:
                advised = surefoot.train(trial.task, **settings | advice)
            row["advised_return"] = advised.evaluation.mean
    return row


def _has_helped(row: Row, rows: dict[Trial, Row]) -> bool:
    after = row.get("advised_return", row["eval_return"])
    if row["advice"] == _DEFAULTS:
        after = rows[Trial("auto", row["task"], row["steps"], row["seed"])]["eval_return"]
    return after - row["eval_return"] > _CLEAR_SHARE * row["scale"]


def main(
    seeds: tuple[int, ...] = (4000,),
    results: Path = Path("runs/failures.jsonl"),
    stored_only: bool = False,
) -> None:
    """Print how often each claim holds.

    Args:
        seeds: The thresholds were set on seeds below 4000.
        results: Trials in this file are not run again.
        stored_only: Run nothing, and report the trials that the file has.
    """
    trials = [Trial(m, t.env, t.steps, seed) for m in _METHODS for t in _TASKS for seed in seeds]
    found = completed(trials, results, run=not stored_only, work=outcome)
    rows = list(found.values())
    failed = [row for row in rows if row["share"] < 0.5]
    healthy = [row for row in rows if row["share"] >= 1 and row["has_levelled_off"]]
    claims = {
        "a run under half way to the mark gets a finding": [bool(row["codes"]) for row in failed],
        "its advice helps": [_has_helped(row, found) for row in failed if row["codes"]],
        "a run at the mark, and level, gets one": [bool(row["codes"]) for row in healthy],
        "an earlier checkpoint is clearly better": [row["is_behind_earlier"] for row in rows],
    }
    for claim, held in claims.items():
        print(f"{claim}: {sum(held)} of {len(held)}" + (f" ({fmean(held):.0%})" if held else ""))


if __name__ == "__main__":
    tyro.cli(main)
