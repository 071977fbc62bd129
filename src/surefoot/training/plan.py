"""From settings and an env to everything that is fixed for a run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import jax

from surefoot.algorithms import auto, defaults
from surefoot.algorithms.protocol import Algorithm, Task, Traits, traits_of
from surefoot.collectors.collector import Noise, RolloutSpec
from surefoot.envs.observations import Observations
from surefoot.envs.sources import EnvSource, EnvSpec, JaxEnvSource
from surefoot.errors import SettingError, SpaceError
from surefoot.policies.custom_network import build_module
from surefoot.policies.layers import CNNEncoder
from surefoot.settings import ALGORITHM_SETTINGS, Settings, validated
from surefoot.tabular.mdp import MDP
from surefoot.training.budget import Budget
from surefoot.user_code import Code

_MAX_ROLLOUT_NUMBERS = 2**28
_MAX_INPUTS_WITH_IMAGES = 2**15  # for the default layer of 256


@dataclass(frozen=True)
class Plan:
    settings: Settings
    """With every default that was chosen."""
    spec: EnvSpec
    algorithm: Algorithm[Any]
    rollout_steps: int
    actor_module: Code | None
    suits_replay: bool

    @classmethod
    def of(cls, source: EnvSource, given: Settings) -> Self:
        """A setting that nothing would use is refused."""
        spec, algo = source.spec, given.algo
        _require_first_layer_fits(spec.observations, given)
        if algo == "auto":
            algo = auto.choose(_task(source, given, Traits(off_policy=True)), given)
        algorithm, given = _merge(auto.build(algo), given)
        task = _task(source, given, traits_of(algorithm))
        if hasattr(algorithm, "configure"):
            algorithm = algorithm.configure(task)

        used: dict[str, Any] = dict.fromkeys(ALGORITHM_SETTINGS)
        used |= {name: getattr(algorithm, name) for name in traits_of(algorithm).settings}
        used["critic"] = used["critic"] and given.critic  # as it was given, and not as it was built
        if given.actor is None:
            used["hidden"] = defaults.hidden(spec) if given.hidden is None else given.hidden
        elif given.memory:
            raise SettingError("memory=True adds an LSTM to the built-in actor, not to your own.")
        used["lstm_size"] = (given.lstm_size or defaults.LSTM_SIZE) if given.memory else None
        lengths = (each.limit for each in spec.observations.sequences)
        used["max_sequence_length"] = next(lengths, None)
        used["steps"] = None if given.updates else given.steps or _steps(given)
        for name, value in used.items():
            if value is None and getattr(given, name) is not None:
                named = given.algo if isinstance(given.algo, str) else type(algorithm).__name__
                raise SettingError(
                    f"{name} would have no effect on {named} with these settings. Leave it out."
                )
        used["num_envs"] = task.num_envs
        used["rollout_steps"] = given.rollout_steps or task.rollout_steps
        module = None if given.actor is None else build_module(given.actor)
        settings, suits_replay = replace(given, algo=algo, **used), auto.suits_replay(task, given)
        return cls(settings, spec, algorithm, task.rollout_steps, module, suits_replay)

    @cached_property
    def rollout(self) -> RolloutSpec:
        return RolloutSpec(
            self.settings.num_envs or 1,
            self.rollout_steps,
            one_episode=self.traits.whole_episodes,
            log_info=tuple(dict.fromkeys([*self.settings.log_info, *self.limits])),
            correlated_noise=self.noise_at(0.0) is not None,
            memory_size=2 * (self.settings.lstm_size or 0),
        )

    def noise_at(self, spent: float) -> Noise | None:
        schedule = getattr(self.algorithm, "exploration_noise", None)
        actions = self.spec.actions
        return schedule(actions, spent) if schedule and not actions.choices else None

    @property
    def limits(self) -> dict[str, float]:
        return self.settings.constraints or {}

    @property
    def traits(self) -> Traits:
        return traits_of(self.algorithm)

    @property
    def mdp(self) -> MDP | None:
        """The exact model of what is being optimized, if there is one."""
        mdp, gamma = None if self.settings.memory else self.spec.mdp, self.settings.gamma
        return mdp.with_gamma(gamma) if mdp and gamma is not None else mdp

    def with_settings(self, changes: Mapping[str, Any]) -> Self:
        return replace(self, settings=replace(self.settings, **changes))


def _require_first_layer_fits(observations: Observations, settings: Settings) -> None:
    encoded = sum(CNNEncoder.design(image)[1] for image in observations.images)
    inputs = encoded + observations.width
    if encoded and inputs > _MAX_INPUTS_WITH_IMAGES and settings.hidden is None:
        raise SpaceError(
            f"{observations.space} would give the dense layers {inputs:,} inputs, which is over "
            f"the limit of {_MAX_INPUTS_WITH_IMAGES:,}. Resize long, thin images or give fewer, or "
            "set hidden."
        )


def _merge(algorithm: Any, settings: Settings) -> tuple[Any, Settings]:
    """A setting may be given to `train` or as the algorithm's field. Both get all of them."""
    if not (names := traits_of(algorithm).settings):
        return algorithm, settings
    usual = {each.name: each.default for each in fields(algorithm)}
    changed = {name: own for name in names if (own := getattr(algorithm, name)) != usual[name]}
    checked = validated(Settings, changed)
    for name in changed:
        if getattr(settings, name) not in (None, getattr(checked, name)):
            raise SettingError(
                f"{name} is {getattr(settings, name)!r} in the run's settings, but "
                f"{changed[name]!r} in the algorithm. Give one value."
            )
    settings = replace(settings, **{name: getattr(checked, name) for name in changed})
    given = {name: value for name in names if (value := getattr(settings, name)) is not None}
    return replace(algorithm, **given), settings


