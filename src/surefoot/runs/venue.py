"""What a run is carried out with: its open envs, and any cluster. Several seeds share one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from surefoot.parts.envs.kinds import Source
from surefoot.parts.envs.sources import open_env
from surefoot.parts.workers.cluster import Cluster, connected
from surefoot.settings import Settings
from surefoot.training.compiling import cached_compiling
from surefoot.training.engines import engine_for
from surefoot.training.engines.single import Engine
from surefoot.training.loop import Training
from surefoot.training.plan import Inheritance, Plan


@dataclass(frozen=True)
class Venue:
    env: Any
    """As the user gave it."""
    source: Source
    exam: Source
    engine: Engine
    cluster: Cluster | None
    is_called_off: Callable[[], bool] = lambda: False
    """Whether to save and go, with no evaluation."""
    turns: threading.Lock = field(default_factory=threading.Lock)
    """Seeds take turns at the evaluation's env and at the user's callback."""
    elsewhere: Callable[[Source, Plan, Inheritance | None], Training] | None = None

    def training(self, plan: Plan, inherited: Inheritance | None) -> Training:
        if self.elsewhere:
            return self.elsewhere(self.source, plan, inherited)
        return Training(self.source, plan, inherited, self.engine, self.cluster)


@contextmanager
def venue_for(env: Any, settings: Settings) -> Iterator[Venue]:
    with cached_compiling(), ExitStack() as stack:
        source = exam = open_env(env, settings.env_kwargs, settings.wrappers)
        stack.enter_context(closing(source))
        if settings.eval_env is not None:
            exam = open_env(settings.eval_env, None, settings.wrappers)
            stack.enter_context(closing(exam))
        engine, cluster = engine_for(source, settings), None
        if settings.ray:
            Plan.of(source, settings)  # a mistake need not wait for a cluster
            cluster = stack.enter_context(connected(settings.ray))
        yield Venue(env, source, exam, engine, cluster)
