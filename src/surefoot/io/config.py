"""What `config.json` records of a run, and how far it is trusted: it never chooses any code."""

import json
import platform
from collections.abc import Mapping
from dataclasses import fields
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from surefoot.algorithms.protocol import Algorithm, traits_of
from surefoot.envs.sources import EnvSpec
from surefoot.envs.wrappers import is_safe_to_repeat
from surefoot.errors import SettingError
from surefoot.settings import EnvLike, Settings
from surefoot.user_code import is_code_name

_PACKAGES = ("surefoot", "jax", "equinox", "optax", "gymnasium", "numpy")
_OBJECT, _TUPLE = "python_object", "python_tuple"
_KEYWORDS = ("env_kwargs", "eval_env_kwargs")
_EXAMPLES = dict.fromkeys(_KEYWORDS, "NAME=VALUE")
_EXAMPLES |= dict.fromkeys(("env", "eval_env"), "file.py:factory")
_EXAMPLES |= dict.fromkeys(("wrappers", "algo", "actor", "critic", "start_from"), "file.py:name")
_EXAMPLES |= {"demonstrations": "FILE.csv"}


def config_of(
    env: EnvLike, settings: Settings, algorithm: Algorithm[Any], spec: EnvSpec
) -> dict[str, Any]:
    values = {each.name: getattr(settings, each.name) for each in fields(settings)}
    for name in ("algo", "eval_env", "actor", "critic", "callback", "reference", "start_from"):
        values[name] = _as_json(values[name])
    if not isinstance(settings.demonstrations, str | None):
        values["demonstrations"] = {_OBJECT: "logged steps"}
    values["wrappers"] = list(map(_as_json, settings.wrappers))
    for name in filter(values.get, _KEYWORDS):
        values[name] = {key: _as_json(each) for key, each in values[name].items()}
    return {
        "env": _as_json(env),
        "settings": values,
        "algorithm": _describe(algorithm),
        "continuous_actions": spec.actions.continuous,
        "time_limit": spec.time_limit,
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in _PACKAGES},
    }


def env_name(config: dict[str, Any]) -> str:
    return object_name(env := config.get("env")) or str(env)


def object_name(recorded: object) -> str | None:
    """The name that stands for a Python object. None for any other value."""
    return str(recorded[_OBJECT]) if isinstance(recorded, dict) and _OBJECT in recorded else None


def given_names(settings: Settings) -> list[str]:
    """Of those that the user set, before any default has been filled in."""
    values = ((each, getattr(settings, each.name)) for each in fields(settings))
    return [
        each.name
        for each, value in values
        if value is not None and (each.default is None or value != each.default)
    ]


def repeat_settings(config: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The run's `env` and settings, under those that are `given`.

    A callback and a reference are dropped. So is a cluster: files must not choose where code goes.
    """
    recorded = config["settings"] | {"env": config.get("env")}
    recorded |= dict.fromkeys(("callback", "reference", "ray"))
    if config["settings"].get("ray") and not given.get("ray"):
        recorded["workers"] = None
    if isinstance(devices := recorded.get("devices"), int) and devices > jax.device_count():
        recorded["devices"] = None
    if given.get("env_kwargs") and _is_another_env(given.get("env"), config.get("env")):
        recorded["env_kwargs"] = None
    trusted = {name: _given_or_safe(name, recorded.get(name), given) for name in _EXAMPLES}
    return recorded | {name: value for name, value in given.items() if value is not None} | trusted


def require_same_algorithm(saved: dict[str, Any], config: dict[str, Any]) -> None:
    before, now = saved["algorithm"], json.loads(json.dumps(config["algorithm"]))
    pairs = {name: (value, now["fields"].get(name)) for name, value in before["fields"].items()}
    for name, (old, new) in ({"name": (before["name"], now["name"])} | pairs).items():
        if old != new:
            raise SettingError(
                f"A resumed run keeps its algo, whose {name} was {old!r} and is now {new!r}. "
                "To change it, train a new run with start_from."
            )


def evaluation_env(config: dict[str, Any], given: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """The env to evaluate on, with its keywords and wrappers."""
    settings, trained_on = config["settings"], config.get("env")
    other, changes = settings.get("eval_env"), settings.get("eval_env_kwargs") or {}
    name = _given_or_safe("env", other or trained_on, given)

    def is_named(recorded: object) -> bool:
        # A file may have been moved or named by another path; its function is still the same one.
        return isinstance(recorded, str) and _last_part(name) == _last_part(recorded)

    recorded = changes if is_named(other) else {}
    if is_named(trained_on) and not recorded and (given.get("env") or not other):
        recorded = (settings.get("env_kwargs") or {}) | ({} if other else changes)
    kwargs = _given_or_safe("env_kwargs", recorded or None, given)
    wrappers = _given_or_safe("wrappers", settings.get("wrappers"), given)
    return name, kwargs, wrappers or ()


def _given_or_safe(name: str, recorded: Any, given: Mapping[str, Any]) -> Any:
    if name in _KEYWORDS and recorded:
        recorded = decoded(recorded) | dict(given.get(name) or {})
    elif given.get(name) is not None:
        return given[name]
    if recorded is None and name != "env":
        return None
    if name in ("env", "eval_env", "algo", "start_from"):
        safe = isinstance(recorded, str) and not is_code_name(recorded)
    elif name == "demonstrations":
        safe = isinstance(recorded, str)
    elif name == "wrappers":
        safe = all(map(is_safe_to_repeat, recorded))
    elif name in _KEYWORDS:
        safe = not any(map(object_name, recorded.values()))
    else:
        safe = False
    if not safe:
        raise SettingError(
            f"This run's {name} is your own code or a Python object, recorded as {recorded!r}. "
            "A run's files never choose what is imported, so give it again: "
            f"--{name.replace('_', '-')} {_EXAMPLES[name]}, or {name}= in Python."
        )
    return recorded


def _describe(algorithm: Algorithm[Any]) -> dict[str, object]:
    traits = traits_of(algorithm)
    own = [f.name for f in getattr(algorithm, "__dataclass_fields__", {}).values() if f.repr]
    return {
        "name": type(algorithm).__name__,
        "fields": {n: _as_json(getattr(algorithm, n)) for n in own if n not in traits.settings},
        "settings": traits.settings,
        "whole_episodes": traits.whole_episodes,
        "plain_gradient": traits.plain_gradient,
    }


def _is_another_env(given: object, recorded: object) -> bool:
    are_named = isinstance(given, str) and isinstance(recorded, str)
    return are_named and _last_part(str(given)) != _last_part(str(recorded))


def _last_part(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2] if is_code_name(name) else name


def _as_json(value: object) -> object:
    """What reads back as an equal value of the same type, or else only the name of its kind."""
    try:
        return _encoded(value)
    except TypeError:
        return {_OBJECT: getattr(value, "__qualname__", type(value).__qualname__)}


def _encoded(value: Any) -> object:
    kind = type(value)
    if kind in (list, tuple):
        items = list(map(_encoded, value))
        return items if kind is list else {_TUPLE: items}
    if kind is dict and all(type(key) is str and key not in (_OBJECT, _TUPLE) for key in value):
        return {key: _encoded(item) for key, item in value.items()}
    if kind in (type(None), bool, int, str) or (kind in (float, np.float64) and np.isfinite(value)):
        return value
    raise TypeError(kind)


def decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(decoded, value))
    if isinstance(value, dict) and _TUPLE in value:
        return tuple(decoded(value[_TUPLE]))
    return {k: decoded(v) for k, v in value.items()} if isinstance(value, dict) else value
