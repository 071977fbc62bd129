"""`surefoot train`."""

import re
import shlex
from pathlib import Path
from typing import Any

from surefoot.env_names import imports_user_code
from surefoot.files.run_folder import RunFolder
from surefoot.runs import Run, carry_out
from surefoot.settings import Settings
from surefoot.terminal.progress import showing_progress
from surefoot.terminal.text import evaluation_lines, number
from surefoot.training.stationarity import Stationarity


def train(env: str, settings: Settings, out: Path | None) -> dict[str, Any]:
    folders: list[RunFolder] = []

    def create_folder(config: dict[str, Any]) -> RunFolder:
        if out is None:
            folders.append(RunFolder.create_numbered(_stem(env, settings), config))
        else:
            folders.append(RunFolder.create(out, config))
        print(f"Training {settings.algo} on {env} in {folders[0].path}", flush=True)
        return folders[0]

    try:
        with showing_progress() as watch:
            run = carry_out(env, settings, create_folder, watch)
    except KeyboardInterrupt:
        kept = [each.path for each in folders if any(each.path.iterdir())]
        print("Interrupted.", *(f"What was learned so far is in {path}." for path in kept))
        raise
    print(*_closing_lines(run, settings.eval_env or env), sep="\n")
    return run.summary()


def _stem(env: str, settings: Settings) -> Path:
    name = Path(env).name if imports_user_code(env) else env
    return Path("runs", re.sub(r"[^\w-]+", "-", f"{name}-{settings.algo}"))


def _closing_lines(run: Run, evaluated_on: str) -> list[str]:
    command = ["surefoot", "eval", str(run.path), "--episodes", "100"]
    if imports_user_code(evaluated_on):
        command += ["--env", evaluated_on]
    return [
        f"Trained for {run.steps:,} steps in {run.seconds:.1f} s",
        *(evaluation_lines(run.evaluation, stochastic=False) if run.evaluation else []),
        _stationarity_line(run.stationarity),
        f"Saved in {run.path}",
        "",
        f"Evaluate it:    {shlex.join(command)}",
        f"Use in Python:  surefoot.load({str(run.path)!r}).act(obs)",
    ]


def _stationarity_line(found: Stationarity) -> str:
    kind = "a certificate: the theorem's conditions held"
    if not found.certificate:
        kind = f"a diagnostic: {next(iter(found.caveats), 'too little was measured')}"
    return f"Mean squared gradient {number(found.reached)}, bound {number(found.bound)} ({kind})"
