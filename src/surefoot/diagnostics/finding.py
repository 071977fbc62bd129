"""A finding, and the command that follows its advice."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from surefoot.diagnostics.run_log import RunLog
from surefoot.envs.wrappers import is_safe_to_repeat
from surefoot.io.config import decoded, object_name
from surefoot.user_code import is_code_name

CODE_SETTINGS = ("env", "eval_env", "wrappers", "algo", "actor", "critic", "reference")

_CONSTANTS = ("true", "false", "none", "null", "nan", "infinity")


@dataclass(frozen=True)
class Finding:
    """One reason why a run went badly."""

    code: str
    """Such as `step-too-large`."""
    message: str
    """The evidence."""
    advice: str
    """What to try. It ends with the command, if there is one."""
    settings: dict[str, Any]
    """The advice as keywords for `train`. None stands for leaving one out."""
    command: str | None = None
    """For a shell. It is a Python call if the run was given objects, and names them."""


def finding_with(log: RunLog, code: str, message: str, purpose: str, **changes: Any) -> Finding:
    if not changes:
        return Finding(code, message, f"{purpose}.", changes)
    command = _command(log, changes)
    return Finding(code, message, f"{purpose}: {command}", changes, command)


def code_flags(values: Mapping[str, Any], *names: str) -> list[str]:
    """The flags that a later command needs again, since a run's files choose no code."""
    return _flags(_own_code(values, names))


def _own_code(values: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    def is_own(name: str, value: Any) -> bool:
        if name == "wrappers":
            return not all(map(is_safe_to_repeat, value))
        return not isinstance(value, str) or is_code_name(value)

    return {name: values[name] for name in names if values.get(name) and is_own(name, values[name])}


def _command(log: RunLog, changes: dict[str, Any]) -> str:
    """More steps go on from the saved run. Anything else trains anew, with what the user gave."""
    recorded = log.settings | {"env": log.config.get("env")}
    subject: Any
    if log.path and {name for name, value in changes.items() if value is not None} == {"steps"}:
        verb, subject = "resume", log.path
        values = {"steps": changes["steps"]} | _own_code(recorded, CODE_SETTINGS)
    else:
        verb, subject = "train", recorded["env"]
        names = dict.fromkeys([*log.given, "steps", *["seed"] * bool(recorded["seed"])])
        values = {name: recorded.get(name) for name in names} | changes
    values = decoded({name: value for name, value in values.items() if value is not None})
    if not _has_object([subject, values]):
        return shlex.join(["surefoot", verb, str(subject), *_flags(values)])
    keywords = (f"{name}={_python(value)}" for name, value in values.items())
    return f"surefoot.{verb}({', '.join([_python(subject), *keywords])})"


def _flags(values: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in values.items():
        words.append(f"--{name.replace('_', '-')}")
        if isinstance(value, dict):
            words += [f"{key}={_literal(each)}" for key, each in value.items()]
        elif value is not True:
            words += map(str, value if isinstance(value, list | tuple) else [value])
    return words


def _literal(value: object) -> str:
    """A plain word needs no quotes, unless it would be read back as something else."""
    is_word = isinstance(value, str) and value.isidentifier()
    return str(value) if is_word and str(value).lower() not in _CONSTANTS else repr(value)


def _has_object(value: Any) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return object_name(value) is not None or any(map(_has_object, parts))


def _python(value: Any) -> str:
    if (name := object_name(value)) is not None:
        name = name.rpartition(".")[2]
        return name if name.isidentifier() else "..."
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_python(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(_python, value))}]" if isinstance(value, list) else repr(value)
