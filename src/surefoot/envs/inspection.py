"""What a Gymnasium env's wrappers and settings say of it, and whether it is already playing."""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from surefoot.envs.observations import MASK_METHOD
from surefoot.errors import EnvError

_ALE_FRAMES, _ALE_FRAME_SKIP = 108_000, 4  # its vector env's defaults
_playing: WeakValueDictionary[int, Any] = WeakValueDictionary()


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the env itself."""
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers(env.env)


def has_sub_envs(env: Any) -> bool:
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def time_limit(env: Any) -> int | None:
    """The most steps that an episode can have. An env that was wrapped by hand has no spec."""
    if has_sub_envs(env):
        limits = _of_sub_envs(env, "_max_episode_steps")
        return max(limits, default=None)
    if not isinstance(inner := env.unwrapped, gym.vector.VectorEnv):
        wrappers = (each for each in layers(env) if isinstance(each, gym.wrappers.TimeLimit))
        return min((each._max_episode_steps for each in wrappers), default=None)
    given = getattr(inner.spec, "kwargs", {})
    if _is_ale_vector(inner):
        frames = given.get("max_num_frames_per_episode", _ALE_FRAMES)
        return frames // given.get("frameskip", _ALE_FRAME_SKIP)
    declared = given.get("max_episode_steps", getattr(inner.spec, "max_episode_steps", None))
    return getattr(inner, "max_episode_steps", declared)


def emulator_of(env: Any) -> Any:
    """Atari's, or None."""
    ale = getattr(env.unwrapped, "ale", None)
    return ale if hasattr(ale, "cloneState") else None


def mask_reader(env: Any) -> Callable[[], Any] | None:
    """Reads `action_masks`, be it a method, a property or an attribute. Look after a reset."""
    for layer in layers(env):
        if hasattr(layer, MASK_METHOD):
            found = getattr(layer, MASK_METHOD)
            return found if callable(found) else lambda: getattr(layer, MASK_METHOD)  # noqa: B023
    if has_sub_envs(env) and _of_sub_envs(env, MASK_METHOD):
        return lambda: list(env.unwrapped.call(MASK_METHOD))
    return None


def require_raw_values(env: Any) -> None:
    """Refuse an env whose observations or rewards are not what a saved policy will meet."""
    switch = "update_running_mean"
    adapting = [type(each).__name__ for each in layers(env) if getattr(each, switch, False)]
    if adapting or (has_sub_envs(env) and any(_of_sub_envs(env, switch))):
        name = adapting[0] if adapting else "NormalizeObservation or NormalizeReward"
        raise EnvError(
            f"Remove {name}: Surefoot does its job. Observations and rewards are scaled as "
            "it learns, so that the saved policy acts on raw observations and returns are true."
        )
    if _is_ale_vector(inner := env.unwrapped):
        if "reward_clipping" not in getattr(inner.spec, "kwargs", {}):
            raise EnvError(
                "ALE's vector env clips rewards by default, so returns would not be the game's "
                "score. Build it with gymnasium.make_vec(..., reward_clipping=False), or pass the "
                "game's id instead."
            )
        if inner.batch_size != inner.num_envs:
            raise EnvError("ALE's batch_size must equal its num_envs. Leave batch_size out.")


def require_idle(env: Any) -> None:
    if any(id(each) in _playing for each in _simulators(env)):
        raise EnvError(
            "This env instance is in the middle of training or of another evaluation, and "
            "stepping it here would spoil those episodes. Use another instance, or its id."
        )


def mark_playing(env: Any, is_playing: bool) -> None:
    for each in _simulators(env):
        if is_playing:
            _playing[id(each)] = each
        else:
            _playing.pop(id(each), None)


def _simulators(env: Any) -> list[Any]:
    inner = env.unwrapped
    sub_envs = inner.envs if isinstance(inner, SyncVectorEnv) else ()
    return [inner, *(each.unwrapped for each in sub_envs)]


def _of_sub_envs(env: Any, name: str) -> tuple[Any, ...]:
    """Empty unless they all have it."""
    inner = env.unwrapped
    return inner.call(name) if all(inner.call("has_wrapper_attr", name)) else ()


def _is_ale_vector(env: Any) -> bool:
    return any(kind.__name__ == "AtariVectorEnv" for kind in type(env).__mro__)
