"""Spaces as plain values that can be compared and hashed, converted from Gymnasium's."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.errors import SpaceError

# Envs often write "unbounded" as the largest float32.
MAX_BOUND = 1e30
_MIN_IMAGE_SIDE = 16  # a smaller grid is learned faster as a flat vector
_MAX_CHANNELS = 64
MAX_SEQUENCE_LENGTH = 1024


@dataclass(frozen=True)
class Discrete:
    """One choice, or an array of them: Gymnasium's Discrete, MultiDiscrete and MultiBinary."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"

    def __str__(self) -> str:
        if self.shape:
            starts = f", start={list(self.starts)}" if any(self.starts) else ""
            return f"MultiDiscrete({list(self.sizes)}{starts})"
        return f"Discrete({self.sizes[0]}{f', start={self.starts[0]}' if self.starts[0] else ''})"

    def holds(self, flat: Any) -> Any:
        """For each element of these flattened values, whether it is one of the options."""
        index = flat - np.array(self.starts)
        return (index >= 0) & (index < self.sizes) & (index == index.round())


@dataclass(frozen=True)
class Box:
    """Bounds are flat, and kept for actions only: observations are scaled by what is seen."""

    shape: tuple[int, ...]
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    dtype: str = "float32"

    def __str__(self) -> str:
        bounds = f"{min(self.low):g}, {max(self.high):g}, " if self.low else ""
        return f"Box({bounds}{self.shape}{f', {self.dtype}' * self.is_whole})"

    @property
    def is_whole(self) -> bool:
        return np.dtype(self.dtype).kind != "f"


