"""One worker process on each core."""

import json
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any


def on_every_core[Result](
    function: Callable[[Any], Result], jobs: Iterable[Any]
) -> Iterator[Result]:
    """Results as they finish. Each worker keeps to one core, so its time is one core's."""
    context = multiprocessing.get_context("spawn")
    cores = sorted(os.sched_getaffinity(0))
    free = context.SimpleQueue()
    for core in cores:
        free.put(core)
    with (
        tempfile.TemporaryDirectory() as cache,
        context.Pool(len(cores), _settle, (free, cache)) as pool,
    ):
        yield from pool.imap_unordered(function, jobs)


def print_each(calls: Iterable[partial[Any]]) -> None:
    """A line of JSON for each call, with its arguments and what it returned."""
    for line in on_every_core(_described, calls):
        print(line, flush=True)


def _described(call: partial[Any]) -> str:
    return json.dumps({"call": [call.func.__name__, *call.args], **call.keywords, **call()})


def _settle(free_cores: Any, cache: str) -> None:
    os.sched_setaffinity(0, {free_cores.get()})
    import jax

    # Seeds of one method share their compiled programs.
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
