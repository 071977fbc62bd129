"""The same run for several seeds, each of which is a whole run in a folder of its own."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from surefoot.errors import WorkerLostError
from surefoot.files.run_folder import RunFolder
from surefoot.parts.collectors.relief import MOST_REPLACEMENTS
from surefoot.runs.budgets import limits_of, usage_in
from surefoot.runs.result import Run, Seeds
from surefoot.runs.seating import seating_for
from surefoot.runs.session import CalledOff, Watcher
from surefoot.runs.single import carry_one_on, new_session, recorded, start_one
from surefoot.runs.venue import Venue
from surefoot.settings import RESUMABLE, Settings
from surefoot.training.compiling import one_blas_thread
from surefoot.training.interrupts import deferred_interrupts
from surefoot.training.loop import Progress

_Job = Callable[[Venue, int, Watcher | None], Run]


def start_seeds(
    venue: Venue,
    settings: Settings,
    name_folder: Callable[[], RunFolder] | None,
    watcher: Watcher | None,
) -> Seeds:
    config = new_session(venue, settings).config
    if name_folder is None:

        def job(seat: Venue, seed: int, watcher: Watcher | None) -> Run:
            return start_one(seat, _of_seed(settings, seed), None, watcher)

        return _run_all(venue, settings, job, None, watcher)
    folder = name_folder()
    given = {name: getattr(settings, name) for name in RESUMABLE} | {"env": venue.env}
    with folder.created(config):
        try:
            return _run_saved(venue, folder, given, watcher)
        except Exception:
            if not any(each.read_metrics() for each in folder.seed_folders().values()):
                folder.discard()
            raise


def carry_seeds_on(
    venue: Venue, folder: RunFolder, given: Mapping[str, Any], watcher: Watcher | None
) -> Seeds:
    with folder.locked():
        return _run_saved(venue, folder, given, watcher)


def _run_saved(
    venue: Venue, folder: RunFolder, given: Mapping[str, Any], watcher: Watcher | None
) -> Seeds:
    config, folders = folder.read_config(), folder.seed_folders()
    _, settings = recorded(config, given)
    for seed, each in folders.items():
        if not each.has_config:
            own = config["settings"] | {"seed": seed, "seeds": None}
            with each.created(config | {"settings": own}):
                pass
    if watcher:
        saved = (each.read_checkpoint() for each in folders.values() if each.has_begun)
        watcher.begin(folder, sum(usage_in(each).steps for each in saved))

    def job(seat: Venue, seed: int, watcher: Watcher | None) -> Run:
        # Here the cluster runs whole seeds, and not their rollouts.
        return carry_one_on(seat, folders[seed], {**given, "ray": None}, watcher)

    folder.forget_ending()
    seeds = _run_all(venue, settings, job, folder, watcher)
    folder.write_config(
        config | {"settings": config["settings"] | limits_of(seeds.runs[0].settings)}
    )
    folder.write_summary(seeds.summary())
    return seeds


def _of_seed(settings: Settings, seed: int) -> Settings:
    return replace(settings, seed=seed, seeds=None, ray=None)


def _run_all(
    venue: Venue, settings: Settings, job: _Job, folder: RunFolder | None, watcher: Watcher | None
) -> Seeds:
    """If one seed fails, the others are saved and stopped."""
    began, count, has_failed = time.perf_counter(), settings.seeds or 1, threading.Event()
    tally = _Tally(watcher, count) if watcher else None

    def attempt(place: int) -> Run:
        with seating.seat(place) as seat:
            if is_called_off():
                raise CalledOff
            seat = replace(seat, is_called_off=is_called_off)
            return job(seat, settings.seed + place, _Counted(tally, place) if tally else None)

    def persist(place: int) -> Run:
        try:
            for _ in range(MOST_REPLACEMENTS):
                with suppress(WorkerLostError):
                    return attempt(place)
            return attempt(place)
        except Exception:
            has_failed.set()
            raise

    def is_called_off() -> bool:
        return interrupted() or has_failed.is_set()

    with (
        deferred_interrupts() as interrupted,
        one_blas_thread(),
        seating_for(venue, settings) as seating,
        ThreadPoolExecutor(seating.at_once) as threads,
    ):
        outcomes = [threads.submit(persist, place) for place in range(count)]
        wait(outcomes)
    for seed, outcome in enumerate(outcomes, settings.seed):
        if (error := outcome.exception()) and not isinstance(error, CalledOff):
            error.add_note(f"In seed {seed}.")
            raise error
    runs = tuple(each.result() for each in outcomes)
    return Seeds(runs, time.perf_counter() - began, folder.path if folder else None)


class _Tally:
    """Shows all seeds' progress as one run's."""

    def __init__(self, watcher: Watcher, count: int) -> None:
        self._watcher, self._count, self._lock = watcher, count, threading.Lock()
        self._began = time.perf_counter()
        self._latest: dict[int, tuple[float, dict[str, Any]]] = {}

    def add(self, place: int, done: float, row: dict[str, Any]) -> None:
        with self._lock:
            self._latest[place] = done, row
            shares, rows = zip(*self._latest.values(), strict=True)
            merged: dict[str, Any] = {"step": sum(each["step"] for each in rows)}
            for name in ("episode_return", "reward"):
                known = [each[name] for each in rows if each[name] is not None]
                merged[name] = fmean(known) if known else None
            merged["seconds"] = time.perf_counter() - self._began
            self._watcher.show(Progress(sum(shares) / self._count, [], merged))


class _Counted:
    def __init__(self, tally: _Tally, place: int) -> None:
        self._add = partial(tally.add, place)

    def begin(self, folder: RunFolder, steps: int) -> None:
        """The seeds' own folder has been announced."""

    def show(self, progress: Progress) -> None:
        if progress.row:
            self._add(progress.done, progress.row)
