"""Where each of several seeds is trained, and how many at once."""

import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import jax

from surefoot._runtime.devices import suits_cpu
from surefoot._runtime.env_workers import can_use_workers, cpu_count, is_isolated
from surefoot._runtime.runtime import Runtime
from surefoot._runtime.vectorized_seeds import SeedGroup, SeedSlot
from surefoot._runtime.worker import Builder, Worker, shut_down
from surefoot.envs.loading import is_built
from surefoot.envs.sources import EnvSource, JaxEnvSource, VectorEnvSource
from surefoot.settings import Settings

_CPU_GROUPS = 2  # while one computes, the other's seeds do their bookkeeping
# Each seed under way has a thread and three open files, and a process may have only 256.
_MAX_CPU_GROUP, _MAX_ACCELERATOR_GROUP = 16, 128


class SeedSchedule(NamedTuple):
    at_once: int
    runtime_for: Callable[[int], AbstractContextManager[Runtime]]
    """From a seed's position to the runtime that it is to use."""


def schedule_seeds(
    runtime: Runtime, source: EnvSource, settings: Settings, server: Builder
) -> AbstractContextManager[SeedSchedule]:
    """`server` builds the object that trains seeds in a worker."""
    count = settings.seeds or 1
    if cluster := runtime.workers.cluster:
        return _in_workers(runtime, server, cluster.cpus)
    if isinstance(source, JaxEnvSource) and (settings.devices or 1) == 1 < count:
        return nullcontext(_vectorized(runtime, count))
    is_own_vector = isinstance(source, VectorEnvSource) and not source.is_borrowed
    can_rebuild = can_use_workers(source) or is_own_vector
    is_for_cpu = jax.default_backend() == "cpu" or suits_cpu(source, settings)
    at_once = min(count, cpu_count() // (settings.workers or 1))
    # A seed's envs stay together, but a callback would no longer reach them.
    is_allowed = settings.workers or settings.callback is None or is_isolated(source, True)
    is_wanted = is_for_cpu and not settings.devices and settings.workers != 0 and at_once > 1
    can_rebuild &= settings.eval_env is None or not is_built(settings.eval_env)
    if can_rebuild and is_allowed and is_wanted:
        return _in_workers(runtime, server, at_once)
    return nullcontext(SeedSchedule(1, lambda _: nullcontext(runtime)))


def in_daemon_threads[T](work: Callable[[int], T], count: int, at_once: int) -> list[Future[T]]:
    """Unlike a pool's threads, one that a hung env holds does not keep the process alive."""
    outcomes: list[Future[T]] = [Future() for _ in range(count)]
    waiting = iter(range(count))

    def serve() -> None:
        for position in waiting:
            try:
                outcomes[position].set_result(work(position))
            except BaseException as error:
                outcomes[position].set_exception(error)

    for _ in range(at_once):
        threading.Thread(target=serve, daemon=True).start()
    return outcomes


def _vectorized(runtime: Runtime, count: int) -> SeedSchedule:
    """Groups are of one size, so that they share their programs."""
    is_cpu = jax.default_backend() == "cpu"
    at_once = _CPU_GROUPS if is_cpu and (count % _CPU_GROUPS == 0 or count > _MAX_CPU_GROUP) else 1
    most = _MAX_CPU_GROUP if is_cpu else _MAX_ACCELERATOR_GROUP
    size = math.ceil(count / max(math.ceil(count / most), at_once))
    groups = [SeedGroup(size, min(size, count - first)) for first in range(0, count, size)]

    @contextmanager
    def runtime_for(position: int) -> Iterator[Runtime]:
        slot = SeedSlot(groups[position // size], position % size)
        try:
            yield replace(runtime, seed_slot=slot)
        finally:
            slot.leave()

    return SeedSchedule(at_once * size, runtime_for)


@contextmanager
def _in_workers(runtime: Runtime, server: Builder, at_once: int) -> Iterator[SeedSchedule]:
    spawned: list[Worker] = []
    idle: list[Worker] = []

    @contextmanager
    def runtime_for(position: int) -> Iterator[Runtime]:
        try:
            worker = idle.pop()
        except IndexError:
            spawned.append(worker := runtime.workers.spawn(server))
        yield replace(runtime, seed_worker=worker)
        idle.append(worker)  # not after an error

    try:
        yield SeedSchedule(at_once, runtime_for)
    finally:
        shut_down(spawned)