@dataclass(frozen=True)
class Image:
    shape: tuple[int, ...]
    height_axis: int
    """The width's axis is the next one. Every other axis counts as channels."""
    max_value: float
    dtype: str = "uint8"

    def __str__(self) -> str:
        return f"Image({self.shape}, {self.dtype}, up to {self.max_value:g})"

    @property
    def plane(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        height, width = self.shape[self.height_axis : self.height_axis + 2]
        return height, width, math.prod(self.shape) // (height * width)


@dataclass(frozen=True)
class Group:
    """Gymnasium's Dict, with its keys sorted, or its Tuple, whose keys are positions."""

    keys: tuple[str | int, ...]
    parts: tuple[Space, ...]
    is_dict: bool

    def __str__(self) -> str:
        if not self.is_dict:
            return f"Tuple({', '.join(map(str, self.parts))})"
        pairs = zip(self.keys, self.parts, strict=True)
        return f"Dict({', '.join(f'{key!r}: {part}' for key, part in pairs)})"


@dataclass(frozen=True)
class ItemSequence:
    """Gymnasium's Sequence. See `envs.sequences` for how it is stored."""

    item: Space
    stack: bool
    limit: int = field(default=MAX_SEQUENCE_LENGTH, compare=False)
    """The most items. No weight depends on it."""

    def __str__(self) -> str:
        return f"Sequence({self.item}{', stack=True' * self.stack})"

    @property
    def shape(self) -> tuple[int, int]:
        return self.limit, 1 + sum(math.prod(leaf.shape) for leaf in leaves_of(self.item).values())

    @property
    def dtype(self) -> str:
        return "float64"


type Leaf = Discrete | Box | Image | ItemSequence
type Space = Leaf | Group
type KeyPath = tuple[str | int, ...]


def leaves_of(space: Space, path: KeyPath = ()) -> dict[KeyPath, Leaf]:
    """Each leaf, under the keys that lead to its value."""
    if not isinstance(space, Group):
        return {path: space}
    return {
        deeper: leaf
        for key, part in zip(space.keys, space.parts, strict=True)
        for deeper, leaf in leaves_of(part, (*path, key)).items()
    }


def nested(space: Space, values: Iterator[Any]) -> Any:
    """A value of `space`, from an iterator over the values of its leaves."""
    if not isinstance(space, Group):
        return next(values)
    parts = tuple(nested(part, values) for part in space.parts)
    return dict(zip(space.keys, parts, strict=True)) if space.is_dict else parts


def with_limit(space: Space, limit: int) -> Space:
    """With this as the limit of each Sequence in it."""
    if isinstance(space, Group):
        return replace(space, parts=tuple(with_limit(part, limit) for part in space.parts))
    return replace(space, limit=limit) if isinstance(space, ItemSequence) else space


def path_name(stem: str, path: KeyPath) -> str:
    return ".".join([stem, *map(str, path)])


def element_names(stem: str, path: KeyPath, leaf: Leaf) -> Iterator[str]:
    """Such as `obs.position.0`, in the order of the flattened leaf."""
    return (path_name(stem, path + index) for index in np.ndindex(leaf.shape))


def observation_space_from(space: object) -> Space:
    return _converted(space, "observation space", _observation_leaf)


def readable_part(space: Any) -> tuple[Any, dict[str, str]]:
    """A Dict without the keys that cannot be read, and the error's message for each of those."""
    faults = {}
    for key, part in space.items() if isinstance(space, spaces.Dict) else ():
        try:
            _converted(part, f"observation space[{key!r}]", _observation_leaf)
        except SpaceError as error:
            faults[key] = f"{error} To leave it out, give critic_only={[key]}."
    if not faults or len(faults) == len(space):
        return space, {}
    return spaces.Dict({key: space[key] for key in space.keys() - faults}), faults


def dtypes_of(space: Any, path: KeyPath = ()) -> dict[KeyPath, str]:
    """Of each leaf of a Gymnasium space, and of each leaf of a Sequence's items."""
    if isinstance(space, spaces.Sequence):
        return dtypes_of(space.feature_space, path)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {path: str(space.dtype)}
    keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    return {at: kind for key in keys for at, kind in dtypes_of(space[key], (*path, key)).items()}


def action_space_from(space: object) -> Space:
    return _converted(space, "action space", _action_leaf)


def _converted(space: object, name: str, leaf: Callable[[Any, str], Leaf]) -> Space:
    match space:
        case spaces.Dict() | spaces.Tuple():
            is_dict = isinstance(space, spaces.Dict)
            keys: Any = sorted(space.spaces, key=str) if is_dict else range(len(space))
            parts = (_converted(space[key], f"{name}[{key!r}]", leaf) for key in keys)
            return Group(tuple(keys), tuple(parts), is_dict)
        case spaces.Box() | spaces.Discrete() | spaces.MultiDiscrete() | spaces.MultiBinary():
            return leaf(space, name)
        case spaces.Sequence() if leaf is _observation_leaf:
            return ItemSequence(
                _converted(space.feature_space, f"{name}'s item", _item_leaf), space.stack
            )
    raise SpaceError(
        f"The {name} is {type(space).__name__}, but only Box, Discrete, MultiDiscrete and "
        "MultiBinary, any Dict or Tuple of them, and an observed Sequence of those, are supported. "
        "Convert it with a wrapper, such as Gymnasium's TransformObservation or TransformAction."
    )


def _observation_leaf(space: Any, name: str) -> Leaf:
    return (isinstance(space, spaces.Box) and _image(space)) or _item_leaf(space, name)


def _item_leaf(space: Any, name: str) -> Leaf:
    is_choice = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return _choices(space, "int64") if is_choice else Box(space.shape)


def _action_leaf(space: Any, name: str) -> Leaf:
    if not isinstance(space, spaces.Box):
        return _choices(space, str(space.dtype))
    # A Box of integers stores infinity as its dtype's limit.
    low = np.where(space.bounded_below, space.low.astype(float), -np.inf)
    high = np.where(space.bounded_above, space.high.astype(float), np.inf)
    least, most = map(_flat, np.clip([low, high], -MAX_BOUND, MAX_BOUND))
    return Box(space.shape, least, most, str(space.dtype))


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
    max_value = float(space.high.max())
    if not (as_bytes or (space.low.min() == 0 and max_value in (1, 255))):
        return None
    axis = max(range(len(shape) - 1), key=lambda at: min(shape[at : at + 2]))
    image = Image(shape, axis, max_value or 1.0, "uint8" if as_bytes else "float32")
    *sides, channels = image.plane
    return image if min(sides) >= _MIN_IMAGE_SIDE and channels <= _MAX_CHANNELS else None


def _flat(values: Any) -> tuple[Any, ...]:
    return tuple(np.ravel(values).tolist())
