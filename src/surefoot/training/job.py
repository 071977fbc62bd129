"""What is to be trained. A new run is a saved one that has no checkpoint yet."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

from surefoot._runtime.runtime import Runtime, open_runtime
from surefoot.envs.loading import open_env
from surefoot.envs.sources import EnvSource
from surefoot.errors import SettingError
from surefoot.io.config import config_of, repeat_settings, require_same_algorithm
from surefoot.io.run_folder import RunFolder
from surefoot.io.saved_policy import WarmStart, read_warm_start
from surefoot.settings import RESUMABLE, EnvLike, Settings, validated
from surefoot.training.budget import LIMITS, Usage, limits_of, new_limits
from surefoot.training.plan import Plan
from surefoot.training.result import Run


@dataclass(frozen=True)
class Job:
    env: EnvLike
    settings: Settings
    """With the run's first budget, which chose its sizes and its horizon."""
    folder: RunFolder | None
    warm_start: WarmStart | None
    saved_config: dict[str, Any] | None = None
    """None for a new run."""
    limits: Mapping[str, Any] = field(default_factory=dict)
    """The budget that is now in force, if it may differ from the first."""
    steps_so_far: int = 0

    @classmethod
    def new(cls, env: EnvLike, settings: Settings, folder: RunFolder | None) -> Self:
        warm_start = read_warm_start(settings)
        return cls(env, warm_start.shape(settings) if warm_start else settings, folder, warm_start)

    @classmethod
    def saved(cls, folder: RunFolder, given: Mapping[str, object]) -> Self:
        validated(Settings, {name: value for name, value in given.items() if name != "env"})
        if fixed := sorted(given.keys() - {"env", *RESUMABLE}):
            raise SettingError(
                f"A resumed run keeps its {fixed[0]}. To change it, train anew with start_from."
            )
        config = folder.read_config()
        values = repeat_settings(config, {name: given[name] for name in given.keys() - set(LIMITS)})
        env, settings = values.pop("env"), validated(Settings, values)
        usages = [Usage(*each.read_usage()) for each in folder.seed_folders().values() or [folder]]
        limits = new_limits(settings, given, Usage(*map(max, zip(*usages, strict=True))))
        warm_start = None if all(each.updates for each in usages) else read_warm_start(settings)
        # Format 1 kept it only in each seed's folder.
        first = (folder.single_runs()[0].read_config() | config).get("first_budget")
        settings = replace(settings, **first or {})
        return cls(env, settings, folder, warm_start, config, limits, sum(u.steps for u in usages))


@dataclass(frozen=True)
class RunContext:
    """A job with its envs open and its plan made. Several seeds share these."""

    job: Job
    plan: Plan
    config: dict[str, Any]
    source: EnvSource
    eval_source: EnvSource
    runtime: Runtime
    is_cancelled: Callable[[], bool] = lambda: False
    """Whether to save and stop, with no evaluation."""
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Seeds take turns at the evaluation's env and at the user's callback."""
    started: dict[int, Callable[[], Run | None]] = field(default_factory=dict)
    """For each seed that has begun, what there is of it so far."""


@contextmanager
def open_context(job: Job) -> Iterator[RunContext]:
    settings = job.settings
    with ExitStack() as stack:
        source = eval_source = open_env(job.env, settings.env_kwargs, settings.wrappers)
        stack.enter_context(closing(source))
        if settings.eval_env is not None:
            eval_source = open_env(settings.eval_env, None, settings.wrappers)
            stack.enter_context(closing(eval_source))
        first = Plan.of(source, settings)
        plan = first.with_settings(job.limits)
        config = config_of(job.env, plan.settings, plan.algorithm, plan.spec)
        if limits_of(plan.settings) != limits_of(first.settings):
            config["first_budget"] = limits_of(first.settings)
        if job.saved_config:
            require_same_algorithm(job.saved_config, config)
        runtime = stack.enter_context(open_runtime(source, plan.settings))
        yield RunContext(job, plan, config, source, eval_source, runtime)
