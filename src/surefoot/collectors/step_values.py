"""The rewards, flags and logged values that a Gymnasium env gives, checked before any cast."""

import math
import reprlib
from typing import Any

import numpy as np

from surefoot.errors import EnvError


def numbers(value: object, name: str, shape: tuple[int, ...] = ()) -> Any:
    """One for each env of a batch of this shape."""
    given = np.asarray(value, None if np.isscalar(value) or hasattr(value, "dtype") else object)
    try:
        if given.size != math.prod(shape) or given.dtype.kind in "cSU":
            raise ValueError(given.shape)
        if given.dtype == object and any(e is None or isinstance(e, str) for e in given.flat):
            raise TypeError(given.dtype)
        return given.astype(float).reshape(shape)
    except (TypeError, ValueError) as error:
        each = " for each env" * bool(shape)
        message = f"{name} must be one number{each}, but the env gave {reprlib.repr(value)}."
        raise EnvError(message) from error


def logged(value: object, key: str, shape: tuple[int, ...] = ()) -> Any:
    """NaN stands for a key that is missing, so one that is given becomes infinite."""
    given = value if isinstance(value, float | int) else numbers(value, f"info[{key!r}]", shape)
    return np.where(given == given, given, np.inf)


def flags(value: object, name: str, shape: tuple[int, ...] = ()) -> Any:
    if isinstance(value, bool | np.bool_) and not shape:
        return value
    if isinstance(value, np.ndarray) and value.dtype == bool and value.shape == shape:
        return value
    given = numbers(value, name, shape)
    if not ((given == 0) | (given == 1)).all():
        raise EnvError(f"{name} must be true or false, but the env gave {reprlib.repr(value)}.")
    return given != 0
