"""Logged steps: `rollout`'s rows, their CSV file or a Minari dataset, checked against an env."""

import math
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import islice
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from surefoot.envs.observations import MASK_KEY, Observations, StoredObs, as_stored, reshaped
from surefoot.envs.sequences import item_names, padded
from surefoot.envs.sources import EnvSpec
from surefoot.envs.spaces import (
    Box,
    Discrete,
    Image,
    ItemSequence,
    KeyPath,
    Leaf,
    element_names,
    leaves_of,
    nested,
    path_name,
)
from surefoot.errors import EnvError, SettingError
from surefoot.io.spreadsheet import Spreadsheet
from surefoot.math.trees import take
from surefoot.user_code import import_extra, working_folder

_MINARI = "minari/"
_MOST_STEPS, _MOST_NUMBERS = 2**21, 2**30
_COLUMN = re.compile(r"(obs|action|mask)(\..+)?|info/.+|episode|step|reward|terminated|truncated")


class Demonstrations(NamedTuple):
    """Steps in order, along the first axis."""

    obs: StoredObs
    """Without the `critic_only` leaves, unless the log has them all."""
    action: NDArray[np.float64]
    """As `Actions.joined` gives it."""
    mask: NDArray[np.bool_] | None
    reward: NDArray[np.float64]
    """NaN where the log has none. So is a cost whose key it never has."""
    costs: dict[str, NDArray[np.float64]]
    terminated: NDArray[np.bool_]
    continues: NDArray[np.bool_]
    """Whether the next row is the next step of this episode."""


