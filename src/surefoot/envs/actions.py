"""Actions: from a distribution's sample to the env's values.

A sample has a number for each element of each Box, then an index for each choice. A choice is one
element of a Discrete, MultiDiscrete or MultiBinary space, and picks among options. A Box of
integers counts as continuous, and is rounded on its way to the env.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import getitem
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from surefoot.envs.spaces import MAX_BOUND, Box, Discrete, Group, Leaf, Space, leaves_of, nested
from surefoot.errors import SpaceError
from surefoot.math.arrays import array_module, broadcast_rows, clip, concatenate

_ROUNDING = 1e-6  # of a bound in float32


@dataclass(frozen=True)
class Actions:
    """An action space, with the sizes and conversions that follow from it."""

    space: Space

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        return tuple(leaves_of(self.space).values())

    @cached_property
    def continuous(self) -> int:
        """How many elements the Boxes have."""
        return len(self._bounds[0])

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """How many options each has."""
        return tuple(n for leaf in self.leaves if isinstance(leaf, Discrete) for n in leaf.sizes)

    @cached_property
    def options(self) -> int:
        return sum(self.choices)

    @property
    def outputs(self) -> int:
        return self.continuous + self.options

    @cached_property
    def noise_size(self) -> int:
        return self.continuous + len(self.choices) * max(self.choices, default=0)

    @cached_property
    def bounded(self) -> NDArray[np.bool_]:
        """Which elements have a bound on both sides."""
        return np.abs(self._bounds).max(0) < MAX_BOUND

    def blank(self, rows: tuple[int, ...], xp: ModuleType) -> Array:
        """Samples, to be overwritten."""
        size = self.continuous + len(self.choices)
        return xp.zeros((*rows, size), np.float32 if self.continuous else np.int32)

    def draw_noise(self, source: Array | np.random.Generator | None, batch: tuple[int, ...]) -> Any:
        """`source` is a JAX key or a NumPy generator. None gives zeros, and so the mode."""
        if source is None:
            return np.zeros((*batch, self.noise_size), np.float32)
        sizes = {"normal": self.continuous, "gumbel": self.noise_size - self.continuous}
        shapes = {law: (*batch, size) for law, size in sizes.items() if size}
        if isinstance(source, np.random.Generator):
            drawn = [getattr(source, law)(size=shape) for law, shape in shapes.items()]
            return concatenate(drawn).astype(np.float32)
        keys = jax.random.split(source) if len(shapes) > 1 else [source]
        draws = zip(keys, shapes.items(), strict=True)
        drawn = [getattr(jax.random, law)(key, shape, jnp.float32) for key, (law, shape) in draws]
        return concatenate(drawn)

    def decode(self, sample: Array) -> tuple[Array, ...]:
        """Each leaf's value. Between two bounds a sample is squashed; with fewer it is clipped."""
        return self.split(sample, self._bound)

    def split(
        self, sample: Array, fit: Callable[[Array], Array] = lambda same: same
    ) -> tuple[Array, ...]:
        """Each leaf's value, with `fit` applied to the continuous elements."""
        parts: dict[type, Array] = {}
        if self.continuous:
            parts[Box] = fit(sample[..., : self.continuous] if self.choices else sample)
        if self.choices:
            chosen = sample[..., self.continuous :].astype("int32")
            parts[Discrete] = chosen + broadcast_rows(self._starts, chosen)
        batch = sample.shape[:-1]
        return tuple(
            parts[type(leaf)][..., span].reshape(batch + leaf.shape) for leaf, span in self._spans
        )

    def flattened(self, action: Any) -> NDArray[np.float64]:
        """The inverse of `split`, for one action of a user's. It must be in the space."""
        try:
            parts = (reduce(getitem, path, action) for path in leaves_of(self.space))
            flat = self.joined([np.asarray(part, float) for part in parts])
        except (LookupError, TypeError, ValueError) as error:
            raise SpaceError(
                f"The function gave {action!r}, which is not in {self.space}."
            ) from error
        if not (inside := self.holds(flat)).all():
            is_choice, kind = inside[: self.continuous].all(), ", and round it" * self._has_whole
            advice = "" if is_choice else f" Keep it within the bounds, as np.clip does{kind}."
            raise SpaceError(f"The function gave {action!r}, which is not in {self.space}.{advice}")
        flat[: self.continuous] = flat[: self.continuous].clip(*self._bounds)
        return flat

    def joined(self, parts: Sequence[Any], batch: tuple[int, ...] = ()) -> NDArray[np.float64]:
        """The inverse of `split`: each leaf's values, in the order of a sample's elements."""
        flat: dict[type, list[Any]] = {kind: [np.empty((*batch, 0))] for kind in (Box, Discrete)}
        for leaf, values in zip(self.leaves, parts, strict=True):
            flat[type(leaf)].append(values.reshape(*batch, math.prod(leaf.shape)))
        values, chosen = (np.concatenate(each, axis=-1) for each in flat.values())
        return np.concatenate([values, chosen - self._starts], axis=-1)

    def holds(self, flat: NDArray[np.float64]) -> NDArray[np.bool_]:
        """For each element of `joined` values, whether the space allows it."""
        low, high, is_whole = self._ranges
        return (low <= flat) & (flat <= high) & (~is_whole | (flat == flat.round()))

    def in_units(self, flat: NDArray[np.float64]) -> NDArray[np.float64]:
        """The continuous elements of `joined` values, as what a sample is squashed to."""
        centre, radius, *_ = self._scaling
        return (flat[..., : self.continuous] - centre) / np.where(radius > 0, radius, 1)

    def for_jax(self, decoded: tuple[Array, ...]) -> Any:
        """A member of the space, in the nearest dtypes that JAX has."""
        typed = (
            values.astype(jax.dtypes.canonicalize_dtype(leaf.dtype)) if _is_whole(leaf) else values
            for leaf, values in zip(self.leaves, decoded, strict=True)
        )
        return nested(self.space, typed)

    def member(self, decoded: tuple[Array, ...]) -> Any:
        """A member of the space, or a batch of them in each of its leaves."""
        return nested(self.space, (_as_member(*pair) for pair in self._typed(decoded)))

    def members(self, decoded: tuple[Array, ...]) -> list[Any]:
        """One member of the space for each row."""
        rows = [
            # Plain iteration would turn a Box action of shape () into a scalar, which is no member.
            list(map(np.array, values) if isinstance(leaf, Box) and not leaf.shape else values)
            for leaf, values in self._typed(decoded)
        ]
        if not isinstance(self.space, Group):
            return rows[0]
        return [nested(self.space, iter(row)) for row in zip(*rows, strict=True)]

    def flat_mask(self, mask: Any, batch: tuple[int, ...] = (), xp: ModuleType = np) -> Array:
        """One flag for each option, from flags that are flat already or nested as the space is."""
        parts = [xp.asarray(part) for part in _arrays_in(mask, batch)]
        if sum(part.size for part in parts) != math.prod(batch) * self.options:
            raise SpaceError(
                f"An action mask needs one flag for each of the {self.options} options of "
                f"{self.space}, but this one has shape {', '.join(str(p.shape) for p in parts)}."
            )
        return concatenate([part.reshape(*batch, -1) for part in parts]) != 0

    def has_legal(self, mask: Array) -> Array:
        """Whether every choice has a legal option."""
        return self.by_choice(mask, False).any(-1).all(-1)

    def by_choice(self, flat: Array, filler: float) -> Array:
        """From [..., options] to [..., choices, the most options of any]."""
        if self._option_indices is None:
            return flat.reshape(*flat.shape[:-1], len(self.choices), self.choices[0])
        gathered = flat[..., self._option_indices]
        is_option = broadcast_rows(self._option_indices >= 0, gathered)
        return array_module(flat).where(is_option, gathered, filler)

    def _bound(self, unit: Array) -> Array:
        xp = array_module(unit)
        centre, radius, low, high = (broadcast_rows(each, unit) for each in self._scaling)
        squashed = xp.tanh(unit)
        if not self._all_bounded:
            squashed = xp.where(broadcast_rows(self.bounded, unit), squashed, unit)
        values = centre + radius * squashed
        if self._has_whole:
            values = xp.where(broadcast_rows(self._whole, unit), xp.round(values), values)
        return clip(values, low, high)

    def _typed(self, decoded: tuple[Array, ...]) -> list[tuple[Leaf, NDArray[Any]]]:
        typed = []
        for leaf, value in zip(self.leaves, decoded, strict=True):
            values = np.array(value, leaf.dtype)
            if isinstance(leaf, Box) and leaf.dtype != "float32" and not leaf.is_whole:
                # A bound that was rounded to float32 may lie just outside the true one.
                low, high = (np.reshape(bound, leaf.shape) for bound in (leaf.low, leaf.high))
                values = np.asarray(values.clip(low, high), leaf.dtype)
            typed.append((leaf, values))
        return typed

    @property
    def _boxes(self) -> list[Box]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Box)]

    @cached_property
    def _bounds(self) -> NDArray[np.float64]:
        return np.hstack([np.empty((2, 0)), *([box.low, box.high] for box in self._boxes)])

    @cached_property
    def _all_bounded(self) -> bool:
        return bool(self.bounded.all())

    @cached_property
    def _scaling(self) -> tuple[NDArray[np.float32], ...]:
        """Centre, radius and bounds. An open side lies two units from the other one."""
        (low, high), (below, above) = self._bounds, np.abs(self._bounds) < MAX_BOUND
        start = np.where(below, low, np.where(above, high - 2, -1))
        end = np.where(above, high, start + 2)
        # A whole number at a bound gets as wide a share of the range as any other.
        radius = (end - start + (self._whole & self.bounded)) / 2
        limits = np.hstack([np.empty((2, 0)), *map(_limits_in_float32, self._boxes)])
        return tuple(np.array([(start + end) / 2, radius, *limits], np.float32))

    @cached_property
    def _whole(self) -> NDArray[np.bool_]:
        return np.array([box.is_whole for box in self._boxes for _ in box.low], bool)

    @cached_property
    def _has_whole(self) -> bool:
        return bool(self._whole.any())

    @cached_property
    def _ranges(self) -> tuple[NDArray[Any], ...]:
        """The least and the most of each `joined` element, and whether it must be whole."""
        low, high = self._bounds + np.array([[-_ROUNDING], [_ROUNDING]]) * np.abs(self._bounds)
        sizes = np.array(self.choices)
        return np.r_[low, 0 * sizes], np.r_[high, sizes - 1], np.r_[self._whole, sizes > 0]

    @cached_property
    def _starts(self) -> NDArray[np.int32]:
        leaves = (leaf for leaf in self.leaves if isinstance(leaf, Discrete))
        return np.array([start for leaf in leaves for start in leaf.starts], np.int32)

    @cached_property
    def _spans(self) -> list[tuple[Leaf, slice]]:
        """Where each leaf lies among those of its kind."""
        spans, used = [], dict.fromkeys(map(type, self.leaves), 0)
        for leaf in self.leaves:
            start = used[type(leaf)]
            used[type(leaf)] += math.prod(leaf.shape)
            spans.append((leaf, slice(start, used[type(leaf)])))
        return spans

    @cached_property
    def _option_indices(self) -> NDArray[np.int32] | None:
        """Each option's place among the logits, or −1. None if all choices have as many."""
        if len(set(self.choices)) == 1:
            return None
        sizes, option = np.array(self.choices)[:, None], np.arange(max(self.choices))
        return np.where(option < sizes, sizes.cumsum(0) - sizes + option, -1).astype(np.int32)


