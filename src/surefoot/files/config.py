"""What `config.json` records of a run, and how far it is trusted: it never chooses any code."""

import json
import platform
from collections.abc import Mapping
from dataclasses import fields
from importlib.metadata import version
from typing import Any

import jax

from surefoot.env_names import imports_user_code
from surefoot.errors import SettingError
from surefoot.parts.envs.wrappers import is_safe_to_repeat
from surefoot.settings import Settings

_PACKAGES = ("surefoot", "jax", "equinox", "optax", "gymnasium", "numpy")
_OBJECT = "python_object"
_EXAMPLES = {
    "env": "file.py:factory",
    "eval_env": "file.py:factory",
    "env_kwargs": "NAME=VALUE",
    "wrappers": "file.py:Name",
    "actor": "file.py:function",
    "critic": "file.py:function",
}


def config_of(env: Any, settings: Settings, continuous_actions: int = 0) -> dict[str, Any]:
    values = {each.name: getattr(settings, each.name) for each in fields(settings)}
    values |= {
        name: _recorded(values[name]) for name in ("eval_env", "actor", "critic", "callback")
    }
    values["wrappers"] = list(map(_recorded, settings.wrappers))
    if settings.env_kwargs:
        values["env_kwargs"] = {name: _recorded(each) for name, each in settings.env_kwargs.items()}
    return {
        "env": _recorded(env),
        "settings": values,
        "continuous_actions": continuous_actions,
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in _PACKAGES},
    }


def repeated(config: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The run's `env` and settings, under those that are `given`.

    A callback is left behind. So is a cluster, since the files must not choose where code is sent.
    """
    recorded = config["settings"] | {"env": config.get("env"), "callback": None, "ray": None}
    if config["settings"].get("ray") and not given.get("ray"):
        recorded["workers"] = None
    if isinstance(devices := recorded.get("devices"), int) and devices > jax.device_count():
        recorded["devices"] = None
    trusted = {name: _trusted(name, recorded.get(name), given) for name in _EXAMPLES}
    return recorded | trusted | {name: value for name, value in given.items() if value is not None}


def evaluation_env(config: dict[str, Any], given: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """The env to evaluate on, with its keywords and wrappers."""
    settings, trained_on = config["settings"], config.get("env")
    name = _trusted("env", settings.get("eval_env") or trained_on, given)
    # A file may have been moved or named by another path; its function is still the same one.
    same = isinstance(trained_on, str) and _last_part(name) == _last_part(trained_on)
    kwargs = None
    if same and (given.get("env") or not settings.get("eval_env")):
        kwargs = _trusted("env_kwargs", settings.get("env_kwargs"), given)
    wrappers = _trusted("wrappers", settings.get("wrappers"), given)
    return name, given.get("env_kwargs") or kwargs, wrappers or ()


def _trusted(name: str, recorded: Any, given: Mapping[str, Any]) -> Any:
    if given.get(name) is not None:
        return given[name]
    if recorded is None and name != "env":
        return None
    if name in ("env", "eval_env"):
        safe = isinstance(recorded, str) and not imports_user_code(recorded)
    elif name == "wrappers":
        safe = all(map(is_safe_to_repeat, recorded))
    elif name == "env_kwargs":
        safe = not any(isinstance(each, dict) and _OBJECT in each for each in recorded.values())
    else:
        safe = False
    if not safe:
        raise SettingError(
            f"This run's {name} is your own code or a Python object, recorded as {recorded!r}. "
            "A run's files never choose what is imported, so give it again: "
            f"--{name.replace('_', '-')} {_EXAMPLES[name]}, or {name}= in Python."
        )
    return recorded


def _last_part(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2] if imports_user_code(name) else name


def _recorded(value: Any) -> Any:
    """The value if JSON keeps its meaning, or else only the name of its kind."""
    try:
        if json.loads(json.dumps(value, allow_nan=False)) == _with_lists(value):
            return value
    except (TypeError, ValueError):
        pass
    return {_OBJECT: getattr(value, "__qualname__", type(value).__qualname__)}


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return [_with_lists(item) for item in value] if isinstance(value, list | tuple) else value
