"""Compiling and calling the stages of an update."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import wraps
from importlib import import_module
from typing import Any, Self

import jax
from threadpoolctl import threadpool_limits

from surefoot._runtime.vectorized_seeds import across_seeds
from surefoot.math.compiled import compiled

# Each takes some 400 memory maps, and Linux ends a process that needs more than 65,530.
_MOST_PROGRAMS = 48


class Programs:
    """Stages, each compiled for every first argument and shape that it has been given."""

    def __init__(self) -> None:
        self._jitted: dict[Hashable, Callable[..., Any]] = {}
        self._count = 0

    def of(self, stage: Callable[..., Any], has_seed_axis: bool) -> Callable[..., Any]:
        if (program := self._jitted.get((stage, has_seed_axis))) is not None:
            return program

        # A new function, since JAX would otherwise find what it traced for another run.
        @wraps(stage)
        def traced(*arguments: object) -> Any:
            self._count += 1
            return stage(*arguments)

        batched: Any = across_seeds(traced, loop=True) if has_seed_axis else traced
        return self._jitted.setdefault((stage, has_seed_axis), compiled(batched, static=[0]))

    def pruned(self) -> Self:
        """Emptied if it holds too many, as it does in a long sweep."""
        if self._count > _MOST_PROGRAMS:
            self._jitted, self._count = {}, 0
        return self


@dataclass(frozen=True)
class CompilingExecutor:
    """Compiles a stage for each value of its first argument, in float32 whatever the env uses."""

    programs: Programs
    threads: ThreadPoolExecutor | None
    has_seed_axis: bool
    measure: bool

    def run(self, stage: Callable[..., Any], *arguments: object) -> Any:
        with jax.enable_x64(False):
            return self.programs.of(stage, self.has_seed_axis)(*arguments)

    def submit(self, stage: Callable[..., Any], *arguments: object) -> Future[Any]:
        if self.threads:
            return self.threads.submit(self.run, stage, *arguments)
        return _finished(self.run(stage, *arguments))


@dataclass(frozen=True)
class AheadOfTimeExecutor:
    """Runs nothing. Each stage gives only its shapes, so the next is traced while it compiles."""

    programs: Programs
    threads: ThreadPoolExecutor
    has_seed_axis: bool
    compiling: dict[object, Future[None]] = field(default_factory=dict)
    measure = True

    def compile(self, update: Callable[..., object], *trees: object) -> None:
        with suppress(Exception):  # the real update reports any fault
            update(*trees, executor=self)
        wait(self.compiling.values())

    def run(self, stage: Callable[..., Any], *arguments: object) -> Any:
        program: Any = self.programs.of(stage, self.has_seed_axis)
        with jax.enable_x64(False):
            traced = program.trace(*arguments)
        if traced.jaxpr not in self.compiling:
            self.compiling[traced.jaxpr] = self.threads.submit(_compile, traced)
        # Results stay on a device that was chosen, and JAX compiles apart for such arrays.
        placed = (each for each in jax.tree.leaves(arguments) if getattr(each, "committed", False))
        sharding = next((each.sharding for each in placed), None)
        return jax.tree.map(lambda shape: shape.update(sharding=sharding), traced.out_info)

    def submit(self, stage: Callable[..., Any], *arguments: object) -> Future[Any]:
        return _finished(self.run(stage, *arguments))


def _compile(traced: jax.stages.Traced) -> None:
    with jax.enable_x64(False):
        traced.lower().compile()


def _finished[Result](result: Result) -> Future[Result]:
    future: Future[Result] = Future()
    future.set_result(result)
    return future


def one_blas_thread() -> AbstractContextManager[object]:
    """On matrices this small, BLAS's threads only spin on a core that other work needs."""
    import_module("scipy.linalg")  # JAX's LAPACK, which must be loaded to be found
    return threadpool_limits(1, "blas")
