"""The commands that use saved runs: `eval`, `play`, `export` and `report`."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from surefoot._runtime.cache import compilation_cache
from surefoot._runtime.runtime import Runtime
from surefoot.cli import playback
from surefoot.cli.terminal import say
from surefoot.cli.text import across_seeds_line, evaluation_lines, finding_lines
from surefoot.diagnostics import report as page
from surefoot.envs.loading import open_env
from surefoot.formatting import number
from surefoot.io import onnx_export
from surefoot.io.config import evaluation_env
from surefoot.io.run_folder import RunFolder
from surefoot.io.saved_policy import read_policy
from surefoot.math.intervals import AcrossSeeds
from surefoot.policies.policy import Policy
from surefoot.settings import EvaluationSettings
from surefoot.training.evaluation import evaluate_on
from surefoot.user_code import working_folder


def evaluate(given: Mapping[str, Any], settings: EvaluationSettings) -> dict[str, Any]:
    folder = RunFolder(given["run"])
    seeds = folder.seed_folders()
    saved = [each.read_checkpoint() for each in seeds.values() or [folder]]
    policies = [read_policy(each, given["actor"], given["best"]) for each in saved]
    env = evaluation_env(config := folder.read_config(), given)
    settings = replace(settings, num_envs=settings.num_envs or config["settings"].get("num_envs"))
    with compilation_cache(), closing(open_env(*env)) as source:
        runtime, steps = Runtime(), (each["tracker"]["steps"] for each in saved)
        pairs = zip(policies, steps, strict=True)
        found = [evaluate_on(policy, source, settings, runtime, steps) for policy, steps in pairs]
    if not seeds:
        say(*evaluation_lines(found[0], settings.stochastic))
        return asdict(found[0])
    each = [asdict(one) | {"seed": seed} for seed, one in zip(seeds, found, strict=True)]
    across = AcrossSeeds.of([one.mean for one in found])
    say(*(f"seed {one['seed']}: {number(one['mean'])}" for one in each))
    say(across_seeds_line(across))
    return {"mean": across.iqm, "episodes": settings.episodes, "seeds": each} | asdict(across)


def play(given: Mapping[str, Any], settings: EvaluationSettings) -> dict[str, Any]:
    policy, env = _policy(given), evaluation_env(RunFolder(given["run"]).read_config(), given)
    evaluation = playback.play(policy, env, settings, video := given["video"])
    say(*evaluation_lines(evaluation, settings.stochastic))
    if video:
        say(f"Wrote {video}")
    return asdict(evaluation) | {"video": video and str(video)}


def export(given: Mapping[str, Any], file: Path) -> dict[str, Any]:
    names = onnx_export.export(_policy(given), working_folder() / file)
    lines = (f"{side}: {', '.join(each)}" for side, each in names.items())
    say(f"Wrote {file}", *lines)
    return {"file": str(file)} | names


def _policy(given: Mapping[str, Any]) -> Policy:
    return read_policy(RunFolder(given["run"]).read_checkpoint(), given["actor"], given["best"])


def report(runs: tuple[Path, ...], out: Path | None) -> dict[str, Any]:
    beside = runs[0] / "report.html" if len(runs) == 1 else Path("report.html")
    found = page.report(*runs, out=out or beside)
    for run in found["runs"]:
        findings = [each for each in found["findings"] if each["run"] == run["run"]]
        say(f"{run['run']}: {run['status']}", *filter(None, [run["error"]]))
        say(*finding_lines(findings) or ["No findings."])
    for row in found["methods"] if len(found["runs"]) > 1 else ():
        interval = "" if row["low"] is None else f" ({number(row['low'])} to {number(row['high'])})"
        say(f"{row['method']}: IQM {number(row['iqm'])}{interval} over {row['evaluated']} run(s)")
    say(f"Wrote {found['file']}")
    return found
