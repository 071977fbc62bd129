"""Where each of several seeds is trained."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax

from surefoot.parts.collectors.placement import can_be_shared
from surefoot.parts.envs.kinds import DeviceSource, VectorSource
from surefoot.parts.envs.sources import open_env
from surefoot.parts.workers.contract import Hire, Worker, dismiss
from surefoot.parts.workers.local import LocalWorker
from surefoot.runs.venue import Venue
from surefoot.settings import Settings
from surefoot.training.engines import suits_cpu
from surefoot.training.engines.lockstep import Lockstep, Seat
from surefoot.training.remote import RemoteTraining, Trainer

_CPU_LOCKSTEPS = 2  # while one computes, the other's seeds do their bookkeeping


class Seating(NamedTuple):
    at_once: int
    seat: Callable[[int], AbstractContextManager[Venue]]
    """For the seed in this place."""


def seating_for(venue: Venue, settings: Settings) -> AbstractContextManager[Seating]:
    source, count = venue.source, settings.seeds or 1
    if venue.cluster:
        return _in_workers(venue, settings, venue.cluster.hire, venue.cluster.cpus)
    if isinstance(source, DeviceSource) and (settings.devices or 1) == 1 < count:
        return nullcontext(_in_lockstep(venue, count))
    can_travel = can_be_shared(source) or (isinstance(source, VectorSource) and not source.lent)
    is_for_cpu = not settings.devices and (
        jax.default_backend() == "cpu" or suits_cpu(source, settings)
    )
    from joblib import cpu_count  # slow to import

    at_once = min(count, cpu_count() // (settings.workers or 1))
    if can_travel and is_for_cpu and settings.workers != 0 and at_once > 1:
        return _in_workers(venue, settings, LocalWorker, at_once)
    return nullcontext(Seating(1, lambda _: nullcontext(venue)))


def _in_lockstep(venue: Venue, count: int) -> Seating:
    """Locksteps are of one size, so that they share their programs."""
    splits = jax.default_backend() == "cpu" and count % _CPU_LOCKSTEPS == 0
    size = count // _CPU_LOCKSTEPS if splits else count
    locksteps = [Lockstep(size) for _ in range(count // size)]

    @contextmanager
    def seat(place: int) -> Iterator[Venue]:
        engine = Seat(locksteps[place // size], place % size)
        try:
            yield replace(venue, engine=engine)
        finally:
            engine.leave()

    return Seating(count, seat)


@contextmanager
def _in_workers(venue: Venue, settings: Settings, hire: Hire, at_once: int) -> Iterator[Seating]:
    build = partial(Trainer, partial(open_env, venue.env, settings.env_kwargs, settings.wrappers))
    hired: list[Worker] = []
    free: list[Worker] = []

    @contextmanager
    def seat(place: int) -> Iterator[Venue]:
        try:
            worker = free.pop()
        except IndexError:
            hired.append(worker := hire(build))
        yield replace(venue, elsewhere=partial(RemoteTraining, worker=worker))
        free.append(worker)  # not after an error

    try:
        yield Seating(at_once, seat)
    finally:
        dismiss(hired)
