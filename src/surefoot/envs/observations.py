"""Observations: stored as one array for each leaf of their space, and read as `Features`."""

import math
import reprlib
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Bool, Float

from surefoot.envs.sequences import packed
from surefoot.envs.spaces import (
    Box,
    Discrete,
    Group,
    Image,
    ItemSequence,
    KeyPath,
    Leaf,
    Space,
    leaves_of,
)
from surefoot.errors import EnvError, SpaceError
from surefoot.math.arrays import array_module, broadcast_rows, concatenate

type StoredObs = tuple[Array, ...]

MASK_KEY, MASK_METHOD = "action_mask", "action_masks"


class Pixels(NamedTuple):
    """An image as it is stored, with what scales it. Floats would take four times the memory."""

    stored: Array
    low: Float[Array, "*batch channels"]
    scale: Float[Array, "*batch channels"]
    knee: Float[Array, "*batch 1"]


class Items(NamedTuple):
    """A Sequence, padded to its limit."""

    vectors: Float[Array, "*batch items width"]
    present: Bool[Array, "*batch items"]


class Features(NamedTuple):
    """What networks read, with any leading axes."""

    vector: Array
    """Standardized numbers, then one-hot choices. A lone Discrete is its index from zero."""
    images: tuple[Pixels, ...] = ()
    """One for each image in the observation."""
    mask: Bool[Array, "*batch options"] | None = None
    """True for each option that is legal."""
    memory: Float[Array, "*batch memory"] | None = None
    """The actor's, before it reads this observation."""
    restart: Bool[Array, "*batch"] | None = None
    """True where `memory` does not follow from the row before, as at an episode's start."""
    sequences: tuple[Items, ...] = ()
    """One for each Sequence in the observation."""
    privileged: Features | None = None
    """Those of the `critic_only` keys, which an actor does not read."""

    def joined(self) -> Self:
        """As a critic reads them, with the privileged ones after the others of each kind."""
        if (more := self.privileged) is None:
            return self
        return self._replace(
            vector=concatenate([self.vector, more.vector]),
            images=self.images + more.images,
            sequences=self.sequences + more.sequences,
            privileged=None,
        )


