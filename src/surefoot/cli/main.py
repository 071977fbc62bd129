"""The `surefoot` command."""

import json
import signal
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from surefoot import checks
from surefoot.cli import flags, terminal
from surefoot.cli.settings_file import read_settings
from surefoot.errors import SettingError, SurefootError
from surefoot.process import public_call
from surefoot.settings import EvaluationSettings, Settings, SolveSettings, validated

_USER_MISTAKE = 2


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        terminal.configure_process()
        arguments = sys.argv[1:]
    command = flags.parse(arguments)
    result_stream = terminal.reserve_standard_output() if command.json else None
    try:
        with public_call():
            result = _run(command, arguments)
    except SurefootError as error:
        terminal.say(f"error: {error}", file=sys.stderr)
        sys.exit(_USER_MISTAKE)
    except KeyboardInterrupt:
        sys.exit(terminal.SIGNALLED + signal.SIGINT)
    if result_stream:
        with result_stream:
            print(json.dumps(result, allow_nan=False), file=result_stream)


def _run(command: flags.Command, arguments: Sequence[str]) -> dict[str, Any]:
    # Each command is imported after its settings are checked: a mistake need not wait for JAX.
    match command:
        case flags.Train():
            env, settings, out = _training_job(command, arguments)
            settings = replace(settings, devices=_join(command.hosts) or settings.devices)
            from surefoot.cli.train_command import train

            return train(env, settings, out)
        case flags.Resume():
            given = {k: v for k, v in vars(command).items() if k not in ("run", "json", "hosts")}
            given["devices"] = _join(command.hosts) or command.devices
            from surefoot.cli.train_command import resume

            return resume(command.run, given)
        case flags.Eval():
            plan = validated(EvaluationSettings, _values_for(EvaluationSettings, command))
            from surefoot.cli import commands

            run = commands.play if isinstance(command, flags.Play) else commands.evaluate
            return run(vars(command), plan)
        case flags.Report():
            if not command.runs:
                raise SettingError("Name the folder of at least one run.")
            from surefoot.cli.commands import report

            return report(command.runs, command.out)
        case flags.Export():
            from surefoot.cli.commands import export

            return export(vars(command), command.file)
        case flags.Solve():
            question = validated(SolveSettings, _values_for(SolveSettings, command))
            from surefoot.cli.solve_command import solve

            return solve(command.mdp, question)


def _training_job(
    command: flags.Train, arguments: Sequence[str]
) -> tuple[str, Settings, Path | None]:
    names = flags.typed(arguments) - {"config", "json", "hosts"} | (
        {"env"} if command.env else set()
    )
    values = {name: value for name, value in flags.values_of(command).items() if name in names}
    if command.config:
        values = read_settings(command.config, values)
    env, out = values.pop("env", None), values.pop("out", None)
    if env is None:
        raise SettingError("Name the env, as in: surefoot train CartPole-v1")
    out = out and Path(checks.path("out", out))
    return checks.text("env", env), validated(Settings, values), out


def _join(hosts: tuple[str, ...] | None) -> int | None:
    """The number of devices that the hosts have between them."""
    if hosts is None:
        return None
    import jax

    try:
        if hosts == ("auto",):
            jax.distributed.initialize()
        else:
            address, count, number = hosts
            jax.distributed.initialize(address, int(count), int(number))
    except ValueError as error:
        raise SettingError(
            "--hosts takes HOST:PORT COUNT NUMBER, or auto where JAX knows the cluster's manager. "
            f"With {' '.join(hosts)}: {error}"
        ) from error
    return jax.device_count()


def _values_for(kind: type, command: flags.Command) -> dict[str, Any]:
    return {each.name: getattr(command, each.name) for each in fields(kind)}
