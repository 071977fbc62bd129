"""What `config.json` records of a run, and how far it may be trusted to rebuild the env."""

import json
import platform
from dataclasses import fields
from importlib.metadata import version
from typing import Any

from surefoot.env_names import imports_user_code
from surefoot.errors import SettingError
from surefoot.settings import Settings

_PACKAGES = ("surefoot", "jax", "equinox", "optax", "gymnasium", "numpy")


def config_of(env: Any, settings: Settings) -> dict[str, Any]:
    values = {each.name: getattr(settings, each.name) for each in fields(settings)}
    if settings.eval_env is not None:
        values["eval_env"] = _recorded(settings.eval_env)
    if settings.env_kwargs:
        values["env_kwargs"] = {
            name: _recorded(kwarg) for name, kwarg in settings.env_kwargs.items()
        }
    return {
        "env": _recorded(env),
        "settings": values,
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in _PACKAGES},
    }


def evaluation_env(config: dict[str, Any], given: str | None) -> tuple[str, dict[str, Any]]:
    """The name and keywords of the env to evaluate on. Only a `given` name may import code."""
    settings = config["settings"]
    name = given or settings.get("eval_env") or config.get("env")
    if not isinstance(name, str):
        raise SettingError(
            "This run's env was built in Python. Name it with --env file.py:factory."
        )
    if given is None and imports_user_code(name):
        raise SettingError(
            f"This run's env is your own code, recorded as {name!r}. A run's files never choose "
            "what is imported, so name it with --env."
        )
    # A file may have been moved or named by another path; its function is still the same one.
    trained_on = config.get("env")
    same = isinstance(trained_on, str) and _last_part(name) == _last_part(trained_on)
    if not same or (given is None and settings.get("eval_env")):
        return name, {}
    kwargs = settings.get("env_kwargs") or {}
    for keyword, value in kwargs.items():
        if isinstance(value, dict) and "python_object" in value:
            raise SettingError(
                f"env_kwargs[{keyword!r}] was a Python object, which a run cannot store. "
                "Build the env in a function, and name it with --env file.py:factory."
            )
    return name, kwargs


def _last_part(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2] if imports_user_code(name) else name


def _recorded(value: Any) -> Any:
    """The value if JSON keeps its meaning, or else only the name of its kind."""
    try:
        if json.loads(json.dumps(value, allow_nan=False)) == _with_lists(value):
            return value
    except (TypeError, ValueError):
        pass
    return {"python_object": getattr(value, "__qualname__", type(value).__qualname__)}


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return [_with_lists(item) for item in value] if isinstance(value, list | tuple) else value
