"""The commands that use a saved policy: `eval`, `play` and `export`."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from surefoot.files import onnx_export
from surefoot.files.config import evaluation_env
from surefoot.files.run_folder import RunFolder
from surefoot.files.saved_policy import policy_in
from surefoot.maths.intervals import AcrossSeeds
from surefoot.parts.envs.sources import open_env
from surefoot.parts.policy import Policy
from surefoot.runs import playback
from surefoot.settings import EvaluationSettings
from surefoot.terminal.text import across_seeds_line, evaluation_lines
from surefoot.training.compiling import cached_compiling
from surefoot.training.evaluation import evaluate_on
from surefoot.wording import number


def evaluate(given: Mapping[str, Any], settings: EvaluationSettings) -> dict[str, Any]:
    folder = RunFolder(given["run"])
    seeds = folder.seed_folders()
    policies = [_policy({**given, "run": each.path}) for each in seeds.values() or [folder]]
    env = evaluation_env(folder.read_config(), given)
    with cached_compiling(), closing(open_env(*env)) as source:
        found = [evaluate_on(policy, source, settings) for policy in policies]
    if not seeds:
        print(*evaluation_lines(found[0], settings.stochastic), sep="\n")
        return asdict(found[0])
    each = [asdict(one) | {"seed": seed} for seed, one in zip(seeds, found, strict=True)]
    across = AcrossSeeds.of([one.mean for one in found])
    print(*(f"seed {one['seed']}: {number(one['mean'])}" for one in each), sep="\n")
    print(across_seeds_line(across))
    return {"mean": across.iqm, "episodes": settings.episodes, "seeds": each} | asdict(across)


def play(given: Mapping[str, Any], settings: EvaluationSettings) -> dict[str, Any]:
    policy, env = _policy(given), evaluation_env(RunFolder(given["run"]).read_config(), given)
    evaluation = playback.play(policy, *env, settings, video := given["video"])
    print(*evaluation_lines(evaluation, settings.stochastic), sep="\n")
    if video:
        print(f"Wrote {video}")
    return asdict(evaluation) | {"video": video and str(video)}


def export(given: Mapping[str, Any], file: Path) -> dict[str, Any]:
    names = onnx_export.export(_policy(given), file)
    print(
        f"Wrote {file}", *(f"{side}: {', '.join(each)}" for side, each in names.items()), sep="\n"
    )
    return {"file": str(file)} | names


def _policy(given: Mapping[str, Any]) -> Policy:
    return policy_in(RunFolder(given["run"]).read_checkpoint(), given["actor"], given["best"])
