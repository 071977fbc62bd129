"""`surefoot train` and `surefoot resume`."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot.api import execute
from surefoot.cli.progress import ShowProgress, showing_progress
from surefoot.cli.terminal import say
from surefoot.cli.text import across_seeds_line, coverage_lines, evaluation_lines, finding_lines
from surefoot.diagnostics.finding import CODE_SETTINGS, code_flags
from surefoot.diagnostics.sentences import outcome_sentences
from surefoot.diagnostics.stationarity import Stationarity
from surefoot.formatting import number
from surefoot.io.run_folder import RunFolder
from surefoot.settings import AUTO_STEPS, Settings
from surefoot.training.job import Job
from surefoot.training.result import Run, Seeds
from surefoot.user_code import is_code_name


class _Observer:
    def __init__(self, show: ShowProgress, is_auto: bool) -> None:
        self.show, self._is_auto = show, is_auto
        self.folder: RunFolder | None = None

    def begin(self, folder: RunFolder, steps: int) -> None:
        if self.folder:
            return
        self.folder, config = folder, folder.read_config()
        doing = f"Resuming from step {steps:,}:" if steps else "Training"
        what = config["settings"]["algo"] + " (chosen by auto)" * self._is_auto
        if seeds := config["settings"]["seeds"]:
            what = f"{seeds} seeds of {what}"
        on = f" on {config['env']}" if isinstance(config["env"], str) else ""
        say(f"{doing} {what}{on} in {folder.path}")


def train(env: str, settings: Settings, out: Path | None) -> dict[str, Any]:
    names = (Path(each).name if is_code_name(each) else each for each in (env, str(settings.algo)))
    stem = Path("runs", re.sub(r"[^\w-]+", "-", "-".join(names)))
    folder = RunFolder(out or stem, numbered=out is None)
    return _execute(Job.new(env, settings, folder), vars(settings) | {"env": env})


def resume(run: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    return _execute(Job.saved(RunFolder(run), given), given)


def _execute(job: Job, given: Mapping[str, Any]) -> dict[str, Any]:
    observer = None
    try:
        is_open_ended = job.limits.get("steps", job.settings.steps) == AUTO_STEPS
        with showing_progress(job.settings.seeds or 1, is_open_ended) as show:
            run = execute(job, observer := _Observer(show, job.settings.algo == "auto"))
    except KeyboardInterrupt, SystemExit:
        if observer and observer.folder:
            code = code_flags(given, *CODE_SETTINGS)
            code += ["--ray", given["ray"]] if given.get("ray") else []
            command = shlex.join(["surefoot", "resume", str(observer.folder.path), *code])
            say(f"Interrupted. Go on with: {command}")
        raise
    if run.path:  # of several hosts, only the first has the files
        outcome = _seeds_lines(run) if isinstance(run, Seeds) else _run_lines(run)
        say(*outcome, "", *_next_steps(run, given))
    return run.summary()


def _run_lines(run: Run) -> list[str]:
    summary = run.summary()
    return [
        f"Trained for {run.steps:,} steps in {run.seconds:.1f} s",
        *(evaluation_lines(run.evaluation) if run.evaluation else []),
        *outcome_sentences(summary),
        *([_stationarity_line(run.stationarity)] if run.log.traits["plain_gradient"] else []),
        f"Saved in {run.path}",
        "",
        *(finding_lines(summary["findings"]) or coverage_lines(summary)),
    ]


def _seeds_lines(seeds: Seeds) -> list[str]:
    def line(run: Run) -> str:
        codes = "".join(f" [{each.code}]" for each in run.findings)
        mean = run.evaluation.mean if run.evaluation else None
        lead = run.comparisons.get("reference")
        compared = f", {number(lead.mean)} over your reference" if lead else ""
        return f"seed {run.settings.seed}: {number(mean)}{compared}{codes}"

    one_of_each = {each.code: each for run in seeds.runs for each in run.findings}.values()
    return [
        f"Trained for {seeds.steps:,} steps in all in {seeds.seconds:.1f} s",
        *map(line, seeds.runs),
        *([across_seeds_line(seeds.evaluation)] if seeds.evaluation else []),
        f"Saved in {seeds.path}",
        "",
        *(finding_lines(map(vars, one_of_each)) or coverage_lines(seeds.runs[0].summary())),
    ]


def _next_steps(result: Run | Seeds, given: Mapping[str, Any]) -> list[str]:
    run = result.runs[0] if isinstance(result, Seeds) else result
    examined = {**given, "env": given.get("eval_env") or given.get("env")}
    code = code_flags(examined, "env", "wrappers", "actor")
    command = ["surefoot", "eval", str(result.path), "--episodes", "100", *code]
    actor = f", actor={given['actor']!r}" if given.get("actor") else ""
    mask = ", mask=mask" if run.policy.saw_masks and not run.policy.observations.holds_mask else ""
    call = f"step(obs, state{mask})" if run.policy.lstm_size else f"act(obs{mask})"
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
