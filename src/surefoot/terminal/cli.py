"""The `surefoot` command."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, TextIO

from surefoot.errors import SurefootError
from surefoot.settings import EvaluationSettings, Kind, Settings, SolveSettings, validated
from surefoot.terminal.flags import Command, Eval, Solve, Train, parse

_USER_MISTAKE = 2
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    command = parse(sys.argv[1:] if arguments is None else arguments)
    result_stream = _reserve_standard_output() if command.json else None
    try:
        result = _carry_out(command)
    except SurefootError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(_USER_MISTAKE)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    if result_stream:
        with result_stream:
            print(json.dumps(result, allow_nan=False), file=result_stream)


def _carry_out(command: Command) -> dict[str, Any]:
    # Each command is imported after its settings are checked: a mistake need not wait for JAX.
    match command:
        case Train():
            settings = _settings_in(command, Settings)
            from surefoot.terminal.train import train

            return train(command.env, settings, command.out)
        case Eval():
            plan = _settings_in(command, EvaluationSettings)
            from surefoot.terminal.evaluate import evaluate

            return evaluate(command.run, command.env, plan)
        case Solve():
            question = _settings_in(command, SolveSettings)
            from surefoot.terminal.solve import solve

            return solve(command.mdp, question)


def _settings_in(command: Command, kind: type[Kind]) -> Kind:
    return validated(kind, {each.name: getattr(command, each.name) for each in fields(kind)})


def _reserve_standard_output() -> TextIO:
    """Send all else that is printed, even by a simulator's C code, to standard error."""
    reserved = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return reserved
