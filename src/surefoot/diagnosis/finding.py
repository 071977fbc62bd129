"""What a diagnosis consists of."""

import shlex
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    """The evidence."""
    advice: str
    settings: dict[str, Any]
    """The advice as keywords for `train`. None stands for leaving one out."""


def advised(code: str, message: str, purpose: str, **settings: Any) -> Finding:
    given = [_flag(name, value) for name, value in settings.items() if value is not None]
    dropped = [_flag(name, True) for name, value in settings.items() if value is None]
    without = f", and without {' and '.join(dropped)}" if dropped else ""
    return Finding(code, message, f"{purpose}: train with {' '.join(given)}{without}.", settings)


def _flag(name: str, value: Any) -> str:
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, dict):
        return shlex.join([flag, *(f"{key}={each!r}" for key, each in value.items())])
    return flag if value is True else f"{flag} {value}"
