"""The spaces that a policy can read and act in, and the translation to and from an env's values.

Inside Surefoot a discrete value is an index from zero, and a box is a flat float32 vector.
"""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, TypeAlias

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from surefoot.errors import SpaceError

# Envs often write "unbounded" as the largest float32.
_LARGEST_BOUND = 1e30


@dataclass(frozen=True)
class Discrete:
    size: int
    start: int = 0
    dtype: str = "int64"

    shape = ()
    stored_dtype = np.int32

    def __str__(self) -> str:
        return f"Discrete({self.size}{f', start={self.start}' if self.start else ''})"

    def encode(self, value: Array) -> Array:
        return value - self.start

    def decode(self, index: Array) -> Array:
        return index + self.start

    def to_host(self, decoded: Array) -> NDArray[Any]:
        return np.asarray(decoded).astype(self.dtype)

    def admits(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return (
            (self.start <= values) & (values < self.start + self.size) & (values == values.round())
        )

    def draw_noise(self, key: Array, batch: tuple[int, ...]) -> Array:
        return jax.random.gumbel(key, (*batch, self.size), jnp.float32)


@dataclass(frozen=True)
class Box:
    """Bounds are flat, and kept for actions only: observations are scaled by what is seen."""

    shape: tuple[int, ...]
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    dtype: str = "float32"

    stored_dtype = np.float32

    def __str__(self) -> str:
        bounds = f"{min(self.low):g}, {max(self.high):g}, " if self.low else ""
        return f"Box({bounds}{self.shape})"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def encode(self, value: Array) -> Array:
        return value.reshape(*value.shape[: value.ndim - len(self.shape)], self.size)

    def decode(self, unit: Array) -> Array:
        """Squash between two bounds by tanh; with fewer, shift and clip."""
        unit = jnp.where(jnp.broadcast_to(self.bounded, unit.shape), jnp.tanh(unit), unit)
        centre, radius, low, high = (
            jnp.broadcast_to(jnp.asarray(row, jnp.float32), unit.shape) for row in self._frame
        )
        return jnp.clip(centre + radius * unit, low, high).reshape((*unit.shape[:-1], *self.shape))

    def to_host(self, decoded: Array) -> NDArray[Any]:
        values = np.asarray(decoded).astype(self.dtype)
        if self.dtype == "float32":
            return values
        # A bound that was rounded to float32 may lie just outside the true one.
        low, high = (np.reshape(bound, self.shape) for bound in self._frame[2:])
        return np.asarray(values.clip(low, high), self.dtype)

    def admits(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return np.isfinite(values)

    def draw_noise(self, key: Array, batch: tuple[int, ...]) -> Array:
        return jax.random.normal(key, (*batch, self.size), jnp.float32)

    @cached_property
    def bounded(self) -> NDArray[np.bool_]:
        """Which elements have a bound on both sides."""
        return (np.array(self.low) > -_LARGEST_BOUND) & (np.array(self.high) < _LARGEST_BOUND)

    @cached_property
    def _frame(self) -> tuple[NDArray[np.float64], ...]:
        """Centre, radius and bounds. An open side lies two units from the other one."""
        low, high = np.array(self.low), np.array(self.high)
        below, above = low > -_LARGEST_BOUND, high < _LARGEST_BOUND
        start = np.where(below, low, np.where(above, high - 2, -1))
        end = np.where(above, high, start + 2)
        return (start + end) / 2, (end - start) / 2, low, high


Space: TypeAlias = Discrete | Box


def observation_space_from(space: object) -> Space:
    match space:
        case gym.spaces.Discrete():
            return Discrete(int(space.n), int(space.start))
        case gym.spaces.Box():
            return Box(space.shape)
    raise _unsupported("observation", space, "gymnasium.wrappers.FlattenObservation")


def action_space_from(space: object) -> Space:
    match space:
        case gym.spaces.Discrete():
            return Discrete(int(space.n), int(space.start), str(space.dtype))
        case gym.spaces.Box() if np.issubdtype(space.low.dtype, np.floating):
            low, high = (
                tuple(bound.astype(float).clip(-_LARGEST_BOUND, _LARGEST_BOUND).ravel().tolist())
                for bound in (space.low, space.high)
            )
            return Box(space.shape, low, high, str(space.dtype))
        case gym.spaces.Box():
            raise SpaceError(
                f"The action space is a Box of {space.dtype}, but Box actions must be floats. "
                "Use Discrete for whole numbers."
            )
    raise _unsupported("action", space, "gymnasium.wrappers.TransformAction")


def _unsupported(role: str, space: object, wrapper: str) -> SpaceError:
    return SpaceError(
        f"The {role} space is {type(space).__name__}, but only Box and Discrete are supported. "
        f"Convert it with a wrapper such as {wrapper}."
    )


def space_to_json(space: Space) -> dict[str, Any]:
    return {"kind": type(space).__name__, **asdict(space)}


def space_from_json(description: dict[str, Any]) -> Space:
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in description.items()
    }
    return {"Discrete": Discrete, "Box": Box}[fields.pop("kind")](**fields)
