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
from surefoot.cli.text import across_seeds_line, coverage_lines, evaluation_lines, finding_lines
from surefoot.diagnostics import report as page
from surefoot.envs.loading import open_env
from surefoot.envs.sources import EnvSource
from surefoot.errors import SettingError
from surefoot.evaluation.estimates import Evaluation
from surefoot.evaluation.measuring import evaluate_on
from surefoot.evaluation.trace import Trace
from surefoot.formatting import number
from surefoot.io import onnx_export
from surefoot.io.config import evaluation_env
from surefoot.io.files import output_file
from surefoot.io.run_folder import RunFolder
from surefoot.io.saved_policy import load_policy
from surefoot.math.intervals import AcrossSeeds
from surefoot.policies.policy import Policy
from surefoot.settings import EvaluationSettings
from surefoot.user_code import working_folder


def evaluate(given: Mapping[str, Any], settings: EvaluationSettings) -> dict[str, Any]:
    folder = RunFolder(given["run"])
    seeds = folder.seed_folders()
    if seeds and given["trace"]:
        raise SettingError(f"--trace takes one seed's folder, such as {seeds[min(seeds)].path}.")
    saved = [_saved(each, given) for each in seeds.values() or [folder]]
    env = evaluation_env(config := folder.read_config(), given)
    settings = replace(settings, num_envs=settings.num_envs or config["settings"].get("num_envs"))
    with compilation_cache(), closing(open_env(*env)) as source:
        runtime = Runtime()
        found = [_evaluated(*each, source, settings, runtime, given["trace"]) for each in saved]
    if not seeds:
        return _said(found[0], trace=given["trace"])
    each = [asdict(one) | {"seed": seed} for seed, one in zip(seeds, found, strict=True)]
    across = AcrossSeeds.of([one.mean for one in found])
    say(*(f"seed {one['seed']}: {number(one['mean'])}" for one in each))
    say(across_seeds_line(across))
    return {"mean": across.iqm, "episodes": settings.episodes, "seeds": each} | asdict(across)


def play(given: Mapping[str, Any], settings: EvaluationSettings) -> dict[str, Any]:
    folder = RunFolder(given["run"])
    policy, env = _saved(folder, given)[0], evaluation_env(folder.read_config(), given)
    with playback.showing(env, given["video"]) as source:
        evaluation = _evaluated(policy, None, source, settings, Runtime(), given["trace"])
    return _said(evaluation, video=given["video"], trace=given["trace"])


def _evaluated(
    policy: Policy,
    trained_steps: int | None,
    source: EnvSource,
    settings: EvaluationSettings,
    runtime: Runtime,
    trace_file: Path | None,
) -> Evaluation:
    if trace_file is None:
        return evaluate_on(policy, source, settings, runtime, trained_steps)
    with output_file(working_folder() / trace_file) as draft:
        trace, settings = Trace(policy, source), replace(settings, workers=0)
        evaluation = evaluate_on(policy, trace.source, settings, runtime, trained_steps, trace.add)
        trace.write_csv(draft)
    return evaluation


def _said(evaluation: Evaluation, **files: Path | None) -> dict[str, Any]:
    say(*evaluation_lines(evaluation), *(f"Wrote {each}" for each in files.values() if each))
    return asdict(evaluation) | {name: each and str(each) for name, each in files.items()}


def export(given: Mapping[str, Any], file: Path) -> dict[str, Any]:
    names = onnx_export.export(_saved(RunFolder(given["run"]), given)[0], working_folder() / file)
    lines = (f"{side}: {', '.join(each)}" for side, each in names.items())
    say(f"Wrote {file}", *lines)
    return {"file": str(file)} | names


def _saved(folder: RunFolder, given: Mapping[str, Any]) -> tuple[Policy, int]:
    """The policy that the flags ask for, and the run's steps."""
    if given["stochastic"] and given["greedy"]:
        raise SettingError("Give --stochastic or --greedy, and not both.")
    saved = folder.read_checkpoint()
    policy = load_policy(folder, saved, given["actor"], last=given["last"], best=given["best"])
    samples = given["stochastic"] or (policy.stochastic and not given["greedy"])
    return policy.sampling(samples), saved["tracker"]["steps"]


def report(runs: tuple[Path, ...], out: Path | None) -> dict[str, Any]:
    beside = runs[0] / "report.html" if len(runs) == 1 else Path("report.html")
    found = page.report(*runs, out=out or beside)
    for run in found["runs"]:
        findings = [each for each in found["findings"] if each["run"] == run["run"]]
        say(f"{run['run']}: {run['status']}", *filter(None, [run["error"]]))
        say(*finding_lines(findings) or coverage_lines(run))
    for row in found["methods"] if len(found["runs"]) > 1 else ():
        interval = "" if row["low"] is None else f" ({number(row['low'])} to {number(row['high'])})"
        say(f"{row['method']}: IQM {number(row['iqm'])}{interval} over {row['evaluated']} run(s)")
    say(f"Wrote {found['file']}")
    return found
