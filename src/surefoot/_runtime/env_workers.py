"""Which process steps which of a run's Gymnasium envs. The choice never changes a result."""

import math
import os
import statistics
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from surefoot._runtime.ray_cluster import Cluster, RestartingWorker
from surefoot._runtime.worker import Builder, SubprocessWorker, Worker, shut_down
from surefoot.collectors.collector import RolloutSpec
from surefoot.collectors.host_collector import RolloutRequest, Shard
from surefoot.collectors.single_envs import SingleEnvs
from surefoot.collectors.trajectory import Trajectory
from surefoot.collectors.vector_env import VectorEnvs
from surefoot.envs.sources import (
    EnvFactory,
    EnvSource,
    EnvSpec,
    Isolation,
    SingleEnvSource,
    VectorEnvSource,
)
from surefoot.errors import SettingError
from surefoot.policies.policy import Policy
from surefoot.settings import Settings

type GymSource = SingleEnvSource | VectorEnvSource
type Hook = Callable[[], None]

_START_SECONDS = 1.0  # of a core, for each worker
_MIN_ROLLOUT_SECONDS = 2e-3  # of stepping, to be worth a message each way
_WAITING_PROCESSES_PER_CORE = 4


@dataclass(frozen=True)
class WorkerConfig:
    count: int | None = 0
    """None starts them where they pay, and keeps a share of the envs in this process."""
    cluster: Cluster | None = None

    @classmethod
    def of(cls, source: EnvSource, settings: Settings) -> Self:
        if settings.ray and not settings.seeds:
            if settings.workers == 0 or not can_use_workers(source):
                raise SettingError(
                    "ray runs seeds, or workers that step the id or factory of a single Gymnasium "
                    "env. This run has neither."
                )
        elif settings.ray and settings.devices:
            raise SettingError("Seeds on ray train on one CPU each. Leave devices out.")
        return cls(checked_workers(source, settings.workers, settings.callback is not None))

    @property
    def evaluation_count(self) -> int | None:
        """An evaluation starts workers where they pay, unless the run may have none."""
        return 0 if self.count == 0 else None

    def spawn(self, build: Builder) -> Worker:
        return self.cluster.spawn(build) if self.cluster else SubprocessWorker(build)


def can_use_workers(source: EnvSource) -> bool:
    return isinstance(source, SingleEnvSource) and source.make is not None


def is_isolated(source: EnvSource, has_callback: bool) -> bool:
    """Whether its copies can go to other processes with nothing that they share left behind."""
    needed = Isolation.FULL if has_callback else Isolation.UNLESS_WATCHED
    return isinstance(source, SingleEnvSource) and source.isolation >= needed


def checked_workers(source: EnvSource, given: int | None, has_callback: bool = False) -> int | None:
    if given and not can_use_workers(source):
        raise SettingError(
            "workers needs the id or factory of a single Gymnasium env. An instance cannot be "
            "copied, and vector and pure-JAX envs do their own batching."
        )
    return given or (None if given is None and is_isolated(source, has_callback) else 0)