def read_demonstrations(given: Any, spec: EnvSpec, costs: Iterable[str]) -> Demonstrations:
    if isinstance(given, str) and given.startswith(_MINARI):
        given = _minari_dataset(given.removeprefix(_MINARI))
    most = min(_MOST_STEPS, _MOST_NUMBERS // spec.observations.size)
    log: _Log
    if isinstance(given, str):
        log = _FileLog(working_folder() / given)
    else:
        rows = _minari_rows(given) if hasattr(given, "iterate_episodes") else given
        if not isinstance(rows, Iterable):
            raise SettingError(
                "demonstrations must be rows as surefoot.rollout gives them, a CSV file or a "
                f"Minari dataset, but got {type(given).__name__}."
            )
        log = _RowLog(list(islice(rows, most + 1)))
    if not 0 < log.size <= most:
        raise SettingError(f"With these spaces, demonstrations must have from 1 to {most:,} steps.")

    observations = spec.observations
    if not all(
        log.has("obs", path) for path in list(observations.leaves)[len(spec.visible.leaves) :]
    ):
        observations = spec.visible
    obs = tuple(_observed(log, *each) for each in observations.leaves.items())
    action = _actions(log, spec)
    mask = _masks(log, spec, observations, obs, action)
    terminated, truncated = (_flags(log, name) for name in ("terminated", "truncated"))
    sums = {key: _costs(log, f"info/{key}") for key in costs}
    reward = _finite(log, "reward") if log.has("reward") else np.full(log.size, np.nan)
    order, follows = _order(log)
    found = take(Demonstrations(obs, action, mask, reward, sums, terminated, truncated), order)
    return found._replace(continues=follows & ~(terminated | truncated)[order])


class _RowLog:
    def __init__(self, rows: Sequence[Any]) -> None:
        self._rows, self.size = rows, len(rows)
        for index, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise SettingError(
                    f"{self.place(index)} must be a dict, as surefoot.rollout gives, but is a "
                    f"{type(row).__name__}."
                )

    def place(self, index: int) -> str:
        return f"Row {index:,} of demonstrations"

    def has(self, name: str, path: KeyPath = ()) -> bool:
        return any(name in row and (not path or path[0] in row[name]) for row in self._rows)

    def labels(self, name: str) -> list[str]:
        return [str(row.get(name)) for row in self._rows]

    def values(self, name: str, path: KeyPath, leaf: Leaf) -> Any:
        """NaN for a row that lacks a column which may be empty."""
        found: list[Any] = []
        for index, row in enumerate(self._rows):
            if name not in row and name not in ("obs", "action"):
                found.append(np.full(leaf.shape, np.nan))
                continue
            value = "nothing"
            try:
                value = reduce(getitem, (name, *path), row)
                found.append(reshaped(as_stored(leaf, value), leaf.shape))
            except (LookupError, TypeError, ValueError, EnvError) as error:
                raise SettingError(
                    f"{self.place(index)}, column {path_name(name, path)}: expected {leaf}, but "
                    f"got {reprlib.repr(value)}."
                ) from error
        return np.stack(found)


class _FileLog:
    def __init__(self, path: Path) -> None:
        self._sheet = Spreadsheet(path, lambda name: bool(_COLUMN.fullmatch(name)))
        self.place, self.labels = self._sheet.place, self._sheet.texts
        self.size = len(self._sheet.row_numbers)

    def has(self, name: str, path: KeyPath = ()) -> bool:
        return bool(self._columns_of(path_name(name, path)))

    def values(self, name: str, path: KeyPath, leaf: Leaf) -> Any:
        if isinstance(leaf, Image):
            raise SettingError("A CSV file holds no images. Give the rows or a Minari dataset.")
        given = self._columns_of(stem := path_name(name, path))
        if isinstance(leaf, ItemSequence):
            count = min(math.ceil(len(given) / (leaf.shape[1] - 1)), leaf.limit)
            names = [n for at in range(count) for n in item_names(name, (*path, at), leaf)]
        else:
            is_bare = given == [stem.lower()] and math.prod(leaf.shape) == 1
            names = [stem] if is_bare else list(element_names(name, path, leaf))
        wanted = [each.lower() for each in names]
        for column in sorted({*wanted} ^ {*given}):
            fault = "no column" if column in wanted else "a column"
            raise SettingError(f"{self._sheet.path} has {fault} {column}, but {stem} is {leaf}.")
        values = np.reshape([self._sheet.numbers(each) for each in names], (-1, self.size)).T
        if not isinstance(leaf, ItemSequence):
            return values.reshape(self.size, *leaf.shape)
        items = values.reshape(self.size, count, leaf.shape[1] - 1)
        return np.stack([padded(leaf, each[~np.isnan(each).all(1)]) for each in items])

    def _columns_of(self, stem: str) -> list[str]:
        return [name for name in self._sheet.columns if f"{name}.".startswith(f"{stem.lower()}.")]


type _Log = _RowLog | _FileLog


def _require(log: _Log, good: Any, values: Any, names: Iterable[str], wanted: object) -> None:
    """`good` and `values` have a row for each step, and a column for each name."""
    for index, at in np.argwhere(~good)[:1].tolist():
        shown = "nothing" if np.isnan(value := values[index, at]) else f"{value:g}"
        raise SettingError(
            f"{log.place(index)}, column {next(islice(names, at, None))}: expected {wanted}, but "
            f"got {shown}."
        )


def _observed(log: _Log, path: KeyPath, leaf: Leaf) -> Any:
    # Choices are read as numbers, so that the error can name the element at fault.
    values = log.values("obs", path, Box(leaf.shape) if isinstance(leaf, Discrete) else leaf)
    flat, names = values.reshape(log.size, -1), element_names("obs", path, leaf)
    if isinstance(leaf, ItemSequence):
        rows = (["", *item_names("obs", (*path, at), leaf)] for at in range(leaf.limit))
        names = (name for row in rows for name in row)
    good = leaf.holds(flat) if isinstance(leaf, Discrete) else np.isfinite(flat)
    _require(log, good, flat, names, leaf)
    return values.astype(np.int32) if isinstance(leaf, Discrete) else values


def _actions(log: _Log, spec: EnvSpec) -> NDArray[np.float64]:
    actions, leaves = spec.actions, leaves_of(spec.actions.space)
    parts = [log.values("action", path, Box(leaf.shape)) for path, leaf in leaves.items()]
    flat = actions.joined(parts, (log.size,))
    places = sorted(leaves.items(), key=lambda pair: isinstance(pair[1], Discrete))
    names = (name for place in places for name in element_names("action", *place))
    given = flat - actions.joined([np.zeros(leaf.shape) for leaf in actions.leaves])
    _require(log, actions.holds(flat), given, names, f"an action in {actions.space}")
    return flat


def _masks(
    log: _Log, spec: EnvSpec, observations: Observations, obs: StoredObs, action: Any
) -> Any:
    actions = spec.actions
    if not spec.may_mask:
        return None
    if observations.holds_mask:
        mask = actions.flat_mask(nested(observations.space, iter(obs))[MASK_KEY], (log.size,))
    elif log.has("mask"):
        mask = log.values("mask", (), Box((actions.options,))) != 0
    else:
        return np.ones((log.size, actions.options), bool)
    chosen = action[:, actions.continuous :, None].astype(int)
    is_legal = np.take_along_axis(np.asarray(actions.by_choice(mask, False)), chosen, axis=2)
    names = ["action"] * len(actions.choices)
    _require(log, is_legal[..., 0], chosen[..., 0], iter(names), "an option that the mask allows")
    return mask


def _finite(log: _Log, name: str) -> NDArray[np.float64]:
    values = log.values(name, (), Box(()))
    _require(log, np.isfinite(values)[:, None], values[:, None], iter([name]), "a number")
    return values


def _costs(log: _Log, name: str) -> NDArray[np.float64]:
    if not log.has(name):
        return np.full(log.size, np.nan)
    values = log.values(name, (), Box(()))
    _require(log, ~np.isinf(values)[:, None], values[:, None], iter([name]), "a number")
    return np.nan_to_num(values)


def _flags(log: _Log, name: str) -> NDArray[np.bool_]:
    values = np.nan_to_num(log.values(name, (), Box(()))) if log.has(name) else np.zeros(log.size)
    _require(log, np.isin(values, (0, 1))[:, None], values[:, None], iter([name]), "true or false")
    return values == 1


def _order(log: _Log) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """By episode and step, since a spreadsheet may have been sorted, and then whether each row is
    followed by its episode's next. Where those numbers repeat, the rows keep their order."""
    labels = log.labels("episode") if log.has("episode") else [""] * log.size
    ranks = {label: at for at, label in enumerate(sorted({*labels}, key=lambda x: (len(x), x)))}
    step = _finite(log, "step") if log.has("step") else np.arange(log.size)
    places = np.stack([step, [ranks[label] for label in labels]])
    is_unique = np.unique(places, axis=1).shape[1] == log.size
    order = np.lexsort(places) if is_unique else np.arange(log.size)
    steps, episodes = np.diff(places[:, order], append=np.inf)
    return order, (steps == 1) & (episodes == 0)


def _minari_dataset(name: str) -> Any:
    minari = import_extra("minari", "Minari's datasets", "'minari[hdf5]'")
    try:
        return minari.load_dataset(name, download=False)
    except (FileNotFoundError, ValueError) as error:
        raise SettingError(f"Minari has no local dataset {name!r}: {error}") from error


def _minari_rows(dataset: Any) -> Iterator[dict[str, Any]]:
    def is_column(node: object) -> bool:
        return isinstance(node, list)  # of texts

    for number, episode in enumerate(dataset.iterate_episodes()):
        columns = {"obs": episode.observations, "action": episode.actions}
        columns |= {"reward": episode.rewards, "terminated": episode.terminations}
        for key, values in (episode.infos or {}).items():
            if isinstance(values, np.ndarray) and len(values) >= len(episode):
                columns[f"info/{key}"] = values[len(values) - len(episode) :]  # without the reset's
        for step in range(len(episode)):
            row = jax.tree.map(lambda each, at=step: each[at], columns, is_leaf=is_column)
            yield row | {"episode": number, "step": step}
