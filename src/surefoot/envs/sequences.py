"""A `Sequence` observation as one array, with a row for each item.

A row is 1, then the item's numbers. Rows past the last item start with 0 and repeat the items, so
that statistics over all rows are still those of real items.
"""

import math
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from jaxtyping import Array, Bool

from surefoot.envs.spaces import Discrete, ItemSequence, KeyPath, element_names, leaves_of, nested
from surefoot.errors import SpaceError
from surefoot.math.arrays import concatenate


def packed(leaf: ItemSequence, given: Any) -> Any:
    """Raises LookupError, TypeError or ValueError unless it is a sequence of such items."""
    columns = []
    for path, part in leaves_of(leaf.item).items():
        each = _at(path, given) if leaf.stack else [_at(path, one) for one in given]
        values = np.asarray(each)
        if values.dtype.kind not in "biuf" or (len(values) and values.shape[1:] != part.shape):
            raise TypeError(values)
        columns.append(values.reshape(len(values), math.prod(part.shape)))
        if isinstance(part, Discrete) and not part.holds(columns[-1]).all():
            raise ValueError(values)
    return padded(leaf, np.hstack(columns))


def padded(leaf: ItemSequence, items: Any) -> Any:
    """From a row of numbers for each item."""
    if len(items) > leaf.limit:
        raise SpaceError(
            f"An observation has a Sequence of {len(items):,} items, but the limit is "
            f"{leaf.limit:,}. Train with a higher max_sequence_length, or show fewer."
        )
    rows, places = np.zeros(leaf.shape), np.arange(leaf.limit)
    if len(items):
        rows[:, 0], rows[:, 1:] = places < len(items), items[places % len(items)]
    return rows


def unpacked(leaf: ItemSequence, rows: Array) -> tuple[tuple[Array, ...], Bool[Array, "*rows"]]:
    """An array for each leaf of the items' space, and which rows are items."""
    parts, stop = [], 1
    for part in leaves_of(leaf.item).values():
        start, stop = stop, stop + math.prod(part.shape)
        values = rows[..., start:stop].reshape(rows.shape[:-1] + part.shape)
        parts.append(values.astype("int32") if isinstance(part, Discrete) else values)
    return tuple(parts), rows[..., 0] > 0


def repacked(parts: tuple[Array, ...], present: Bool[Array, "*rows"]) -> Array:
    """The inverse of `unpacked`, in float32."""
    sizes = (math.prod(each.shape[present.ndim :]) for each in (present, *parts))
    pairs = zip((present, *parts), sizes, strict=True)
    return concatenate([a.reshape(*present.shape, n).astype("float32") for a, n in pairs])


def as_given(leaf: ItemSequence, rows: Array, dtypes: Mapping[KeyPath, str], at: KeyPath) -> Any:
    """The inverse of `packed`. `at` leads to the sequence, and `dtypes` are the env's."""
    parts, present = unpacked(leaf, rows)
    pairs = zip(leaves_of(leaf.item), parts, strict=True)
    columns = [np.array(values[present], dtypes[at + path]) for path, values in pairs]
    if leaf.stack:
        return nested(leaf.item, iter(columns))
    return tuple(nested(leaf.item, iter(item)) for item in zip(*columns, strict=True))


def item_names(stem: str, path: KeyPath, leaf: ItemSequence) -> list[str]:
    """Of the numbers of the item at `path`, such as `obs.jobs.3.size.0`."""
    parts = leaves_of(leaf.item, path).items()
    return [name for deeper, part in parts for name in element_names(stem, deeper, part)]


def _at(path: KeyPath, item: Any) -> Any:
    return reduce(getitem, path, item)
