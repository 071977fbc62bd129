"""`surefoot eval`."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from surefoot.files.config import evaluation_env
from surefoot.files.run_folder import RunFolder
from surefoot.parts.envs.sources import open_env
from surefoot.settings import EvaluationSettings
from surefoot.terminal.text import evaluation_lines
from surefoot.training.evaluation import evaluate_on


def evaluate(run: Path, env: str | None, settings: EvaluationSettings) -> dict[str, Any]:
    folder = RunFolder(run)
    policy = folder.read_policy()
    with closing(open_env(*evaluation_env(folder.read_config(), env))) as source:
        evaluation = evaluate_on(policy, source, settings)
    print(*evaluation_lines(evaluation, settings.stochastic), sep="\n")
    return asdict(evaluation)
