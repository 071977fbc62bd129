"""`surefoot train` and `surefoot resume`."""

import re
import shlex
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from surefoot.env_names import imports_user_code
from surefoot.files.run_folder import RunFolder
from surefoot.parts.envs.wrappers import is_safe_to_repeat
from surefoot.runs.api import carry_on, start
from surefoot.runs.result import Run, Seeds
from surefoot.runs.session import Watcher
from surefoot.settings import Settings
from surefoot.terminal.progress import showing_progress
from surefoot.terminal.text import across_seeds_line, evaluation_lines, finding_lines
from surefoot.training.loop import Progress
from surefoot.training.stationarity import Stationarity
from surefoot.wording import number


class _Narrator:
    def __init__(self, show: Callable[[Progress], None]) -> None:
        self.show = show
        self.folder: RunFolder | None = None

    def begin(self, folder: RunFolder, steps: int) -> None:
        self.folder, config = folder, folder.read_config()
        doing = f"Resuming from step {steps:,}:" if steps else "Training"
        what = config["settings"]["algo"]
        if seeds := config["settings"].get("seeds"):
            what = f"{seeds} seeds of {what}"
        on = f" on {config['env']}" if isinstance(config["env"], str) else ""
        print(f"{doing} {what}{on} in {folder.path}", flush=True)


def train(env: str, settings: Settings, out: Path | None) -> dict[str, Any]:
    name = Path(env).name if imports_user_code(env) else env
    stem = Path("runs", re.sub(r"[^\w-]+", "-", f"{name}-{settings.algo}"))
    folder = partial(RunFolder.numbered, stem) if out is None else partial(RunFolder, out)
    return _narrated(partial(start, env, settings, folder), vars(settings) | {"env": env})


def resume(run: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    return _narrated(partial(carry_on, RunFolder(run), given), given)


def _narrated(
    carry_out: Callable[[Watcher], Run | Seeds], given: Mapping[str, Any]
) -> dict[str, Any]:
    narrator = _Narrator(print)
    try:
        with showing_progress() as narrator.show:
            run = carry_out(narrator)
    except (KeyboardInterrupt, SystemExit):
        if narrator.folder:
            code = _code_flags(given, "env", "eval_env", "wrappers", "actor", "critic")
            code += ["--ray", given["ray"]] if given.get("ray") else []
            command = shlex.join(["surefoot", "resume", str(narrator.folder.path), *code])
            print(f"Interrupted. Go on with: {command}")
        raise
    if run.path:  # of several hosts, only the first has the files
        outcome = _seeds_lines(run) if isinstance(run, Seeds) else _run_lines(run)
        print(*outcome, "", *_next_steps(run, given), sep="\n")
    return run.summary()


def _code_flags(given: Mapping[str, Any], *names: str) -> list[str]:
    """The flags that a later command needs again, since a run's files choose no code."""
    flags = []
    for name in filter(given.get, names):
        value = given[name]
        if (
            not all(map(is_safe_to_repeat, value))
            if name == "wrappers"
            else imports_user_code(value)
        ):
            flags += [f"--{name.replace('_', '-')}", *(value if name == "wrappers" else [value])]
    return flags


def _run_lines(run: Run) -> list[str]:
    return [
        f"Trained for {run.steps:,} steps in {run.seconds:.1f} s",
        *(evaluation_lines(run.evaluation, stochastic=False) if run.evaluation else []),
        _stationarity_line(run.stationarity),
        f"Saved in {run.path}",
        *([""] * bool(run.findings) + finding_lines(map(vars, run.findings))),
    ]


def _seeds_lines(seeds: Seeds) -> list[str]:
    def line(run: Run) -> str:
        codes = "".join(f" [{each.code}]" for each in run.findings)
        mean = run.evaluation.mean if run.evaluation else None
        return f"seed {run.settings.seed}: {number(mean)}{codes}"

    one_of_each = {each.code: each for run in seeds.runs for each in run.findings}.values()
    return [
        f"Trained for {seeds.steps:,} steps in all in {seeds.seconds:.1f} s",
        *map(line, seeds.runs),
        *([across_seeds_line(seeds.evaluation)] if seeds.evaluation else []),
        f"Saved in {seeds.path}",
        *([""] * bool(one_of_each) + finding_lines(map(vars, one_of_each))),
    ]


def _next_steps(result: Run | Seeds, given: Mapping[str, Any]) -> list[str]:
    run = result.runs[0] if isinstance(result, Seeds) else result
    examined = {**given, "env": given.get("eval_env") or given.get("env")}
    code = _code_flags(examined, "env", "wrappers", "actor")
    command = ["surefoot", "eval", str(result.path), "--episodes", "100", *code]
    actor = f", actor={given['actor']!r}" if given.get("actor") else ""
    call = "step(obs, state)" if run.policy.has_memory else "act(obs)"
    return [
        f"See the report: {shlex.join(['surefoot', 'report', str(result.path)])}",
        f"Evaluate it:    {shlex.join(command)}",
        f"Use in Python:  surefoot.load({str(run.path)!r}{actor}).{call}",
    ]


def _stationarity_line(found: Stationarity) -> str:
    kind = "a certificate: the theorem's conditions held"
    if not found.certificate:
        kind = f"a diagnostic: {next(iter(found.caveats), 'too little was measured')}"
    return f"Mean squared gradient {number(found.reached)}, bound {number(found.bound)} ({kind})"
