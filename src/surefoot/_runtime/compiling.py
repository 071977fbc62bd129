"""Compiling and calling the stages of an update."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from typing import Any

import jax
from threadpoolctl import threadpool_limits

from surefoot._runtime.vectorized_seeds import across_seeds

type Programs = dict[Hashable, Callable[..., Any]]

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # where the CPU has it; XLA stops at 256
    "xla_cpu_parallel_codegen_split_count": 2,  # the programs compile side by side already
}


@dataclass(frozen=True)
class CompilingExecutor:
    """Compiles a stage for each value of its first argument, in float32 whatever the env uses."""

    programs: Programs
    threads: ThreadPoolExecutor | None
    has_seed_axis: bool
    measure: bool

    def run(self, stage: Callable[..., Any], *arguments: object) -> Any:
        if (program := self.programs.get((stage, self.has_seed_axis))) is None:
            # A new function, since JAX would otherwise find what it traced for another run.
            fresh: Any = wraps(stage)(lambda *given: stage(*given))
            fresh = across_seeds(fresh, loop=True) if self.has_seed_axis else fresh
            program = jax.jit(fresh, static_argnums=0, compiler_options=_CPU_OPTIONS)
            program = self.programs.setdefault((stage, self.has_seed_axis), program)
        with jax.enable_x64(False):
            return program(*arguments)

    def submit(self, stage: Callable[..., Any], *arguments: object) -> Future[Any]:
        if self.threads:
            return self.threads.submit(self.run, stage, *arguments)
        future: Future[Any] = Future()
        future.set_result(self.run(stage, *arguments))
        return future


def one_blas_thread() -> AbstractContextManager[object]:
    """On matrices this small, BLAS's threads only spin on a core that other work needs."""
    import_module("scipy.linalg")  # JAX's LAPACK, which must be loaded to be found
    return threadpool_limits(1, "blas")
