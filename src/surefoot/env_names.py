"""From the name of an env, or of other code of the user's, to the thing itself."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from surefoot.errors import EnvError, SettingError, suggestion

# Gymnasium's subpackages that need a simulator. Our extras have the same names.
_EXTRAS = ("mujoco", "box2d")
_ATARI_ID = re.compile(r"ALE/.*|.*NoFrameskip-v\d")
_ATARI_FRAMES = 4

stand_ins: dict[Path, Path] = {}
"""In a worker on another machine, where the parent's files have been put."""


def factory_named(name: str) -> Callable[..., Any]:
    """`name` is `file.py:factory`, `module:Id` or a Gymnasium id."""
    if name.endswith(".py"):
        raise EnvError(f"Name the function that builds the env, as in {name}:make_env.")
    where, _, what = name.rpartition(":")
    if where.endswith(".py"):
        return object_named(name)
    if where and callable(found := getattr(_import_module(where), what, None)):
        return partial(_make_gymnasium, what) if what in gym.registry else found
    return partial(_make_atari if _ATARI_ID.fullmatch(what) else _make_gymnasium, what)


def object_named(name: str) -> Callable[..., Any]:
    """The function or class `file.py:name` or `module:name`."""
    where, _, what = name.rpartition(":")
    if not where:
        raise SettingError(f"Expected file.py:name or module:name, but got {name!r}.")
    module = _import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    if not callable(found := getattr(module, what, None)):
        callables = [each for each, value in vars(module).items() if callable(value)]
        raise EnvError(f"{where} has no function {what!r}.{suggestion(what, callables)}")
    return found


def extra_module(module: str, purpose: str, requirements: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise EnvError(
            f"{purpose} need a package that is missing. Install it with: pip install {requirements}"
        ) from error


def build(factory: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        return factory(**kwargs)
    except TypeError as error:
        if any(repr(name) in str(error) for name in kwargs):
            raise SettingError(f"The env refuses these env_kwargs: {error}") from error
        raise


def imports_user_code(name: str) -> bool:
    return ":" in name


def _make_gymnasium(env_id: str, **kwargs: Any) -> gym.Env[Any, Any]:
    try:
        return gym.make(env_id, **{"disable_env_checker": True, **kwargs})
    except gym.error.DependencyNotInstalled as error:
        entry_point = str(getattr(gym.registry.get(env_id), "entry_point", ""))
        for extra in _EXTRAS:
            if f".{extra}." in entry_point:
                raise EnvError(
                    f"{env_id} needs the {extra!r} extra. "
                    f"Install it with: pip install 'gymnasium[{extra}]'"
                ) from error
        raise EnvError(f"{env_id} needs a missing package: {error}") from error
    except gym.error.Error as error:
        if env_id in gym.registry:
            raise
        # Sorted, so that of several versions that are equally near the newest is offered.
        hint = suggestion(env_id, sorted(gym.registry))
        hint = hint or " For your own env, give file.py:factory or module:Id."
        raise EnvError(f"Unknown env {env_id!r}.{hint}") from error


def _make_atari(env_id: str, **kwargs: Any) -> gym.Env[Any, Any]:
    """With the usual preprocessing, except that rewards and lives are left as the game has them."""
    for module in ("ale_py", "cv2"):
        extra_module(module, "Atari games", "ale-py opencv-python-headless")
    if kwargs.get("obs_type") == "ram":
        return _make_gymnasium(env_id, **kwargs)
    skip = kwargs.pop("frameskip", _ATARI_FRAMES)
    env = _make_gymnasium(env_id, **{"obs_type": "grayscale", **kwargs, "frameskip": 1})
    game: Any = env.unwrapped
    longest = game.ale.getInt("max_num_frames_per_episode") // skip
    env = gym.wrappers.AtariPreprocessing(env, frame_skip=skip)
    env = gym.wrappers.FrameStackObservation(env, _ATARI_FRAMES)
    return gym.wrappers.TimeLimit(env, longest) if longest else env


def _import_module(module: str) -> Any:
    # An installed command, unlike `python`, does not look in the working directory.
    _make_importable(Path.cwd())
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise EnvError(f"There is no module {module!r}. Install it, or check its name.") from error


def _import_file(path: Path) -> Any:
    path = stand_ins.get(path.resolve(), path)
    if not path.is_file():
        raise EnvError(f"There is no file {path}.")
    _make_importable(path.resolve().parent)
    spec = importlib.util.spec_from_file_location(f"_surefoot_env_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    # Dataclasses in the file look their module up by name.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