def _steps(settings: Settings) -> int | None:
    if settings.updates:
        return None
    is_timed = settings.minutes and not settings.steps
    return Budget.of(settings).steps or (None if is_timed else defaults.STEPS)


def _task(source: EnvSource, settings: Settings, traits: Traits) -> Task:
    spec, budget = source.spec, _steps(settings)
    steps, size = budget or defaults.STEPS, max(spec.observations.size, spec.actions.noise_size)
    length = settings.rollout_steps or spec.time_limit or defaults.MAX_EPISODE_STEPS
    most = defaults.max_envs(spec, length if traits.whole_episodes else None)
    num_envs = _num_envs(source, settings, steps, most, traits)
    if not traits.whole_episodes:
        length = settings.rollout_steps or defaults.rollout_steps(
            steps, num_envs, spec, off_policy=traits.off_policy
        )
        length = min(length, math.ceil(budget / num_envs)) if budget else length
    if num_envs * length * size > _MAX_ROLLOUT_NUMBERS:
        raise SettingError(
            f"A rollout of {num_envs:,} × {length:,} steps is over the limit of "
            f"{_MAX_ROLLOUT_NUMBERS:,} numbers. Lower num_envs or rollout_steps."
        )
    has_custom_actor, is_constrained = settings.actor is not None, bool(settings.constraints)
    return Task(spec, steps, num_envs, length, has_custom_actor, is_constrained)


def _num_envs(source: EnvSource, settings: Settings, steps: int, most: int, traits: Traits) -> int:
    if source.num_envs and settings.num_envs not in (None, source.num_envs):
        raise SettingError(
            f"num_envs={settings.num_envs} needs an id or a factory of single envs: an env "
            f"instance cannot be copied, and this one holds {source.num_envs}."
        )
    usual, devices = defaults.num_envs(steps, off_policy=traits.off_policy), settings.devices or 1
    if isinstance(source, JaxEnvSource) and jax.default_backend() != "cpu":
        usual = defaults.num_envs_on_accelerator(steps, source.spec.time_limit)
    return settings.num_envs or source.num_envs or devices * math.ceil(min(usual, most) / devices)
