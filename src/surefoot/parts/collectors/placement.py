"""Which process steps which env copies. The choice never changes a result."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from surefoot.errors import SettingError
from surefoot.parts.collectors.contract import Rollouts
from surefoot.parts.collectors.copies import Copies
from surefoot.parts.collectors.relief import RelievedWorker
from surefoot.parts.collectors.shard import Order, Shard
from surefoot.parts.collectors.vector import VectorCopies
from surefoot.parts.envs.kinds import EnvFacts, HostSource, Maker, Source, VectorSource
from surefoot.parts.policy import Policy
from surefoot.parts.trajectory import Trajectory
from surefoot.parts.workers.contract import Hire, Worker, dismiss
from surefoot.parts.workers.local import LocalWorker

_START_SECONDS = 1.0  # of a core, for each worker
_SHORTEST_TURN = 2e-3  # seconds of stepping that are worth a message each way
_MOST_PROCESSES_PER_CORE = 4  # for envs that mostly wait


@dataclass(frozen=True)
class Staffing:
    workers: int | None = 0
    """None starts them where they pay, and keeps a share of the copies in this process."""
    expected_steps: int = 0
    meanwhile: Callable[[], None] = lambda: None
    """Called once, as the collector begins a slow start that other work could overlap."""
    from_cluster: Hire | None = None
    """Workers come from there, and not from this machine. One that is lost is replaced."""


def can_be_shared(source: Source) -> bool:
    return isinstance(source, HostSource) and source.make is not None


def workers_for(source: Source, given: int | None) -> int | None:
    if can_be_shared(source):
        return given
    if given:
        raise SettingError(
            "workers needs the id or factory of a single Gymnasium env. An instance cannot be "
            "copied, and vector and pure-JAX envs do their own batching."
        )
    return 0


class Placement:
    """Copies are built during the first rollout, once that has shown what a step costs."""

    def __init__(
        self, source: HostSource | VectorSource, rollouts: Rollouts, staffing: Staffing
    ) -> None:
        self._source, self._rollouts, self._staffing = source, rollouts, staffing
        self._own: Shard | None = None
        self._own_span = slice(0)
        self._workers: list[tuple[slice, Worker]] = []

    def play(self, policy: Policy, order: Order) -> list[Trajectory]:
        if self._own is None and not self._workers:
            return self._start(policy, order)
        self._send(order)
        own = [self._own.play(order.for_copies(self._own_span))] if self._own else []
        return own + [worker.receive() for _, worker in self._workers]

    def gather(self, method: str) -> list[Any]:
        """What a method of `Shard` says of each copy."""
        for _, worker in self._workers:
            worker.send(method)
        own = getattr(self._own, method)() if self._own else []
        return own + [each for _, worker in self._workers for each in worker.receive()]

    def close(self) -> None:
        self._dismiss()
        if self._own:
            self._own.close()

    def _start(self, policy: Policy, order: Order) -> list[Trajectory]:
        source, copies, workers = self._source, self._rollouts.num_envs, self._staffing.workers
        if workers is None and isinstance(source, HostSource) and copies > 1:
            return self._start_by_measure(source, policy, order)
        if workers:
            self._hire(policy, _spans(copies, min(workers, copies)))
        else:
            self._own, self._own_span = self._shard(policy, copies, first=True), slice(copies)
        self._staffing.meanwhile()
        return self.play(policy, order)

    def _start_by_measure(
        self, source: HostSource, policy: Policy, order: Order
    ) -> list[Trajectory]:
        """Copies do not depend on each other, so the first can play its rollout ahead, alone."""
        copies = self._rollouts.num_envs
        self._own = own = self._shard(policy, 1, first=True)
        wall, busy = time.perf_counter(), time.process_time()
        played = [own.play(order.for_copies(slice(1)))]
        busy_share = (time.process_time() - busy) / (time.perf_counter() - wall)
        step = statistics.median(own.step_seconds or [0])
        self._own_span, *spans = _spans(copies, self._processes(step, busy_share))
        self._staffing.meanwhile()
        # Workers were our idea, so an env that fails in one, or is another env there, stays here.
        theirs = []
        with suppress(Exception):
            self._hire(policy, spans)
            if spans and self._repeats(order.for_copies(slice(1)), played[0]):
                self._send(order)
                theirs = [worker.receive() for _, worker in self._workers]
        if not theirs:
            self._dismiss()
            self._own_span = slice(copies)
        if (count := self._own_span.stop) > 1:
            rest = self._shard(policy, count - 1, first=False)
            try:
                played.append(rest.play(order.for_copies(slice(1, count))))
            finally:
                assert isinstance(own.envs, Copies)
                assert isinstance(rest.envs, Copies)
                own.envs.take_in(rest.envs)  # even after an error, so that they get closed
            if own.memory is not None:
                own.memory = np.concatenate([own.memory, rest.memory])
        return played + theirs

    def _repeats(self, order: Order, played: Trajectory) -> bool:
        _, worker = self._workers[0]
        worker.send("rehearse", order)
        both = (each._replace(info={}) for each in (worker.receive(), played))
        return jax.tree.all(jax.tree.map(np.array_equal, *both))

    def _processes(self, step_seconds: float, busy_share: float) -> int:
        """The count that minimises the time to start them plus the time to step."""
        copies = self._rollouts.num_envs
        by_run = math.sqrt(step_seconds * self._staffing.expected_steps / _START_SECONDS)
        by_rollout = step_seconds * copies * self._rollouts.length / _SHORTEST_TURN
        if (wanted := int(min(by_run, by_rollout, copies))) < 2:
            return 1
        from joblib import cpu_count  # it knows of affinity and of a container's quota

        return min(wanted, cpu_count() * (_MOST_PROCESSES_PER_CORE if busy_share < 0.2 else 1))

    def _shard(self, policy: Policy, count: int, first: bool) -> Shard:
        source, facts, rollouts = self._source, self._source.facts, self._rollouts
        if isinstance(source, VectorSource):
            return Shard(VectorCopies(source, rollouts), facts, rollouts, policy)
        envs = [source.first] if first else []
        while len(envs) < count and source.make:
            envs.append(source.make())
        return Shard(Copies(envs, source.first, facts, rollouts), facts, rollouts, policy)

    def _hire(self, policy: Policy, spans: list[slice]) -> None:
        assert isinstance(self._source, HostSource)
        assert self._source.make is not None
        arguments = self._source.make, self._source.facts, self._rollouts, policy
        for span in spans:
            build = partial(_WorkerShard, *arguments, span.stop - span.start)
            hire = self._staffing.from_cluster
            worker = RelievedWorker(partial(hire, build)) if hire else LocalWorker(build)
            self._workers.append((span, worker))

    def _send(self, order: Order) -> None:
        for span, worker in self._workers:
            worker.send("play", order.for_copies(span))

    def _dismiss(self) -> None:
        workers, self._workers = self._workers, []
        dismiss([worker for _, worker in workers])


class _WorkerShard(Shard):
    def __init__(
        self, make: Maker, facts: EnvFacts, rollouts: Rollouts, policy: Policy, count: int
    ) -> None:
        envs = Copies([make() for _ in range(count)], None, facts, rollouts)
        super().__init__(envs, facts, rollouts, policy)
        self._spare = partial(_WorkerShard, make, facts, rollouts, policy, 1)

    def play_and_report(self, order: Order) -> tuple[Trajectory, list[dict[str, Any]], list[bool]]:
        return self.play(order), self.snapshot(), self.restored()

    def rehearse(self, order: Order) -> Trajectory:
        """Play on a spare copy, so that no trace of it is left."""
        with closing(self._spare()) as spare:
            return spare.play(order)


def _spans(copies: int, parts: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(copies * part // parts for part in range(parts + 1))]
