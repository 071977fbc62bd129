"""Several seeds of a pure-JAX env, vectorised.

Each seed runs the usual loop on a thread of its own. When all have come to a compiled call, one
call serves them all. So a seed can stop, or resume from another update, without the others.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.maths import trees
from surefoot.parts.collectors import Rollouts
from surefoot.parts.collectors.device import CompiledScan
from surefoot.parts.collectors.scan import Scan
from surefoot.parts.envs.kinds import DeviceSource
from surefoot.parts.trajectory import Trajectory
from surefoot.training.compiling import SEEDS_AXIS, across_seeds
from surefoot.training.engines.single import FIRST_POSITION, Engine
from surefoot.training.learner import MANY_SEEDS, Learner, LearnerState, Position


class _Request(NamedTuple):
    key: Hashable
    """Equal for requests that one call can serve."""
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    answer: Future[Any]


class Lockstep:
    def __init__(self, size: int) -> None:
        self.size, self.helpers = size, ThreadPoolExecutor(max_workers=3)
        self.compiling: Future[Any] | None = None
        self._present, self._lock = set(range(size)), threading.Lock()
        self._waiting: dict[int, _Request] = {}

    def call(self, place: int, key: Hashable, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function` takes and gives stacked trees, and this gives the slice for `place`."""
        answer: Future[Any] = Future()
        with self._lock:
            self._waiting[place] = _Request(key, function, arguments, answer)
            self._serve_if_all_wait()
        return answer.result()

    def leave(self, place: int) -> None:
        with self._lock:
            self._present.discard(place)
            self._serve_if_all_wait()
            if not self._present:
                self.helpers.shutdown()

    def _serve_if_all_wait(self) -> None:
        if not self._present <= self._waiting.keys():
            return
        waiting, self._waiting = self._waiting, {}
        for key in {each.key for each in waiting.values()}:
            served = {place: each for place, each in waiting.items() if each.key == key}
            # Empty places are filled, so that the program and its rounding stay the same.
            filler = next(iter(served.values()))
            arguments = [served.get(place, filler).arguments for place in range(self.size)]
            try:
                results = _unstacked(filler.function(*_stacked(arguments)), self.size)
            except Exception as error:
                for each in served.values():
                    each.answer.set_exception(error)
            else:
                for place, each in served.items():
                    each.answer.set_result(results[place])


class Seat(Engine):
    """One seed's place in a lockstep. Whoever hands it out must have it `leave` in the end."""

    def __init__(self, lockstep: Lockstep, place: int) -> None:
        super().__init__()
        self._lockstep, self._place = lockstep, place
        self._call = partial(lockstep.call, place)

    def leave(self) -> None:
        self._lockstep.leave(self._place)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.leave()

    def scan_for(self, source: DeviceSource, rollouts: Rollouts) -> CompiledScan:
        scan = Scan(source, rollouts, _in_any_seed)
        programs = jax.jit(jax.vmap(scan.start)), jax.jit(across_seeds(scan.play))
        start, play = source.programs.setdefault((rollouts, SEEDS_AXIS), programs)
        return CompiledScan(
            partial(self._call, "start", start),
            lambda steps, *each: self._call(("play", steps), partial(play, steps), *each),
        )

    def warm_up(self, learner: Learner, state: LearnerState, blank: Trajectory) -> None:
        lockstep = self._lockstep
        if self._place == 0:
            states, blanks, firsts = _stacked([(state, blank, FIRST_POSITION)] * lockstep.size)
            lockstep.compiling = lockstep.helpers.submit(
                learner.step, states, blanks, firsts, True, lockstep.helpers, MANY_SEEDS
            )

    def learn(
        self, learner: Learner, state: LearnerState, rows: Trajectory, at: Position, measure: bool
    ) -> tuple[LearnerState, dict[str, Any]]:
        lockstep = self._lockstep

        def step(state: LearnerState, rows: Trajectory, at: Position) -> Any:
            if lockstep.compiling:
                lockstep.compiling.result()
            return learner.step(state, rows, at, measure, lockstep.helpers, MANY_SEEDS)

        return self._call(("learn", measure), step, state, rows, at)


def _in_any_seed(flags: Array) -> Array:
    """One answer for all keeps a branch a branch, where `vmap` would take both sides."""
    return jax.lax.psum(flags.any().astype(jnp.int32), SEEDS_AXIS) > 0


def _stacked(each: list[Any]) -> Any:
    def stack(*leaves: Any) -> Any:
        return jnp.stack(leaves) if trees.is_key(leaves[0]) else np.array(leaves)

    return jax.tree.map(stack, *each)


def _unstacked(tree: Any, size: int) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    leaves = [leaf if trees.is_key(leaf) else np.asarray(leaf) for leaf in leaves]
    return [jax.tree.unflatten(structure, [leaf[at, ...] for leaf in leaves]) for at in range(size)]
