"""The commands' arguments, and how their text is read."""

import ast
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import tyro
from tyro.conf import Positional, arg
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from surefoot.settings import EvaluationSettings, Settings, SolveSettings


@dataclass(frozen=True, kw_only=True)
class _Output:
    json: bool = False
    """Print one JSON object, and nothing else, on standard output."""


@dataclass(frozen=True, kw_only=True)
class Train(_Output, Settings):
    """Train a policy, evaluate it and save the run. Settings left out are chosen for you."""

    env: Annotated[Positional[str], arg(metavar="ENV")]
    """A Gymnasium id, module:Id, file.py:factory, gymnax/ID, or a finite MDP's JSON or NPZ file."""
    out: Path | None = None
    """A new folder for the run. Left out, a numbered one under runs/."""


@dataclass(frozen=True, kw_only=True)
class Eval(_Output, EvaluationSettings):
    """Evaluate a saved policy on fresh episodes."""

    run: Annotated[Positional[Path], arg(metavar="RUN")]
    """The run's folder."""
    env: str | None = None
    """Evaluate on this env. Needed where the run's env is your own code."""


@dataclass(frozen=True, kw_only=True)
class Solve(_Output, SolveSettings):
    """Analyse a finite MDP exactly: its optimum, its constants, their step and its bound."""

    mdp: Annotated[Positional[str], arg(metavar="MDP")]
    """A JSON or NPZ file, a toy-text Gymnasium id, file.py:factory, or corridor."""


Command: TypeAlias = Train | Eval | Solve


def parse(arguments: Sequence[str]) -> Command:
    registry = ConstructorRegistry()
    registry.primitive_rule(_reader_for)
    return tyro.cli(
        Command,
        prog="surefoot",
        description="Policy-gradient reinforcement learning that measures its own step size.",
        args=arguments or ["--help"],
        config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
        registry=registry,
    )


def _reader_for(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    if info.type == int | str | None:
        # Left as text: the setting's own check reads 200k and 2e5.
        return _reader("N", 1, lambda words: words[0])
    if info.type == dict[str, Any] | None:
        return _reader("NAME=VALUE ...", "*", _keywords)
    if info.type == tuple[int, ...] | None:
        return _reader("INT ...", "*", lambda words: tuple(map(int, _split(words))))
    if info.type == tuple[str, ...]:
        return _reader("KEY ...", "*", lambda words: tuple(_split(words)))
    return None


def _reader(
    metavar: str, nargs: Any, read: Callable[[list[str]], Any]
) -> PrimitiveConstructorSpec[Any]:
    return PrimitiveConstructorSpec(
        nargs, metavar, read, is_instance=lambda _: True, str_from_instance=lambda _: ["None"]
    )


def _split(words: list[str]) -> list[str]:
    """Items may be separated by spaces or commas."""
    return [item.strip() for word in words for item in word.split(",") if item.strip()]


def _keywords(words: list[str]) -> dict[str, Any]:
    if len(words) == 1 and words[0].lstrip().startswith("{"):
        return _literal(words[0])
    for word in words:
        if "=" not in word:
            raise ValueError(f"expected name=value, but got {word!r}")
    return {name: _literal(value) for name, _, value in (word.partition("=") for word in words)}


def _literal(text: str) -> Any:
    """A value as JSON or Python writes it, or else the text itself."""
    for read in (json.loads, ast.literal_eval):
        try:
            return read(text)
        except (ValueError, SyntaxError):
            continue
    return text
