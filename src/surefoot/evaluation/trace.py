"""Every step of some episodes, as rows and as a CSV file."""

import csv
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, reduce
from numbers import Real
from operator import getitem
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.sequences import item_names, packed
from surefoot.envs.sources import EnvSource, GymEnv, SingleEnvSource, with_spec
from surefoot.envs.spaces import Image, ItemSequence, KeyPath, Leaf, Space, element_names, leaves_of
from surefoot.policies.function_policy import AnyPolicy

type TraceRow = dict[str, Any]

_OUTCOME = ("reward", "terminated", "truncated")
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


class Trace:
    """Play on its `source`, in this process, with `add` watching."""

    def __init__(self, policy: AnyPolicy, source: EnvSource) -> None:
        source = with_spec(source, policy.reading(source.spec))
        self.source, self._policy, self._spec = source, policy, source.spec
        self._episodes: defaultdict[int, list[TraceRow]] = defaultdict(list)
        self._infos: list[deque[dict[str, Any]]] = []
        """For each copy, in the order in which they were built."""
        if isinstance(source, SingleEnvSource):
            make = source.make
            self.source = replace(
                source.alone(self._recorded(source.first)),
                make=make and (lambda: self._recorded(make())),
            )

    @property
    def rows(self) -> list[TraceRow]:
        return [row for _, rows in sorted(self._episodes.items()) for row in rows]

    def add(self, first: int, rows: Trajectory) -> None:
        actions, decoded = self._spec.actions, self._policy.decode(rows.action)
        outcomes = {name: getattr(rows, name).tolist() for name in _OUTCOME}
        for time, copy in np.argwhere(rows.valid).tolist():
            at, episode = (time, copy), self._episodes[first + copy]
            row: TraceRow = {"episode": first + copy, "step": len(episode)}
            row["obs"] = self._spec.observation(tuple(part[at] for part in rows.obs))
            if rows.mask is not None and not rows.mask[at].all():
                row["mask"] = rows.mask[at].copy()
            row["action"] = actions.member(tuple(part[at] for part in decoded))
            row |= {name: each[time][copy] for name, each in outcomes.items()}
            logged = ((key, each[at].item()) for key, each in rows.info.items())
            info = {key: value for key, value in logged if not math.isnan(value)}
            info |= self._infos[copy].popleft() if self._infos else {}
            episode.append(row | {f"info/{key}": value for key, value in info.items()})

    def write_csv(self, path: Path) -> None:
        """A column for each number. Images are left out."""
        table = [dict(self._cells(row)) for row in self.rows]
        columns = list(dict.fromkeys(name for row in table for name in row))
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.DictWriter(file, columns, quoting=csv.QUOTE_STRINGS, restval=None)
            writer.writeheader()
            writer.writerows(table)

    def _recorded(self, env: GymEnv) -> GymEnv:
        self._infos.append(infos := deque[dict[str, Any]]())
        return _InfoRecorder(env, infos)

    def _cells(self, row: TraceRow) -> Iterator[tuple[str, object]]:
        spaces = {"obs": self._spec.observations.space, "action": self._spec.actions.space}
        for name, value in row.items():
            if name in spaces:
                yield from _elements(name, spaces[name], value)
            elif name == "mask":
                yield from ((f"mask.{option}", int(flag)) for option, flag in enumerate(value))
            else:
                yield name, _as_text(value) if isinstance(value, str) else value


class _InfoRecorder(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: GymEnv, infos: deque[dict[str, Any]]) -> None:
        super().__init__(env)
        self._infos = infos

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        plain = (
            (k, v.item() if isinstance(v, np.generic) else v) for k, v in (result[-1] or {}).items()
        )
        self._infos.append({key: value for key, value in plain if isinstance(value, Real | str)})
        return result


def _elements(stem: str, space: Space, value: Any) -> Iterator[tuple[str, object]]:
    for path, leaf in leaves_of(space).items():
        part = reduce(getitem, path, value)
        if isinstance(leaf, ItemSequence):
            rows = packed(leaf, part)
            for place, item in enumerate(rows[rows[:, 0] > 0, 1:]):
                yield from zip(item_names(stem, (*path, place), leaf), item, strict=True)
        elif not isinstance(leaf, Image):
            yield from zip(_columns(stem, path, leaf), np.ravel(part), strict=True)


@cache
def _columns(stem: str, path: KeyPath, leaf: Leaf) -> tuple[str, ...]:
    return tuple(element_names(stem, path, leaf))


def _as_text(text: str) -> str:
    """A spreadsheet would run a formula, even in quotes."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
