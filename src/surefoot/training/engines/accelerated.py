"""One seed on an accelerator, or on several devices."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from surefoot.maths.trees import Tree
from surefoot.parts.collectors import Rollouts
from surefoot.parts.collectors.device import CompiledScan
from surefoot.parts.collectors.scan import Scan
from surefoot.parts.envs.kinds import DeviceSource, EnvFacts
from surefoot.parts.spaces.observations import Observations
from surefoot.parts.trajectory import Trajectory
from surefoot.training.engines.single import Engine
from surefoot.training.learner import Learner, LearnerState, Position


class Accelerated(Engine):
    """A rollout never waits for the host, and its observations never go there."""

    def scan_for(self, source: DeviceSource, rollouts: Rollouts) -> CompiledScan:
        scan = Scan(source, rollouts, anywhere=lambda _: True)
        start, play = jax.jit(scan.start), jax.jit(scan.play)

        def play_known_length(steps: int, *rest: Any) -> Any:
            return play(None if steps == rollouts.length else steps, *rest)

        return CompiledScan(start, play_known_length)

    def for_logs(self, rows: Trajectory, facts: EnvFacts) -> Trajectory:
        if isinstance(rows.valid, np.ndarray):
            return rows
        sound = _are_sound(facts.observations, rows.obs, rows.next_obs)
        small = rows._replace(obs=(), next_obs=(), memory=None, next_memory=None)
        is_sound, small = self._fetched((sound, small))
        return small if is_sound else self._fetched(rows)

    def _fetched(self, tree: Tree) -> Tree:
        return jax.device_get(tree)


class Sharded(Accelerated):
    """Each device takes some env copies and their part of the batch, and all hold the state.

    Programs say only which axis is shared (`maths/sharding.py`), and XLA adds the exchanges.
    """

    def __init__(self, devices: list[jax.Device]) -> None:
        super().__init__()
        self.writes_files = jax.process_index() == 0
        self._mesh = Mesh(np.array(devices), ("copies",))
        self._everywhere = NamedSharding(self._mesh, PartitionSpec())
        self._gathered = jax.jit(_same, out_shardings=self._everywhere)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._helpers = _InTurn()
        yield

    def placed(self, state: Tree) -> Tree:
        return self._gathered(jax.device_get(state))

    def for_user(self, tree: Tree) -> Tree:
        return jax.device_get(tree)

    def agreed(self, stops: bool) -> bool:
        if jax.process_count() == 1:
            return stops
        from jax.experimental.multihost_utils import process_allgather

        return bool(process_allgather(np.bool_(stops)).any())

    def scan_for(self, source: DeviceSource, rollouts: Rollouts) -> CompiledScan:
        scan = super().scan_for(source, rollouts)

        def start(*arguments: Any) -> Any:
            with jax.set_mesh(self._mesh):
                return self._gathered(scan.start(*arguments))

        def play(*arguments: Any) -> Any:
            with jax.set_mesh(self._mesh):
                episodes, keys, rows = scan.play(*arguments)
                # So a checkpoint needs nothing from another host.
                return *self._gathered((episodes, keys)), rows

        return CompiledScan(start, play)

    def warm_up(self, learner: Learner, state: LearnerState, blank: Trajectory) -> None:
        """Nothing may run beside the rollout."""

    def learn(
        self, learner: Learner, state: LearnerState, rows: Trajectory, at: Position, measure: bool
    ) -> tuple[LearnerState, dict[str, Any]]:
        with jax.set_mesh(self._mesh):
            return self._gathered(super().learn(learner, state, rows, at, measure))

    def _fetched(self, tree: Tree) -> Tree:
        return jax.device_get(self._gathered(tree))


class _InTurn(Executor):
    """Devices wait for each other inside a program, so all must start them in one order."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **more: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(function(*arguments, **more))
        return done


def _same(tree: Tree) -> Tree:
    return tree


@partial(jax.jit, static_argnums=0)
def _are_sound(observations: Observations, *stored: Any) -> jax.Array:
    return jnp.array([each.all() for obs in stored for each in observations.admitted(obs)]).all()
