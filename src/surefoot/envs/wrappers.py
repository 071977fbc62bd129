"""The `wrappers` setting: functions from an env to an env, or their names."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym

from surefoot.errors import SettingError, suggestion
from surefoot.user_code import Code, is_code_name, resolve_function

VECTOR_ADVICE = "On a vector env, use the wrappers in gymnasium.wrappers.vector."


def wrapped(env: Any, wrappers: Sequence[Callable[[Any], Any]]) -> Any:
    if wrappers and not isinstance(env, gym.Env | gym.vector.VectorEnv):
        raise SettingError(f"wrappers need a Gymnasium env, but got {type(env).__name__}.")
    for wrapper in wrappers:
        kind = (
            wrapper.args[0] if isinstance(wrapper, partial) and wrapper.func is _wrap else wrapper
        )
        is_vector = isinstance(env, gym.vector.VectorEnv)
        if is_vector and isinstance(kind, type) and issubclass(kind, gym.Wrapper):
            raise SettingError(f"{kind.__name__} is for one env. {VECTOR_ADVICE}")
        env = wrapper(env)
    return env


def resolve_wrapper(wrapper: Code) -> Callable[[Any], Any]:
    return _wrapper_named(wrapper) if isinstance(wrapper, str) else wrapper


def is_safe_to_repeat(wrapper: object) -> bool:
    """Whether a run's files may choose it: Gymnasium's own, unless it writes files."""
    if not isinstance(wrapper, str):
        return False
    name = wrapper.partition("(")[0].strip()
    return name in gym.wrappers.__all__ and name != "RecordVideo"


def _wrapper_named(text: str) -> Callable[[Any], Any]:
    """`Name`, `module:Name` or `file.py:Name`, with any literal arguments in brackets."""
    name, bracket, rest = (part.strip() for part in text.partition("("))
    try:
        call = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError(text)
        arguments = [ast.literal_eval(each) for each in call.args]
        keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError) as error:
        raise SettingError(
            f"A wrapper's arguments must be plain values, as in FrameStackObservation(4), "
            f"but got {text!r}."
        ) from error
    if is_code_name(name):
        wrapper = resolve_function(name)
    elif "." in name:
        wrapper = resolve_function(":".join(name.rsplit(".", 1)))
    elif name in gym.wrappers.__all__:
        wrapper = getattr(gym.wrappers, name)
    else:
        hint = suggestion(name, gym.wrappers.__all__) or " For your own, give file.py:Name."
        raise SettingError(f"Gymnasium has no wrapper {name!r}.{hint}")
    return partial(_wrap, wrapper, text, arguments, keywords)


def _wrap(wrapper: Any, text: str, arguments: list[Any], keywords: dict[str, Any], env: Any) -> Any:
    try:
        return wrapper(env, *arguments, **keywords)
    except TypeError as error:
        if "argument" not in str(error):
            raise
        raise SettingError(f"The wrapper {text} has the wrong arguments: {error}") from error