@dataclass(frozen=True)
class Observations:
    """An observation space, with the sizes and conversions that follow from it."""

    space: Space

    @cached_property
    def leaves(self) -> dict[KeyPath, Leaf]:
        return leaves_of(self.space)

    @cached_property
    def images(self) -> tuple[Image, ...]:
        return tuple(leaf for leaf in self.leaves.values() if isinstance(leaf, Image))

    @cached_property
    def sequences(self) -> tuple[ItemSequence, ...]:
        return tuple(leaf for leaf in self.leaves.values() if isinstance(leaf, ItemSequence))

    @cached_property
    def items(self) -> tuple[Observations, ...]:
        """Of each Sequence. In a group, a lone Discrete is read as one-hot like any other."""
        return tuple(Observations(Group((0,), (each.item,), False)) for each in self.sequences)

    @cached_property
    def is_index(self) -> bool:
        return isinstance(self.space, Discrete) and not self.space.shape

    @cached_property
    def box_size(self) -> int:
        """How many numbers the Boxes have, which the normalizer standardizes."""
        return sum(math.prod(leaf.shape) for leaf in self.leaves.values() if isinstance(leaf, Box))

    @cached_property
    def width(self) -> int:
        """Of the vector, with a lone Discrete as one-hot."""
        choices = (leaf for leaf in self.leaves.values() if isinstance(leaf, Discrete))
        return self.box_size + sum(sum(leaf.sizes) for leaf in choices)

    @property
    def size(self) -> int:
        """Numbers in one observation's features."""
        pairs = zip(self.sequences, self.items, strict=True)
        others = sum(each.limit * (1 + item.width) for each, item in pairs)
        others += sum(math.prod(image.shape) for image in self.images)
        return (1 if self.is_index else self.width) + others

    @cached_property
    def holds_mask(self) -> bool:
        return isinstance(self.space, Group) and MASK_KEY in self.space.keys

    def blank(self, rows: tuple[int, ...], xp: ModuleType) -> StoredObs:
        """Members of the space, to be overwritten. A Box has the widest floats that `xp` has."""
        return tuple(
            xp.full(rows + leaf.shape, _bounds(leaf)[0], np.int32)
            if isinstance(leaf, Discrete)
            else xp.zeros(rows + leaf.shape, float if isinstance(leaf, Box) else leaf.dtype)
            for leaf in self.leaves.values()
        )

    def split(self, obs: Any) -> list[Any]:
        """The value of each leaf, as the env gave it."""
        values = []
        for path in self.leaves:
            value = obs
            try:
                for key in path:
                    value = value[key]
            except (LookupError, TypeError) as error:
                raise SpaceError(
                    f"Expected an observation in {self.space}, but got {reprlib.repr(obs)}, "
                    f"with nothing at {keys_text(path)}."
                ) from error
            values.append(value)
        return values

    def from_env(self, obs: Any, batch: tuple[int, ...] = ()) -> StoredObs:
        """What an env gave, as it will be stored. Nothing is broadcast, and no value is changed."""
        stored = []
        for (path, leaf), given in zip(self.leaves.items(), self.split(obs), strict=True):
            try:
                is_batch = batch and isinstance(leaf, ItemSequence)
                values = _cast_each(leaf, given) if is_batch else as_stored(leaf, given)
            except SpaceError:
                raise
            except (LookupError, TypeError, ValueError) as error:
                raise SpaceError(
                    f"The env gave the observation{keys_text(path)} {_shown(given)}, which "
                    f"{leaf} cannot hold. Change the observation or its observation_space."
                ) from error
            stored.append(reshaped(values, batch + leaf.shape))
        return tuple(stored)

    def in_space(self, stored: StoredObs) -> list[Array]:
        """For each leaf, flags of whether its elements are finite or, for a choice, in range."""
        return list(map(_in_space, self.leaves.values(), stored, strict=True))

    def checked(self, obs: Any) -> tuple[StoredObs, tuple[int, ...]]:
        """A user's observation, or batch of them, as stored, and the shape of the batch."""
        stored, batches = [], set()
        for leaf, given in zip(self.leaves.values(), self.split(obs), strict=True):
            stored.append(values := _checked(leaf, given))
            batches.add(values.shape[: values.ndim - len(leaf.shape)])
        if len(batches) > 1:
            raise SpaceError(f"The observation's parts are batches of unequal shapes: {batches}.")
        return tuple(stored), batches.pop()

    def box_values(self, stored: StoredObs) -> Array:
        return concatenate([_flat(leaf, values) for leaf, values in self.of_kind(Box, stored)])

    def with_box_values(self, stored: StoredObs, values: Array) -> StoredObs:
        """The inverse of `box_values`."""
        parts, start = list(stored), 0
        for at, leaf in enumerate(self.leaves.values()):
            if isinstance(leaf, Box):
                start, span = start + (size := math.prod(leaf.shape)), slice(start, start + size)
                parts[at] = values[..., span].reshape(stored[at].shape)
        return tuple(parts)

    def vector(self, stored: StoredObs, normalized: Array | None) -> Array:
        """`Features.vector`, given what the normalizer made of any `box_values`."""
        if normalized is not None and isinstance(self.space, Box):
            return normalized
        if isinstance(self.space, Discrete) and self.is_index:
            return stored[0] - self.space.starts[0]
        parts = [] if normalized is None else [normalized]
        for leaf, values in self.of_kind(Discrete, stored):
            repeated = _flat(leaf, values)[..., np.repeat(np.arange(len(leaf.sizes)), leaf.sizes)]
            one_hot = repeated == broadcast_rows(self._options[leaf], repeated)
            parts.append(one_hot.astype("float32"))
        if not parts:
            return _flat(next(iter(self.leaves.values())), stored[0])[..., :0].astype("float32")
        return concatenate(parts)

    def of_kind(self, kind: type, stored: StoredObs) -> list[tuple[Any, Array]]:
        pairs = zip(self.leaves.values(), stored, strict=True)
        return [(leaf, values) for leaf, values in pairs if isinstance(leaf, kind)]

    @cached_property
    def _options(self) -> dict[Discrete, np.ndarray]:
        """For each leaf, every value of its first choice, then of its second, and so on."""
        choices = (leaf for leaf in self.leaves.values() if isinstance(leaf, Discrete))
        ranges = {
            leaf: map(range, leaf.starts, np.add(leaf.starts, leaf.sizes), strict=True)
            for leaf in choices
        }
        return {leaf: np.concatenate([*each], dtype=np.int32) for leaf, each in ranges.items()}


