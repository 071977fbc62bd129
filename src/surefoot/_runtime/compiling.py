"""Compiled programs, and a cache that lets a later launch skip most of the compiling."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from platformdirs import user_cache_path
from threadpoolctl import threadpool_limits

from surefoot._runtime.vectorized_seeds import across_seeds

Programs: TypeAlias = dict[Hashable, Callable[..., Any]]

_MAX_CACHE_BYTES = 500 * 2**20
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # where the CPU has it; XLA stops at 256
    "xla_cpu_parallel_codegen_split_count": 2,  # the programs compile side by side already
}
_configuring = threading.Lock()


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


@contextmanager
def compilation_cache() -> Iterator[None]:
    """JAX's settings are put back afterwards, and a cache that the user has set is left alone."""
    wanted = {
        "jax_persistent_cache_min_compile_time_secs": 0.0,
        "jax_compilation_cache_max_size": _MAX_CACHE_BYTES,
    }
    with _configuring:
        folder = None if jax.config.values["jax_compilation_cache_dir"] else _private_folder()
        changes = wanted | {"jax_compilation_cache_dir": str(folder)} if folder else {}
        before = {name: jax.config.values[name] for name in changes}
        _configure(changes)
    try:
        yield
    finally:
        _configure(before)


def one_blas_thread() -> AbstractContextManager[object]:
    """On matrices this small, BLAS's threads only spin on a core that other work needs."""
    import_module("scipy.linalg")  # JAX's LAPACK, which must be loaded to be found
    return threadpool_limits(1, "blas")


def _configure(values: Mapping[str, object]) -> None:
    for name, value in values.items():
        jax.config.update(name, value)
    if values:
        reset_cache()


def _private_folder() -> Path | None:
    """The cache holds machine code, so it is used only if nobody else can write to it."""
    folder = user_cache_path("surefoot")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    status = folder.stat()
    shared = os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022)
    return folder if os.access(folder, os.W_OK) and not shared else None
