"""Rollouts of Gymnasium envs, put together from shards in this process and in workers."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from surefoot.parts.collectors.contract import STAYING, Roaming, Rollouts, action_noise
from surefoot.parts.collectors.placement import Placement, Staffing
from surefoot.parts.collectors.shard import Order, Start
from surefoot.parts.envs.kinds import HostSource, VectorSource
from surefoot.parts.policy import Policy
from surefoot.parts.trajectory import Trajectory


class HostCollector:
    def __init__(
        self, source: HostSource | VectorSource, rollouts: Rollouts, staffing: Staffing
    ) -> None:
        self._actions, self._rollouts = source.facts.actions, rollouts
        self._placement = Placement(source, rollouts, staffing)

    def reset(self, seeds: NDArray[np.uint32], limits: NDArray[np.int32]) -> None:
        self._seeds, self._count = seeds, 0
        self._starts: list[Start] | None = list(map(Start, seeds.tolist(), limits.tolist()))

    def collect(self, policy: Policy, steps: int, roaming: Roaming = STAYING) -> Trajectory:
        drawn = action_noise(self._actions, self._rollouts, self._seeds, self._count, roaming)
        noise, push = jax.tree.map(np.asarray, drawn)
        weights = list(map(np.asarray, jax.tree.leaves(policy)))
        order = Order(weights, steps, roaming, noise, push, self._starts)
        self._count, self._starts = self._count + 1, None
        first, *others = self._placement.play(policy, order)
        if not others:
            return first
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), first, *others)

    def snapshot(self) -> dict[str, Any]:
        copies = self._placement.gather("snapshot")
        return {"seeds": self._seeds, "count": self._count, "copies": copies}

    def restore(self, saved: dict[str, Any]) -> None:
        assert self._starts is not None
        self._seeds, self._count = saved["seeds"], saved["count"]
        for copy, episode in enumerate(saved.get("copies", ())):
            self._starts[copy] = self._starts[copy]._replace(saved=episode)

    def lost_episodes(self) -> list[int]:
        return [copy for copy, kept in enumerate(self._placement.gather("restored")) if not kept]

    def close(self) -> None:
        self._placement.close()