def _flat(leaf: Leaf, values: Array) -> Array:
    if len(leaf.shape) == 1:
        return values
    return values.reshape(*values.shape[: values.ndim - len(leaf.shape)], math.prod(leaf.shape))


def _bounds(leaf: Discrete) -> tuple[Any, Any]:
    if not leaf.shape:
        return leaf.starts[0], leaf.starts[0] + leaf.sizes[0]
    starts = np.reshape(leaf.starts, leaf.shape)
    return starts, starts + np.reshape(leaf.sizes, leaf.shape)


def _in_space(leaf: Leaf, values: Array) -> Array:
    if isinstance(leaf, Discrete):
        low, high = _bounds(leaf)
        if array_module(values) is not np:
            low, high = (broadcast_rows(np.asarray(each), values) for each in (low, high))
        return (low <= values) & (values < high)
    if isinstance(leaf, Image) and values.dtype == np.uint8:  # one pixel can answer for all
        values = values[..., :1, :1]
    return array_module(values).isfinite(values)


def keys_text(path: KeyPath) -> str:
    return "".join(f"[{key!r}]" for key in path)


def reshaped(values: Array, shape: tuple[int, ...]) -> Array:
    """Only axes of length one may be missing or extra."""
    if values.shape == shape:
        return values
    if [size for size in values.shape if size != 1] != [size for size in shape if size != 1]:
        raise EnvError(
            f"The env gave an observation of shape {values.shape}, "
            f"where its observation_space has shape {shape}."
        )
    return values.reshape(shape)


def as_stored(leaf: Leaf, given: Any) -> Any:
    """Raises TypeError or ValueError unless it is numbers that the cast keeps, but for rounding."""
    if isinstance(leaf, ItemSequence):
        return packed(leaf, given)
    values = np.asarray(given)
    dtype = (
        "int32" if isinstance(leaf, Discrete) else float if isinstance(leaf, Box) else leaf.dtype
    )
    if values.dtype == dtype:
        return values
    if values.dtype.kind in "cSU" or (values.dtype == object and None in values.ravel().tolist()):
        raise TypeError(values.dtype)
    if isinstance(leaf, Box):
        return values.astype(dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        stored = values.astype(dtype)
    if stored.dtype.kind != "f" and not (stored == values).all():
        raise ValueError(values)
    return stored


def _cast_each(leaf: Leaf, batch: Any) -> Any:
    return np.stack([as_stored(leaf, each) for each in batch])


def _cast_one_or_each(leaf: Leaf, given: Any) -> Any:
    """Sequences differ in length, so a batch of them is no array."""
    try:
        return as_stored(leaf, given)
    except (LookupError, TypeError, ValueError) as error:
        if isinstance(error, SpaceError) or not isinstance(leaf, ItemSequence):
            raise
        return _cast_each(leaf, given)


def _shown(given: object) -> str:
    if isinstance(given, np.ndarray) and given.size > 8:
        return f"of {given.dtype} with values such as {np.unique(given.astype(str))[-3:].tolist()}"
    return reprlib.repr(given)


def _checked(leaf: Leaf, given: Any) -> Any:
    try:
        values = _cast_one_or_each(leaf, given)
    except SpaceError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise SpaceError(f"The observation {_shown(given)} is not a member of {leaf}.") from error
    if leaf.shape not in (values.shape, values.shape[1:]):
        raise SpaceError(
            f"Expected an observation of shape {leaf.shape} or a batch of them, "
            f"but got shape {values.shape}."
        )
    if not _in_space(leaf, values).all():
        raise SpaceError(f"The observation {values} is not a finite member of {leaf}.")
    return values
