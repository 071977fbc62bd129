"""The `surefoot` command."""

import json
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TextIO

from surefoot import checks
from surefoot.errors import SettingError, SurefootError
from surefoot.files.settings_file import read_settings
from surefoot.settings import (
    RESUMABLE,
    EvaluationSettings,
    Kind,
    Settings,
    SolveSettings,
    validated,
)
from surefoot.terminal.flags import (
    Command,
    Eval,
    Export,
    Play,
    Report,
    Resume,
    Solve,
    Train,
    parse,
    typed,
)

_USER_MISTAKE = 2
_SIGNALLED = 128


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        _take_over_process()
        arguments = sys.argv[1:]
    command = parse(arguments)
    result_stream = _reserve_standard_output() if command.json else None
    try:
        result = _carry_out(command, arguments)
    except SurefootError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(_USER_MISTAKE)
    except KeyboardInterrupt:
        sys.exit(_SIGNALLED + signal.SIGINT)
    if result_stream:
        with result_stream:
            print(json.dumps(result, allow_nan=False), file=result_stream)


def _carry_out(command: Command, arguments: Sequence[str]) -> dict[str, Any]:
    # Each command is imported after its settings are checked: a mistake need not wait for JAX.
    match command:
        case Train():
            env, settings, out = _training_job(command, arguments)
            settings = replace(settings, devices=_join(command.hosts) or settings.devices)
            from surefoot.terminal.train import train

            return train(env, settings, out)
        case Resume():
            given = {name: vars(command)[name] for name in ("env", *RESUMABLE)}
            given["devices"] = _join(command.hosts) or command.devices
            from surefoot.terminal.train import resume

            return resume(command.run, given)
        case Eval():
            plan = _settings_in(command, EvaluationSettings)
            from surefoot.terminal import saved

            return (saved.play if isinstance(command, Play) else saved.evaluate)(
                vars(command), plan
            )
        case Report():
            if not command.runs:
                raise SettingError("Name the folder of at least one run.")
            from surefoot.terminal.report import report

            return report(command.runs, command.out)
        case Export():
            from surefoot.terminal.saved import export

            return export(vars(command), command.file)
        case Solve():
            question = _settings_in(command, SolveSettings)
            from surefoot.terminal.solve import solve

            return solve(command.mdp, question)


def _training_job(command: Train, arguments: Sequence[str]) -> tuple[str, Settings, Path | None]:
    names = typed(arguments) - {"config", "json", "hosts"} | ({"env"} if command.env else set())
    values = {name: value for name, value in vars(command).items() if name in names}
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


def _settings_in(command: Command, kind: type[Kind]) -> Kind:
    return validated(kind, {each.name: getattr(command, each.name) for each in fields(kind)})


def _take_over_process() -> None:
    """What only a program may do, and a library may not."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNALLED + number))
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"


def _reserve_standard_output() -> TextIO:
    """Send all else that is printed, even by a simulator's C code, to standard error."""
    reserved = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return reserved