def cpu_count() -> int:
    """The cores that this process may use, within any container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # there is no file, or it says "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, math.ceil(quota / period))
    return count


class EnvWorkers:
    """A run's `Shards`. They are built in the first rollout, which shows what a step costs."""

    def __init__(
        self, source: GymSource, rollout: RolloutSpec, config: WorkerConfig, steps: int, hook: Hook
    ) -> None:
        self._source, self._rollout, self._config = source, rollout, config
        self._expected_steps, self._meanwhile = steps, hook
        self._local: Shard | None = None
        self._local_span = slice(0)
        self._workers: list[tuple[slice, Worker]] = []

    def play(self, policy: Policy, request: RolloutRequest) -> list[Trajectory]:
        if self._local is None and not self._workers:
            return self._start(policy, request)
        self._send(request)
        local = [self._local.play(request.for_envs(self._local_span))] if self._local else []
        return local + [worker.receive() for _, worker in self._workers]

    def gather(self, method: str) -> list[Any]:
        for _, worker in self._workers:
            worker.send(method)
        local = getattr(self._local, method)() if self._local else []
        return local + [each for _, worker in self._workers for each in worker.receive()]

    def close(self) -> None:
        self._shut_down()
        if self._local:
            self._local.close()

    def _start(self, policy: Policy, request: RolloutRequest) -> list[Trajectory]:
        num_envs, cluster = self._rollout.num_envs, self._config.cluster
        count = (self._config.count or cluster.cpus) if cluster else self._config.count
        if count is None and num_envs > 1:
            return self._start_by_timing(policy, request)
        if count:
            self._spawn(policy, _spans(num_envs, min(count, num_envs)))
        else:
            self._local, self._local_span = self._shard(policy, num_envs), slice(num_envs)
        self._meanwhile()
        return self.play(policy, request)

    def _start_by_timing(self, policy: Policy, request: RolloutRequest) -> list[Trajectory]:
        """Envs do not depend on each other, so the first can play its rollout ahead, alone."""
        self._local = local = self._shard(policy, 1)
        wall, busy = time.perf_counter(), time.process_time()
        played = [local.play(request.for_envs(slice(1)))]
        busy_share = (time.process_time() - busy) / (time.perf_counter() - wall)
        processes = self._process_count(statistics.median(local.step_seconds or [0]), busy_share)
        self._local_span, *spans = _spans(self._rollout.num_envs, processes)
        self._meanwhile()

        # Nobody asked for workers, so an env that fails in one, or differs there, stays here.
        remote = []
        with suppress(Exception):
            self._spawn(policy, spans)
            if spans and self._worker_repeats(request.for_envs(slice(1)), played[0]):
                self._send(request)
                remote = [worker.receive() for _, worker in self._workers]
        if not remote:
            self._shut_down()
            self._local_span = slice(self._rollout.num_envs)
        if (count := self._local_span.stop) > 1:
            rest = self._shard(policy, count - 1, with_first=False)
            try:
                played.append(rest.play(request.for_envs(slice(1, count))))
            finally:
                assert isinstance(local.envs, SingleEnvs) and isinstance(rest.envs, SingleEnvs)
                local.envs.extend(rest.envs)  # even after an error, so that they get closed
            if local.memory is not None:
                local.memory = np.concatenate([local.memory, rest.memory])
        return played + remote

    def _worker_repeats(self, request: RolloutRequest, played: Trajectory) -> bool:
        _, worker = self._workers[0]
        worker.send("play_on_spare_env", request)
        both = (each._replace(info={}) for each in (worker.receive(), played))
        return jax.tree.all(jax.tree.map(np.array_equal, *both))

    def _process_count(self, step_seconds: float, busy_share: float) -> int:
        """The count that minimises the time to start them plus the time to step."""
        num_envs = self._rollout.num_envs
        by_run = math.sqrt(step_seconds * self._expected_steps / _START_SECONDS)
        by_rollout = step_seconds * num_envs * self._rollout.length / _MIN_ROLLOUT_SECONDS
        by_cores = cpu_count() * (_WAITING_PROCESSES_PER_CORE if busy_share < 0.2 else 1)
        return max(int(min(by_run, by_rollout, by_cores, num_envs)), 1)

    def _shard(self, policy: Policy, count: int, with_first: bool = True) -> Shard:
        source, spec, rollout = self._source, self._source.spec, self._rollout
        if isinstance(source, VectorEnvSource):
            return Shard(VectorEnvs(source, rollout), spec, rollout, policy)
        envs = [source.first] if with_first else []
        while len(envs) < count and source.make:
            envs.append(source.make())
        batch = SingleEnvs(envs, source.first, spec, rollout, source.before_reset)
        return Shard(batch, spec, rollout, policy)

    def _spawn(self, policy: Policy, spans: list[slice]) -> None:
        assert isinstance(self._source, SingleEnvSource) and self._source.make is not None
        arguments = self._source.make, self._source.spec, self._rollout, policy
        for span in spans:
            build = partial(_WorkerShard, *arguments, span.stop - span.start)
            spawn = partial(self._config.spawn, build)
            worker = RestartingWorker(spawn) if self._config.cluster else spawn()
            self._workers.append((span, worker))

    def _send(self, request: RolloutRequest) -> None:
        for span, worker in self._workers:
            worker.send("play", request.for_envs(span))

    def _shut_down(self) -> None:
        workers, self._workers = self._workers, []
        shut_down([worker for _, worker in workers])


class _WorkerShard(Shard):
    def __init__(
        self, make: EnvFactory, spec: EnvSpec, rollout: RolloutSpec, policy: Policy, count: int
    ) -> None:
        envs = SingleEnvs([make() for _ in range(count)], None, spec, rollout)
        super().__init__(envs, spec, rollout, policy)
        self._make_spare = partial(_WorkerShard, make, spec, rollout, policy, 1)

    def play_and_snapshot(self, request: RolloutRequest) -> tuple[object, ...]:
        return self.play(request), self.snapshot(), self.restored()

    def play_on_spare_env(self, request: RolloutRequest) -> Trajectory:
        with closing(self._make_spare()) as spare:
            return spare.play(request)


def _spans(total: int, parts: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(total * part // parts for part in range(parts + 1))]
