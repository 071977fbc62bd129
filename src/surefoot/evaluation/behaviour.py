"""What a policy did in its evaluation: how each action was spread, and one sample episode."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.actions import Actions
from surefoot.envs.spaces import (
    MAX_BOUND,
    Box,
    Discrete,
    KeyPath,
    Leaf,
    element_names,
    leaves_of,
)
from surefoot.policies.policy import Policy

_MOST_NUMBERS = 2**22
_ACTIONS_SHOWN, _SERIES_SHOWN, _STEPS_SHOWN = 24, 6, 1000
_BINS, _MOST_OPTIONS = 20, 128


class Behaviour:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._actions = policy, policy.actions
        self._samples: list[np.ndarray] = []
        self._numbers = self._steps = 0
        self._episode: dict[str, dict[str, list[float]]] = {"obs": {}, "action": {}, "reward": {}}

    def add(self, first: int, rows: Trajectory) -> None:
        if self._numbers < _MOST_NUMBERS:
            self._samples.append(np.asarray(rows.action[rows.valid]))
            self._numbers += self._samples[-1].size
        if first == 0:
            times = np.flatnonzero(rows.valid[:, 0])[: _STEPS_SHOWN - self._steps]
            self._steps += len(times)
            decoded = self._actions.decode(rows.action[times, 0])
            seen = [each[times, 0] for each in self._policy.visible(rows.obs)]
            self._extend("obs", self._policy.observations.leaves, seen)
            self._extend("action", leaves_of(self._actions.space), decoded)
            self._extend("reward", {(): Box(())}, [rows.reward[times, 0]])

    @property
    def usual_sample(self) -> np.ndarray:
        """Each continuous element's median, and each choice's commonest option."""
        continuous, chosen = np.hsplit(np.concatenate(self._samples), [self._actions.continuous])
        modes = [np.bincount(each.astype(int)).argmax() for each in chosen.T]
        return np.array([*map(np.median, continuous.T), *modes])

    def to_json(self) -> dict[str, Any]:
        spreads = islice(_spreads(self._actions, np.concatenate(self._samples)), _ACTIONS_SHOWN)
        return {"actions": list(spreads), "episode": self._episode}

    def _extend(self, stem: str, leaves: dict[KeyPath, Leaf], values: Sequence[Any]) -> None:
        each_leaf = math.ceil(_SERIES_SHOWN / len(leaves))
        for name, _, _, column in islice(_columns(stem, leaves, values, each_leaf), _SERIES_SHOWN):
            self._episode[stem].setdefault(name, []).extend(float(f"{x:.6g}") for x in column)


def _columns(
    stem: str, leaves: dict[KeyPath, Leaf], values: Sequence[Any], most: int | None = None
) -> Iterator[tuple[str, Leaf, int, np.ndarray]]:
    """Each element's name, its leaf, its place there, and its values, for `most` of each leaf."""
    for (path, leaf), rows in zip(leaves.items(), values, strict=True):
        if isinstance(leaf, Box | Discrete):
            flat = rows.reshape(len(rows), math.prod(leaf.shape))
            for at, name in enumerate(islice(element_names(stem, path, leaf), most)):
                yield name, leaf, at, flat[:, at]


def _spreads(actions: Actions, samples: Any) -> Iterator[dict[str, Any]]:
    """A histogram of each element, with its bounds and the range of 98% of its values."""
    for name, leaf, at, values in _columns(
        "action", leaves_of(actions.space), actions.decode(samples)
    ):
        if isinstance(leaf, Discrete):
            low, high = leaf.starts[at] - 0.5, leaf.starts[at] + leaf.sizes[at] - 0.5
            bins, bounds = min(leaf.sizes[at], _MOST_OPTIONS), None
        else:
            assert isinstance(leaf, Box)
            bins, bounds = _BINS, (leaf.low[at], leaf.high[at])
            bounds = bounds if max(map(abs, bounds)) < MAX_BOUND and bounds[0] < bounds[1] else None
            low, high = bounds or (values.min(), values.max())
        pad = (abs(low) or 1) / 2 if low == high else 0
        edges = np.linspace(float(low) - pad, float(high) + pad, bins + 1)
        counts, _ = np.histogram(values.astype(float).clip(edges[0], edges[-1]), edges)
        yield {
            "name": name,
            "bounds": bounds,
            "used": np.quantile(values, [0.01, 0.99]).tolist(),
            "centres": ((edges[1:] + edges[:-1]) / 2).tolist(),
            "shares": (counts / len(values)).round(4).tolist(),
        }
