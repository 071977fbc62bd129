"""Spaces as plain values, which can be compared, hashed and saved as JSON."""

import math
from dataclasses import dataclass, fields
from typing import Any, TypeAlias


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


@dataclass(frozen=True)
class Box:
    """Bounds are flat, and kept for actions only: observations are scaled by what is seen."""

    shape: tuple[int, ...]
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    dtype: str = "float32"

    def __str__(self) -> str:
        bounds = f"{min(self.low):g}, {max(self.high):g}, " if self.low else ""
        return f"Box({bounds}{self.shape})"


@dataclass(frozen=True)
class Image:
    shape: tuple[int, ...]
    height_axis: int
    """The width's axis is the next one. Every other axis counts as channels."""
    brightest: float
    dtype: str = "uint8"

    def __str__(self) -> str:
        return f"Image({self.shape}, {self.dtype}, up to {self.brightest:g})"

    @property
    def plane(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        height, width = self.shape[self.height_axis : self.height_axis + 2]
        return height, width, math.prod(self.shape) // (height * width)


@dataclass(frozen=True)
class Group:
    """Gymnasium's Dict, with its keys sorted, or its Tuple, whose keys are positions."""

    keys: tuple[str | int, ...]
    parts: "tuple[Space, ...]"
    is_dict: bool

    def __str__(self) -> str:
        if not self.is_dict:
            return f"Tuple({', '.join(map(str, self.parts))})"
        pairs = zip(self.keys, self.parts, strict=True)
        return f"Dict({', '.join(f'{key!r}: {part}' for key, part in pairs)})"


Leaf: TypeAlias = Discrete | Box | Image
Space: TypeAlias = Leaf | Group
Path: TypeAlias = tuple[str | int, ...]

_KINDS = {kind.__name__: kind for kind in (Discrete, Box, Image, Group)}


def leaves_of(space: Space, path: Path = ()) -> dict[Path, Leaf]:
    """Each leaf, under the keys that lead to its value."""
    if not isinstance(space, Group):
        return {path: space}
    return {
        deeper: leaf
        for key, part in zip(space.keys, space.parts, strict=True)
        for deeper, leaf in leaves_of(part, (*path, key)).items()
    }


def nested(space: Space, values: Any) -> Any:
    """A value of `space`, from an iterator over the values of its leaves."""
    if not isinstance(space, Group):
        return next(values)
    parts = tuple(nested(part, values) for part in space.parts)
    return dict(zip(space.keys, parts, strict=True)) if space.is_dict else parts


def space_to_json(space: Space) -> dict[str, Any]:
    description = {each.name: getattr(space, each.name) for each in fields(space)}
    if isinstance(space, Group):
        description["parts"] = [space_to_json(part) for part in space.parts]
    return {"kind": type(space).__name__, **description}


def space_from_json(description: dict[str, Any]) -> Space:
    given: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in description.items()
    }
    if "parts" in given:
        given["parts"] = tuple(map(space_from_json, given["parts"]))
    return _KINDS[given.pop("kind")](**given)
