"""The same run for several seeds, each of which is a whole run in a folder of its own."""

import threading
import time
from concurrent.futures import wait
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from numbers import Real

from surefoot._runtime.compiling import one_blas_thread
from surefoot._runtime.interrupts import deferred_interrupts
from surefoot._runtime.ray_cluster import with_restarts
from surefoot._runtime.seed_scheduler import in_daemon_threads, schedule_seeds
from surefoot.training.budget import limits_of
from surefoot.training.job import RunContext, env_recipes
from surefoot.training.remote_loop import LoopServer
from surefoot.training.result import Run, Seeds
from surefoot.training.run import Cancelled, Observer, SeedRun


def run_seeds(context: RunContext, observer: Observer | None) -> Seeds:
    job, folder, began = context.job, context.job.folder, time.perf_counter()
    SeedRun(context, observer)  # to find mistakes before anything is written
    with ExitStack() as stack:
        if folder:
            if job.saved_config:
                stack.enter_context(folder.locked())
            stack.enter_context(folder.in_use(context.config, is_new=not job.saved_config))
            if observer:
                observer.begin(folder, job.steps_so_far)
        runs = _run_all(context, observer)
        seeds = Seeds(runs, time.perf_counter() - began, folder.path if folder else None)
        if folder:
            folder.write_summary(seeds.summary())
    return seeds


def _run_all(context: RunContext, observer: Observer | None) -> tuple[Run, ...]:
    """If one seed fails, the others are saved and stopped."""
    settings, has_failed = context.plan.settings, threading.Event()
    server = partial(LoopServer, env_recipes(context.job.env, settings), settings.workers)

    def is_cancelled() -> bool:
        return is_interrupted() or has_failed.is_set()

    def attempt(position: int) -> Run:
        with schedule.runtime_for(position) as runtime:
            if is_cancelled():
                raise Cancelled
            own = _for_seed(context, settings.seed + position)
            return SeedRun(replace(own, runtime=runtime, is_cancelled=is_cancelled), observer).run()

    def run(position: int) -> Run:
        try:
            return with_restarts(partial(attempt, position))
        except Exception:
            has_failed.set()
            raise

    with (
        deferred_interrupts() as is_interrupted,
        one_blas_thread(),
        schedule_seeds(context.runtime, context.source, settings, server) as schedule,
    ):
        outcomes = in_daemon_threads(run, settings.seeds or 1, schedule.at_once)
        wait(outcomes)
    for seed, outcome in enumerate(outcomes, settings.seed):
        if (error := outcome.exception()) and not isinstance(error, Cancelled):
            error.add_note(f"In seed {seed}.")
            raise error
    return tuple(each.result() for each in outcomes)


def _for_seed(context: RunContext, seed: int) -> RunContext:
    job, config = context.job, context.config
    changes: dict[str, object] = {"seed": seed, "seeds": None, "ray": None}
    folder = job.folder and job.folder.seed_folder(seed)
    saved = folder.read_config() if folder and folder.has_config else None
    limits = limits_of(context.plan.settings)
    own = saved["settings"] if saved else limits
    # A seed that was extended by itself keeps its larger budget.
    sizes = {name: (own[name], limit) for name, limit in limits.items()}
    numbers = {n: pair for n, pair in sizes.items() if all(isinstance(x, Real) for x in pair)}
    if larger := {name: mine for name, (mine, limit) in numbers.items() if mine > limit}:
        changes, config = changes | larger, {"first_budget": limits} | config
    job, plan = replace(job, folder=folder, saved_config=saved), context.plan.with_settings(changes)
    config = config | {"settings": config["settings"] | changes}
    return replace(context, job=job, plan=plan, config=config)
