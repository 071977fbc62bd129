"""One seed on one device."""

from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from surefoot.maths.trees import Tree
from surefoot.parts.collectors import Rollouts, shared_scan
from surefoot.parts.collectors.device import CompiledScan
from surefoot.parts.envs.kinds import DeviceSource, EnvFacts
from surefoot.parts.trajectory import Trajectory
from surefoot.training.learner import ONE_SEED, Learner, LearnerState, Position

FIRST_POSITION = Position(0, 1.0, 1.0, 1.0)


class Engine:
    """Other engines change some of this."""

    writes_files = True

    def __init__(self, device: jax.Device | None = None) -> None:
        """Left out, it is JAX's default."""
        self._device = device
        self._compiling: Future[Any] | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        self._helpers: Executor = ThreadPoolExecutor(max_workers=3)
        with self._helpers:
            yield

    def placed(self, state: Tree) -> Tree:
        """Programs run where their state is."""
        return jax.device_put(state, self._device) if self._device else state

    def for_user(self, tree: Tree) -> Tree:
        """Arrays that one process can use by itself."""
        return tree

    def agreed(self, stops: bool) -> bool:
        """Whether any process of the run wants to stop."""
        return stops

    def scan_for(self, source: DeviceSource, rollouts: Rollouts) -> CompiledScan:
        return shared_scan(source, rollouts)

    def warm_up(self, learner: Learner, state: LearnerState, blank: Trajectory) -> None:
        """A step on no data, thrown away, compiles the learner while the collector starts."""
        nothing = state, blank, FIRST_POSITION, True, self._helpers, ONE_SEED
        self._compiling = self._helpers.submit(learner.step, *nothing)

    def learn(
        self, learner: Learner, state: LearnerState, rows: Trajectory, at: Position, measure: bool
    ) -> tuple[LearnerState, dict[str, Any]]:
        if self._compiling:
            self._compiling.result()
            self._compiling = None
        return learner.step(state, rows, at, measure, self._helpers, ONE_SEED)

    def for_logs(self, rows: Trajectory, facts: EnvFacts) -> Trajectory:
        """In NumPy's arrays."""
        return jax.tree.map(np.asarray, rows)
