"""A cache on disk that lets a later launch skip most of the compiling."""

import os
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from platformdirs import user_cache_path

_MAX_CACHE_BYTES = 500 * 2**20
_FAULT = re.compile(r"Error (?:reading|writing) persistent compilation cache entry for '(.+?)'")
_configuring = threading.Lock()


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
        with _healing(folder) if folder else nullcontext():
            yield
    finally:
        _configure(before)


@contextmanager
def _healing(folder: Path) -> Iterator[None]:
    """JAX only warns of a damaged entry, and never replaces one. So its warning deletes it."""

    def show(message: object, *details: Any, **named: Any) -> None:
        if found := _FAULT.match(str(message)):
            _remove_damaged(folder, found[1])
        else:
            usual(message, *details, **named)

    usual: Any = warnings.showwarning
    warnings.filterwarnings("always", _FAULT.pattern)
    warnings.showwarning, ours = show, warnings.filters[0]
    try:
        yield
    finally:
        warnings.showwarning = usual
        warnings.filters[:] = [each for each in warnings.filters if each is not ours]  # type: ignore[index]


def _remove_damaged(folder: Path, program: str) -> None:
    """The warning names only the program. An entry without its time of use blocks every write."""
    for entry in folder.glob("*-cache"):
        last_use = entry.with_name(entry.name.removesuffix("cache") + "atime")
        if entry.name.startswith(f"{program}-") or not last_use.exists():
            with suppress(OSError):
                entry.unlink()
                last_use.unlink()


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
