"""A compiled loop over pure-JAX envs."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import NDArray

from surefoot.maths import trees
from surefoot.parts.collectors.contract import STAYING, Roaming
from surefoot.parts.collectors.scan import Scan
from surefoot.parts.policy import Policy
from surefoot.parts.trajectory import Trajectory


class CompiledScan(NamedTuple):
    start: Callable[..., Any]
    play: Callable[..., Any]

    @classmethod
    def of(cls, scan: Scan) -> Self:
        return cls(jax.jit(scan.start), jax.jit(scan.play))


class DeviceCollector:
    def __init__(self, scan: CompiledScan) -> None:
        self._scan = scan

    def reset(self, seeds: NDArray[np.uint32], limits: NDArray[np.int32]) -> None:
        self._seeds, self._count = seeds, 0
        self._episodes, self._keys = self._scan.start(seeds, limits)

    def collect(self, policy: Policy, steps: int, roaming: Roaming = STAYING) -> Trajectory:
        self._episodes, self._keys, rows = self._scan.play(
            steps, policy, self._episodes, self._keys, self._seeds, self._count, roaming
        )
        self._count += 1
        return rows

    def snapshot(self) -> dict[str, Any]:
        state = trees.named_leaves({"episodes": self._episodes, "keys": self._keys})
        return {"seeds": self._seeds, "count": self._count, "state": state}

    def restore(self, saved: dict[str, Any]) -> None:
        self._seeds, self._count = saved["seeds"], saved["count"]
        state = {"episodes": self._episodes, "keys": self._keys}
        self._lost = not trees.has_layout(state, saved.get("state", {}))
        if not self._lost:
            self._episodes, self._keys = trees.with_leaves(state, saved["state"]).values()

    def lost_episodes(self) -> list[int]:
        return list(range(len(self._seeds))) if self._lost else []

    def close(self) -> None:
        """Pure functions hold nothing open."""
