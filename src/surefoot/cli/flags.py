"""The commands' arguments, and how their text is read."""

import ast
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_type_hints

import tyro
from tyro.conf import Positional, arg
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

import surefoot
from surefoot import settings
from surefoot.settings import EvaluationSettings, SolveSettings


@dataclass(frozen=True, kw_only=True)
class _Output:
    json: bool = False
    """Print one JSON object, and nothing else, on standard output."""


@dataclass(frozen=True, kw_only=True)
class _Saved(_Output):
    run: Annotated[Positional[Path], arg(metavar="RUN")]
    """The run's folder."""
    actor: str | None = None
    """Needed where the run's actor is your own network."""


@dataclass(frozen=True, kw_only=True)
class _WithEnv(_Saved):
    env: str | None = None
    """Use this env. Needed where the run's env is your own code."""
    env_kwargs: dict[str, Any] | None = None
    """Use these, in place of the run's of the same names."""
    wrappers: tuple[str, ...] | None = None
    """Use these. Needed where the run's wrappers are not Gymnasium's own."""


@dataclass(frozen=True, kw_only=True)
class _WhichPolicy:
    last: bool = False
    """Take the last iterate, instead of the policy that the run's evaluations chose."""
    best: bool = False
    """Take the policy with the highest training return instead."""
    stochastic: bool = False
    """Sample actions. Left out, a policy samples only if that evaluated clearly better."""
    greedy: bool = False
    """Take the likeliest actions."""


@dataclass(frozen=True, kw_only=True)
class _Hosts:
    hosts: tuple[str, ...] | None = None
    """Join other hosts: auto, or the first's HOST:PORT, their count, and this one's from 0."""


@dataclass(frozen=True, kw_only=True)
class Train(_Hosts, _Output):
    """Train a policy, evaluate it and save the run. Settings left out are chosen for you."""

    env: Annotated[Positional[str | None], arg(metavar="ENV")] = None
    """A Gymnasium id, module:Id, file.py:factory, gymnax/ID, brax/ID, envpool/ID, or a finite
    MDP's JSON or NPZ file."""
    out: Path | None = None
    """A new folder for the run. Left out, a numbered one under runs/."""
    config: Path | None = None
    """A TOML file of settings, or a run's config.json. Flags override it."""
    common: settings.CommonSettings
    env_and_evaluation: settings.EnvSettings
    stopping_and_watching: settings.MonitoringSettings
    network: settings.NetworkSettings
    parallelism: settings.ComputeSettings
    learning: settings.LearningSettings
    step_size: settings.StepSizeSettings


@dataclass(frozen=True, kw_only=True)
class Resume(_Hosts, _WithEnv):
    """Continue a run from its last checkpoint."""

    steps: int | str | None = None
    """A new total, or auto. Left out, the run's own budget."""
    updates: int | None = None
    """A new total in updates."""
    minutes: float | None = None
    """A new total in time."""
    target_return: float | None = None
    """Stop once the evaluated return reaches this."""
    workers: int | None = None
    """Processes that step a Gymnasium env. Left out, as in the run."""
    devices: int | None = None
    """Left out, the run's own number if there are that many."""
    ray: str | None = None
    """The run's cluster is not used unless it is named again."""
    callback: str | None = None
    """Called with each row of metrics. The run's own is not called unless it is named again."""
    algo: str | None = None
    """Needed where the run's algorithm is your own."""
    critic: str | None = None
    """Needed where the run's critic is your own network."""
    eval_env: str | None = None
    """Needed where the run's is your own code."""
    eval_env_kwargs: dict[str, Any] | None = None
    """Use these, in place of the run's of the same names."""
    reference: str | None = None
    """Your own rule to compare with. The run's own is not used unless it is named again."""
    start_from: str | None = None
    """Needed where it is your own code, and some seed has not begun."""
    eval_episodes: int | None = None
    """Episodes in the final evaluation. Left out, as in the run."""


@dataclass(frozen=True, kw_only=True)
class Eval(_WhichPolicy, _WithEnv, EvaluationSettings):
    """Evaluate a saved policy on fresh episodes."""

    trace: Path | None = None
    """Write every step to this CSV file."""


