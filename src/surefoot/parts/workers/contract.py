"""What every kind of worker promises, and how its object and its errors travel."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import cloudpickle
import gymnasium as gym
from threadpoolctl import threadpool_limits

from surefoot.errors import WorkerError


class Worker(Protocol):
    def send(self, method: str, *arguments: Any) -> None:
        """Start a call of the object's method."""
        ...

    def receive(self) -> Any:
        """Wait for its result. After an error the worker takes no more calls."""
        ...

    def stop(self) -> None:
        """Have the object closed, without waiting."""
        ...

    def join(self) -> None: ...


Hire: TypeAlias = Callable[[Callable[[], Any]], Worker]
"""Starts a worker, given the function that builds its object."""

SECONDS_TO_CLOSE = 3.0


class Parcel(NamedTuple):
    """The way to build a worker's object."""

    build: bytes
    registered: dict[str, bytes]
    """A factory may call `gym.make` with an id that only the parent has registered."""

    @classmethod
    def of(cls, build: Callable[[], Any]) -> Self:
        registered = {
            name: _pickled(spec)
            for name, spec in gym.registry.items()
            if not str(spec.entry_point).startswith("gymnasium.")
        }
        try:
            return cls(cloudpickle.dumps(build), registered)
        except Exception as error:
            raise WorkerError(
                f"The env's factory cannot be sent to a worker: {error}. Pass workers=0."
            ) from error

    def opened(self) -> Any:
        for name, pickled in self.registered.items():
            with suppress(Exception):  # if that env is needed, building it says so
                gym.registry.setdefault(name, pickle.loads(pickled))
        built = pickle.loads(self.build)()
        threadpool_limits(1, "blas")
        return built


class Failure(NamedTuple):
    pickled: bytes
    text: str
    at_start: bool

    @classmethod
    def of(cls, error: BaseException, at_start: bool) -> Self:
        return cls(_pickled(error), "".join(traceback.format_exception(error)), at_start)

    def error(self) -> BaseException:
        if self.at_start:
            return WorkerError(f"A worker could not build the env. Try workers=0.\n{self.text}")
        with suppress(Exception):
            error = pickle.loads(self.pickled)
            error.add_note(f"\nRaised in a worker:\n{self.text}")
            return error
        return RuntimeError(f"Raised in a worker:\n{self.text}")


def result_in(answer: Any) -> Any:
    if isinstance(answer, Failure):
        raise answer.error()
    return answer


def dismiss(workers: list[Worker]) -> None:
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.join()


def _pickled(value: Any) -> bytes:
    """Empty if it cannot be."""
    with suppress(Exception):
        return cloudpickle.dumps(value)
    return b""
