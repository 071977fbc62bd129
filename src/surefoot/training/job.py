"""What is to be trained. A new run is a saved one that has no checkpoint yet."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

from surefoot._runtime.runtime import Runtime, open_runtime
from surefoot.algorithms import defaults
from surefoot.envs.loading import is_built, open_env
from surefoot.envs.sources import EnvSource, EnvSpec, JaxEnvSource, with_spec
from surefoot.envs.spaces import Group
from surefoot.errors import SettingError, SpaceError, suggestion
from surefoot.evaluation.assessment import Assessor
from surefoot.evaluation.estimates import Evaluation
from surefoot.evaluation.monitor import EvaluationEnv
from surefoot.io.config import config_of, given_names, repeat_settings, require_same_algorithm
from surefoot.io.demonstrations import Demonstrations, read_demonstrations
from surefoot.io.run_folder import RunFolder
from surefoot.settings import RESUMABLE, STARTS, EnvLike, EvaluationSettings, Settings, validated
from surefoot.training.budget import LIMITS, Budget, Usage, limits_of, new_limits
from surefoot.training.plan import Plan
from surefoot.training.result import Run
from surefoot.training.warm_start import WarmStart, read_warm_start
from surefoot.user_code import Code

type EnvRecipe = tuple[EnvLike, Mapping[str, Any] | None, Sequence[Code]]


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
        given = {name: value for name, value in given.items() if value is not None}
        config, folders = folder.read_config(), folder.seed_folders().values() or [folder]
        starts = [name for name in STARTS if config["settings"].get(name)]
        if fixed := sorted(given.keys() - {"env", *RESUMABLE, *starts}):
            raise SettingError(
                f"A resumed run keeps its {fixed[0]}. To change it, train anew with start_from."
            )
        # Once it has a checkpoint, a run no longer needs what it started from.
        unneeded = starts if all(each.has_config and each.has_begun for each in folders) else []
        recorded = config | {"settings": config["settings"] | dict.fromkeys(unneeded)}
        changed = {name: given[name] for name in given.keys() - {*LIMITS, *unneeded}}
        values = repeat_settings(recorded, changed)
        env, settings = values.pop("env"), validated(Settings, values)
        usages = [Usage(*each.read_usage()) for each in folders]
        limits = new_limits(settings, given, Usage(*map(max, zip(*usages, strict=True))))
        warm_start = read_warm_start(settings)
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
    reference: Evaluation | None = None
    """Of the user's rule, on the episodes of every seed's final evaluation."""
    demonstrations: Demonstrations | None = None

    @property
    def eval_env(self) -> EvaluationEnv:
        is_shared = self.runtime.seed_slot and not isinstance(self.eval_source, JaxEnvSource)
        lock = self.lock if is_shared else None
        return EvaluationEnv(self.eval_source, self.eval_source is self.source, lock)

    @property
    def assessor(self) -> Assessor | None:
        settings = self.plan.settings
        wanted = EvaluationSettings(
            episodes=settings.eval_episodes,
            num_envs=settings.num_envs,
            log_info=self.plan.rollout.log_info,
            workers=self.runtime.workers.evaluation_count,
        )
        limits = self.plan.limits
        return Assessor(self.eval_source, wanted, self.runtime, limits) if wanted.episodes else None

    def with_reference(self) -> Self:
        """It plays before training does, so that a mistake in it costs nothing."""
        settings = self.plan.settings
        if settings.reference is None:
            return self
        if self.assessor is None:
            raise SettingError(
                "reference is compared in the evaluation, which eval_episodes=0 skips."
            )
        steps = Budget.of(settings).steps or defaults.STEPS
        return replace(self, reference=self.assessor.evaluate_reference(settings.reference, steps))


def env_recipes(env: EnvLike, settings: Settings) -> list[EnvRecipe]:
    """The arguments of `open_env`: for training, and for evaluation if they differ."""
    training = env, settings.env_kwargs, settings.wrappers
    other, kwargs = settings.eval_env, settings.eval_env_kwargs
    if other is None and kwargs:
        other, kwargs = env, (settings.env_kwargs or {}) | kwargs
    if kwargs and is_built(other):
        raise SettingError(
            "eval_env_kwargs needs an id or a factory, but the env is already built."
        )
    is_same = other is None or (other is env and is_built(env))
    return [training] if is_same else [training, (other, kwargs, settings.wrappers)]


@contextmanager
def open_envs(
    recipes: list[EnvRecipe], settings: Settings
) -> Iterator[tuple[EnvSource, EnvSource]]:
    """To train on and to evaluate on. They may be one."""
    with ExitStack() as stack:
        sources = [stack.enter_context(closing(open_env(*each))) for each in recipes]
        _require_keys(sources[0].spec, settings.critic_only)
        limit = settings.max_sequence_length or defaults.SEQUENCE_LENGTH
        specs = (each.spec.with_critic_only(settings.critic_only) for each in sources)
        specs = (spec.with_sequence_limit(limit) for spec in specs)
        sources = list(map(with_spec, sources, specs, strict=True))
        yield sources[0], sources[-1]


def _require_keys(spec: EnvSpec, critic_only: tuple[str, ...]) -> None:
    space = spec.observations.space
    keys = [*map(str, space.keys)] if isinstance(space, Group) and space.is_dict else []
    for key, fault in spec.unreadable.items():
        if key not in critic_only:
            raise SpaceError(fault)
    for key in critic_only:
        if key not in (*keys, *spec.unreadable):
            raise SettingError(
                f"critic_only names keys of a Dict observation, but {space} has no {key!r}."
                + suggestion(key, [*keys, *spec.unreadable])
            )
    if keys and set(keys) <= set(critic_only):
        raise SettingError("critic_only leaves the policy no key to read.")


@contextmanager
def open_context(job: Job) -> Iterator[RunContext]:
    settings = job.settings
    with ExitStack() as stack:
        source, eval_source = stack.enter_context(
            open_envs(env_recipes(job.env, settings), settings)
        )
        first = Plan.of(source, settings)
        plan = first.with_settings(job.limits)
        config = config_of(job.env, plan.settings, plan.algorithm, plan.spec)
        config["given"] = (job.saved_config or {}).get("given", given_names(settings))
        config["suits_replay"] = plan.suits_replay
        if limits_of(plan.settings) != limits_of(first.settings):
            config["first_budget"] = limits_of(first.settings)
        if job.saved_config:
            require_same_algorithm(job.saved_config, config)
            config["settings"] |= {name: job.saved_config["settings"].get(name) for name in STARTS}
        logs = None
        if settings.demonstrations is not None:
            logs = read_demonstrations(settings.demonstrations, plan.spec, plan.limits)
        runtime = stack.enter_context(open_runtime(source, plan.settings))
        context = RunContext(job, plan, config, source, eval_source, runtime, demonstrations=logs)
        yield context.with_reference()