@dataclass(frozen=True, kw_only=True)
class Play(Eval):
    """Watch a saved policy in a window, or record it."""

    episodes: int = 1
    """How many episodes to play."""
    video: Path | None = None
    """Write this MP4 or GIF file, instead of opening a window."""


@dataclass(frozen=True, kw_only=True)
class Report(_Output):
    """Say why runs went as they did, in one HTML file that works offline."""

    runs: Annotated[Positional[tuple[Path, ...]], arg(metavar="RUN ...")]
    """Folders of runs, which may be under way. Several are compared."""
    out: Path | None = None
    """Left out, report.html in the run's folder, or here for several runs."""


@dataclass(frozen=True, kw_only=True)
class Export(_WhichPolicy, _Saved):
    """Write a saved policy as an ONNX model."""

    file: Annotated[Positional[Path], arg(metavar="FILE.onnx")]
    """The file to write."""


@dataclass(frozen=True, kw_only=True)
class Solve(_Output, SolveSettings):
    """Analyse a finite MDP exactly: its optimum, its constants, their step and its bound."""

    mdp: Annotated[Positional[str], arg(metavar="MDP")]
    """A JSON or NPZ file, a toy-text Gymnasium id, file.py:factory, or corridor."""


_AS_TEXT: dict[str, Any] = dict.fromkeys(
    ("eval_env", "actor", "critic", "callback", "reference", *settings.STARTS), str | None
)
_AS_TEXT |= {"algo": str | None, "wrappers": tuple[str, ...] | None}

Command = Train | Resume | Eval | Play | Report | Export | Solve


def parse(arguments: Sequence[str]) -> Command:
    registry = ConstructorRegistry()
    registry.primitive_rule(_reader_for)
    markers = tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone, tyro.conf.OmitArgPrefixes
    commands: Any = reduce(or_, map(_for_tyro, get_args(Command)))
    about: Any = {"prog": "surefoot", "description": surefoot.__doc__, "registry": registry}
    return tyro.cli(commands, args=arguments or ["--help"], config=markers, **about)


def values_of(command: object) -> dict[str, Any]:
    """Every flag's value by its name, whichever group it is in."""
    values: dict[str, Any] = {}
    for name, value in vars(command).items():
        values |= values_of(value) if is_dataclass(value) else {name: value}
    return values


def typed(arguments: Sequence[str]) -> set[str]:
    """The names of the flags that were given, even if with their default values."""
    flags = (word[2:].partition("=")[0] for word in arguments if word.startswith("--"))
    return {flag.replace("-", "_") for flag in flags}


def _for_tyro(kind: type) -> type:
    """A subclass in which code is text, and whose help shows only defaults that say something."""

    hints, declared = {}, get_type_hints(kind, include_extras=True)
    for each in fields(kind):
        hint = _AS_TEXT.get(each.name, declared[each.name])
        if isinstance(hint, type) and is_dataclass(hint):
            hint = _for_tyro(hint)
        elif any(each.default is blank for blank in (None, False, ())):
            hint = Annotated[hint, arg(help_behavior_hint="")]
        hints[each.name] = hint
    return type(kind.__name__, (kind,), {"__annotations__": hints, "__doc__": kind.__doc__})


def _reader_for(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    if info.type == int | str | None:
        # Left as text: the setting's own check reads 200k and 2e5.
        return _reader("N", 1, lambda words: words[0])
    if info.type == dict[str, Any] | None:
        return _reader("NAME=VALUE ...", "*", _keywords)
    if info.type == tuple[int, ...] | None:
        return _reader("INT ...", "*", lambda words: tuple(map(int, _split(words))))
    if info.type in (tuple[str, ...], tuple[str, ...] | None):
        return _reader("NAME ...", "*", lambda words: tuple(_split(words)))
    return None


def _reader(
    metavar: str, nargs: int | Literal["*"], read: Callable[[list[str]], Any]
) -> PrimitiveConstructorSpec[Any]:
    return PrimitiveConstructorSpec(
        nargs, metavar, read, is_instance=lambda _: True, str_from_instance=lambda _: ["None"]
    )


def _split(words: list[str]) -> list[str]:
    """Items may be separated by spaces, or by commas outside brackets."""
    items = (item for word in words for item in ([word] if "(" in word else word.split(",")))
    return [item.strip() for item in items if item.strip()]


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
        except ValueError, SyntaxError:
            continue
    return text
