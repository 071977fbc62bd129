"""Compiled programs, and a cache that lets a later launch skip most of the compiling."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache
from platformdirs import user_cache_path
from threadpoolctl import threadpool_limits

SEEDS_AXIS = "seeds"

_LARGEST_CACHE = 500 * 2**20  # bytes
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # where the CPU has it; XLA stops at 256
    "xla_cpu_parallel_codegen_split_count": 2,  # the programs compile side by side already
}
_configuring = threading.Lock()


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled for each value of its first argument, in float32 whatever the env uses."""
    program = jax.jit(function, static_argnums=0, compiler_options=_CPU_OPTIONS)

    def call(*arguments: Any) -> Any:
        with jax.enable_x64(False):
            return program(*arguments)

    return call


def across_seeds(function: Callable[..., Any]) -> Callable[..., Any]:
    """All arguments but the first, and the results, gain a leading axis."""

    @wraps(function)
    def mapped(shared: Any, *each: Any) -> Any:
        return jax.vmap(partial(function, shared), axis_name=SEEDS_AXIS)(*each)

    return mapped


def seed_by_seed(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `across_seeds`, for work that fills a CPU's vectors already. There it is a loop, so
    that a branch is taken only by the seeds that need it."""

    @wraps(function)
    def mapped(shared: Any, *each: Any) -> Any:
        if jax.default_backend() != "cpu":
            return across_seeds(function)(shared, *each)
        return jax.lax.map(lambda one: function(shared, *one), each)

    return mapped


@contextmanager
def cached_compiling() -> Iterator[None]:
    """JAX's settings are put back afterwards, and a cache that the user has set is left alone."""
    wanted = {
        "jax_persistent_cache_min_compile_time_secs": 0.0,
        "jax_compilation_cache_max_size": _LARGEST_CACHE,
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


def one_blas_thread() -> AbstractContextManager[Any]:
    """On matrices this small, BLAS's threads only spin on a core that other work needs."""
    import_module("scipy.linalg")  # JAX's LAPACK, which must be loaded to be found
    return threadpool_limits(1, "blas")


def _configure(values: dict[str, Any]) -> None:
    for name, value in values.items():
        jax.config.update(name, value)
    if values:
        compilation_cache.reset_cache()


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
