"""Actions: from a distribution's sample to the env's values.

A sample has a number for each element of each Box, then an index for each choice. A choice is one
element of a Discrete, MultiDiscrete or MultiBinary space, and picks among options.
"""

import math
from collections.abc import Callable, Mapping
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
        parts: dict[type, list[Any]] = {Box: [], Discrete: []}
        try:
            for path, leaf in leaves_of(self.space).items():
                values = np.asarray(reduce(getitem, path, action), float)
                parts[type(leaf)].append(values.reshape(math.prod(leaf.shape)))
        except (LookupError, TypeError, ValueError) as error:
            raise SpaceError(
                f"The function gave {action!r}, which is not in {self.space}."
            ) from error
        values, chosen = (np.concatenate([[], *each]) for each in parts.values())
        (low, high), chosen = self._bounds, chosen - self._starts
        slack = _ROUNDING * np.abs(self._bounds)
        is_inside = ((low - slack[0] <= values) & (values <= high + slack[1])).all()
        if not (
            is_inside
            and ((chosen >= 0) & (chosen < self.choices) & (chosen == chosen.round())).all()
        ):
            advice = "" if is_inside else " Keep it within the bounds, as np.clip does."
            raise SpaceError(f"The function gave {action!r}, which is not in {self.space}.{advice}")
        return np.concatenate([values.clip(low, high), chosen])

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
        return clip(centre + radius * squashed, low, high)

    def _typed(self, decoded: tuple[Array, ...]) -> list[tuple[Leaf, NDArray[Any]]]:
        typed = []
        for leaf, value in zip(self.leaves, decoded, strict=True):
            values = np.array(value, leaf.dtype)
            if isinstance(leaf, Box) and leaf.dtype != "float32":
                # A bound that was rounded to float32 may lie just outside the true one.
                low, high = (np.reshape(bound, leaf.shape) for bound in (leaf.low, leaf.high))
                values = np.asarray(values.clip(low, high), leaf.dtype)
            typed.append((leaf, values))
        return typed

    @cached_property
    def _bounds(self) -> NDArray[np.float64]:
        boxes = [leaf for leaf in self.leaves if isinstance(leaf, Box)]
        return np.hstack([np.empty((2, 0)), *([box.low, box.high] for box in boxes)])

    @cached_property
    def _all_bounded(self) -> bool:
        return bool(self.bounded.all())

    @cached_property
    def _scaling(self) -> tuple[NDArray[np.float32], ...]:
        """Centre, radius and bounds. An open side lies two units from the other one."""
        (low, high), (below, above) = self._bounds, np.abs(self._bounds) < MAX_BOUND
        start = np.where(below, low, np.where(above, high - 2, -1))
        end = np.where(above, high, start + 2)
        return tuple(np.array([(start + end) / 2, (end - start) / 2, low, high], np.float32))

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
