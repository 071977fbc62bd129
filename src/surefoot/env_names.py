"""From the name of an env to the function that builds it."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym

from surefoot.errors import EnvError, SettingError, suggestion
from surefoot.user_code import import_extra, import_user_module, resolve_function

# Gymnasium's subpackages that need a simulator. Our extras have the same names.
_EXTRAS = {"mujoco": "pip install", "box2d": "pip install swig && pip install"}
_ATARI_ID = re.compile(r"ALE/.*|.*NoFrameskip-v\d")
_ATARI_FRAMES, _ATARI_NOOPS = 4, 30


def factory_named(name: str) -> Callable[..., Any]:
    """`name` is `file.py:factory`, `module:Id` or a Gymnasium id."""
    if name.endswith(".py"):
        raise EnvError(f"Name the function that builds the env, as in {name}:make_env.")
    where, _, what = name.rpartition(":")
    if where.endswith(".py"):
        return resolve_function(name)
    if where and callable(found := getattr(import_user_module(where), what, None)):
        return partial(_make_gymnasium, what) if what in gym.registry else found
    return partial(_make_atari if _ATARI_ID.fullmatch(what) else _make_gymnasium, what)


def build(factory: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        return factory(**kwargs)
    except TypeError as error:
        if any(repr(name) in str(error) for name in kwargs):
            raise SettingError(f"The env refuses these env_kwargs: {error}") from error
        raise


def _make_gymnasium(env_id: str, **kwargs: Any) -> gym.Env[Any, Any]:
    try:
        return gym.make(env_id, **{"disable_env_checker": True, **kwargs})
    except gym.error.DependencyNotInstalled as error:
        entry_point = str(getattr(gym.registry.get(env_id), "entry_point", ""))
        for extra, command in _EXTRAS.items():
            if f".{extra}." in entry_point:
                raise EnvError(
                    f"{env_id} needs the {extra!r} extra. "
                    f"Install it with: {command} 'gymnasium[{extra}]'"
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
        import_extra(module, "Atari games", "ale-py opencv-python-headless")
    if kwargs.get("obs_type") == "ram":
        return _make_gymnasium(env_id, **kwargs)
    skip, limit = kwargs.pop("frameskip", _ATARI_FRAMES), kwargs.pop("max_episode_steps", None)
    # A range of skips is drawn by the game itself, and its frames are then not pooled.
    own, pooled = (1, skip) if isinstance(skip, int) else (tuple(skip), 1)
    env = _make_gymnasium(env_id, **{"obs_type": "grayscale", **kwargs, "frameskip": own})
    game: Any = env.unwrapped
    has_noop = not kwargs.get("continuous") and game.get_action_meanings()[0] == "NOOP"
    env = gym.wrappers.AtariPreprocessing(env, _ATARI_NOOPS * has_noop, pooled)
    env = gym.wrappers.FrameStackObservation(env, _ATARI_FRAMES)
    longest = game.ale.getInt("max_num_frames_per_episode") // (pooled if own == 1 else skip[0])
    limits = [each for each in (limit, longest) if each and each > 0]
    return gym.wrappers.TimeLimit(env, min(limits)) if limits else env
