"""The one object that places a run's arrays and calls its programs."""

from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax

from surefoot._runtime.cache import compilation_cache
from surefoot._runtime.compiling import AheadOfTimeExecutor, CompilingExecutor, Programs
from surefoot._runtime.devices import Devices
from surefoot._runtime.env_workers import EnvWorkers, Hook, WorkerConfig
from surefoot._runtime.ray_cluster import connect
from surefoot._runtime.vectorized_seeds import SeedSlot, across_seeds, any_env_of_any_seed
from surefoot._runtime.worker import Worker
from surefoot.collectors.collector import Collector, RolloutSpec
from surefoot.collectors.host_collector import HostCollector
from surefoot.collectors.jax_collector import Carry, JaxCollector, JaxRollout
from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.sources import EnvSource, JaxEnvSource
from surefoot.settings import Settings
from surefoot.user_code import is_code_name

_THREADS = 6  # three stages at a time, for each of two groups of seeds
_SHARED_PROGRAMS = Programs()


@dataclass(frozen=True)
class Runtime:
    """With its defaults, everything runs in this process and on JAX's default device."""

    devices: Devices = field(default_factory=Devices)
    workers: WorkerConfig = field(default_factory=WorkerConfig)
    threads: ThreadPoolExecutor | None = None
    """For stages that overlap. Without them, stages run in turn."""
    stage_programs: Programs = field(default_factory=Programs)
    rollout_programs: dict[Hashable, Any] = field(default_factory=dict)
    seed_slot: SeedSlot | None = None
    """Set where this seed shares its compiled calls with others."""
    seed_worker: Worker | None = None
    """Set where this seed's whole loop runs in another process."""

    def for_evaluation(self, workers: int | None) -> Self:
        return type(self)(workers=WorkerConfig(workers), rollout_programs=self.rollout_programs)

    def collector(
        self, source: EnvSource, rollout: RolloutSpec, steps: int = 0, hook: Hook | None = None
    ) -> Collector:
        """`steps` are expected in all. `hook` is called once, when a slow start begins."""
        meanwhile = hook or (lambda: None)
        if isinstance(source, JaxEnvSource):
            meanwhile()
            return self._jax_collector(source, rollout)
        shards = EnvWorkers(source, rollout, self.workers, steps, meanwhile)
        return HostCollector(shards, rollout)

    def update[Result](
        self, function: Callable[..., Result], measure: bool, *trees: object
    ) -> Result:
        """Call `function(*trees, executor)`. Its arrays may not be ready until they are read."""
        stages = CompilingExecutor(self.stage_programs, self.threads, bool(self.seed_slot), measure)
        function = partial(function, executor=stages)
        return self.devices.replicate(self._call(("update", measure), function, *trees))

    def compile_update(self, function: Callable[..., object], *trees: object) -> Future[Any] | None:
        """Compile its programs in the background."""
        slot = self.seed_slot
        if self.threads is None or (slot and slot.position):
            return None
        trees = slot.group.stack([trees] * slot.group.size) if slot else trees
        executor = AheadOfTimeExecutor(self.stage_programs, self.threads, bool(slot))
        return self.threads.submit(executor.compile, function, *trees)

    def _call[Result](
        self, key: Hashable, function: Callable[..., Result], *trees: object
    ) -> Result:
        if self.seed_slot:
            return self.seed_slot.call(key, function, *trees)
        with self.devices.mesh_context():
            return function(*trees)

    def _jax_collector(self, source: JaxEnvSource, rollout: RolloutSpec) -> JaxCollector:
        is_vectorized, is_async = bool(self.seed_slot), self.devices.is_accelerated
        if is_vectorized:
            pure = JaxRollout(source, rollout, any_env_of_any_seed)
            functions = jax.vmap(pure.start), across_seeds(pure.play)
        else:
            pure = JaxRollout(source, rollout, (lambda _: True) if is_async else jax.numpy.any)
            functions = pure.start, pure.play
        key = source, rollout, is_vectorized, is_async
        start, play = self.rollout_programs.setdefault(key, tuple(map(jax.jit, functions)))

        def start_envs(*trees: object) -> Carry:
            return self.devices.replicate(self._call("start", start, *trees))

        def play_envs(steps: int, *trees: object) -> tuple[Carry, Trajectory]:
            # A loop of known length need not wait for the host.
            length = None if is_async and steps == rollout.length else steps
            carry, rows = self._call(("play", steps), partial(play, length), *trees)
            return self.devices.replicate(carry), rows  # so that one host can save it

        return JaxCollector(start_envs, play_envs)


@contextmanager
def open_runtime(source: EnvSource, settings: Settings) -> Iterator[Runtime]:
    with compilation_cache(), ExitStack() as stack:
        devices, workers = Devices.for_run(source, settings), WorkerConfig.of(source, settings)
        if settings.ray:
            workers = replace(workers, cluster=stack.enter_context(connect(settings.ray)))
        # Devices of a mesh wait for each other inside a program, so all must start them in turn.
        threads = None if devices.mesh else stack.enter_context(ThreadPoolExecutor(_THREADS))
        # The user's code may read variables that have changed since it was last compiled.
        is_builtin = isinstance(settings.algo, str) and not is_code_name(settings.algo)
        programs = _SHARED_PROGRAMS.pruned() if is_builtin else Programs()
        yield Runtime(devices, workers, threads, programs)