def _is_whole(leaf: Leaf) -> bool:
    return isinstance(leaf, Box) and leaf.is_whole


def _limits_in_float32(box: Box) -> NDArray[np.float32]:
    """Those of whole numbers are rounded inwards, and are within what their dtype holds."""
    exact = np.array([box.low, box.high])
    if not box.is_whole or box.dtype == "bool":
        return exact.astype(np.float32)
    held = np.iinfo(box.dtype)
    rounded = exact.clip(held.min, held.max).astype(np.float32)
    is_outside = np.array([rounded[0] < exact[0], rounded[1] > exact[1]])
    is_outside[1] |= rounded[1].astype(float) >= held.max + 1
    inwards = np.array([[np.inf], [-np.inf]], np.float32)
    return np.where(is_outside, np.nextafter(rounded, inwards), rounded)


def _as_member(leaf: Leaf, values: NDArray[Any]) -> Any:
    return values if isinstance(leaf, Box) else values[()]


def _arrays_in(mask: Any, batch: tuple[int, ...]) -> list[Any]:
    """A list is an array if it holds flags or runs over the batch. None stands for a Box."""
    if isinstance(mask, Mapping):
        mask = tuple(mask[key] for key in sorted(mask, key=str))
    is_nest = isinstance(mask, tuple) or (isinstance(mask, list) and not batch)
    if is_nest and not all(map(np.isscalar, mask)):
        return [array for part in mask if part is not None for array in _arrays_in(part, batch)]
    return [mask]
