"""Where each of several seeds is trained, and how many at once."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import jax

from surefoot._runtime.devices import suits_cpu
from surefoot._runtime.env_workers import can_use_workers, cpu_count
from surefoot._runtime.runtime import Runtime
from surefoot._runtime.vectorized_seeds import SeedGroup, SeedSlot
from surefoot._runtime.worker import Builder, Worker, shut_down
from surefoot.envs.sources import EnvSource, JaxEnvSource, VectorEnvSource
from surefoot.settings import Settings

_CPU_GROUPS = 2  # while one computes, the other's seeds do their bookkeeping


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
    if (
        can_rebuild
        and is_for_cpu
        and not settings.devices
        and settings.workers != 0
        and at_once > 1
    ):
        return _in_workers(runtime, server, at_once)
    return nullcontext(SeedSchedule(1, lambda _: nullcontext(runtime)))


def _vectorized(runtime: Runtime, count: int) -> SeedSchedule:
    """Groups are of one size, so that they share their programs."""
    splits = jax.default_backend() == "cpu" and count % _CPU_GROUPS == 0
    size = count // _CPU_GROUPS if splits else count
    groups = [SeedGroup(size) for _ in range(count // size)]

    @contextmanager
    def runtime_for(position: int) -> Iterator[Runtime]:
        slot = SeedSlot(groups[position // size], position % size)
        try:
            yield replace(runtime, seed_slot=slot)
        finally:
            slot.leave()

    return SeedSchedule(count, runtime_for)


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
