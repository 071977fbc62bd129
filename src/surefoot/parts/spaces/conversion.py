"""From Gymnasium's spaces to ours."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.errors import SpaceError
from surefoot.parts.spaces.kinds import Box, Discrete, Group, Image, Leaf, Space

# Envs often write "unbounded" as the largest float32.
LARGEST_BOUND = 1e30
_SHORTEST_IMAGE_SIDE = 16  # a smaller grid is learned faster as a flat vector
_MOST_CHANNELS = 64


def observation_space_from(space: object) -> Space:
    return _converted(space, "observation space", _observed)


def action_space_from(space: object) -> Space:
    return _converted(space, "action space", _acted)


def _converted(space: object, name: str, leaf: Callable[[Any, str], Leaf]) -> Space:
    match space:
        case spaces.Dict() | spaces.Tuple():
            is_dict = isinstance(space, spaces.Dict)
            keys: Any = sorted(space.spaces, key=str) if is_dict else range(len(space))
            parts = (_converted(space[key], f"{name}[{key!r}]", leaf) for key in keys)
            return Group(tuple(keys), tuple(parts), is_dict)
        case spaces.Box() | spaces.Discrete() | spaces.MultiDiscrete() | spaces.MultiBinary():
            return leaf(space, name)
    raise SpaceError(
        f"The {name} is {type(space).__name__}, but only Box, Discrete, MultiDiscrete and "
        "MultiBinary, and any Dict or Tuple of them, are supported. Drop it or convert it with a "
        "wrapper, such as Gymnasium's FilterObservation, TransformObservation or TransformAction."
    )


def _observed(space: Any, name: str) -> Leaf:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _choices(space, "int64")
    return (isinstance(space, spaces.Box) and _image(space)) or Box(space.shape)


def _acted(space: Any, name: str) -> Leaf:
    if not isinstance(space, spaces.Box):
        return _choices(space, str(space.dtype))
    if not np.issubdtype(space.low.dtype, np.floating):
        raise SpaceError(
            f"The {name} is a Box of {space.dtype}, but Box actions must be floats. "
            "Use Discrete or MultiDiscrete for whole numbers."
        )
    low, high = (
        _flat(bound.astype(float).clip(-LARGEST_BOUND, LARGEST_BOUND))
        for bound in (space.low, space.high)
    )
    return Box(space.shape, low, high, str(space.dtype))


def _choices(space: Any, dtype: str) -> Discrete:
    if isinstance(space, spaces.MultiBinary):
        count = math.prod(space.shape)
        return Discrete((2,) * count, (0,) * count, space.shape, dtype)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return Discrete(_flat(sizes), _flat(space.start), space.shape, dtype)


def _image(space: spaces.Box) -> Image | None:
    """Bytes, or floats from 0 to 1 or 255, that have two long axes side by side."""
    shape, as_bytes = space.shape, space.dtype in (np.uint8, bool)
    if not 2 + (not as_bytes) <= len(shape) <= 4 or not math.prod(shape):
        return None
    brightest = float(space.high.max())
    if not (as_bytes or (space.low.min() == 0 and brightest in (1, 255))):
        return None
    axis = max(range(len(shape) - 1), key=lambda at: min(shape[at : at + 2]))
    image = Image(shape, axis, brightest or 1.0, "uint8" if as_bytes else "float32")
    *sides, channels = image.plane
    return image if min(sides) >= _SHORTEST_IMAGE_SIDE and channels <= _MOST_CHANNELS else None


def _flat(values: Any) -> tuple[Any, ...]:
    return tuple(np.ravel(values).tolist())
