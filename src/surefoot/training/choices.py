"""Settings as a recipe reads them: the user's value where there is one, or else a default."""

import math
from dataclasses import fields, replace
from typing import Any

import jax

from surefoot.errors import SettingError
from surefoot.parts.collectors.placement import can_be_shared, workers_for
from surefoot.parts.envs.kinds import DeviceSource, Source
from surefoot.settings import Settings
from surefoot.tabular.mdp import MDP
from surefoot.training import defaults
from surefoot.training.budget import Budget

_MOST_ROLLOUT_NUMBERS = 2**28
_ALWAYS_USED = (
    *("algo", "seed", "env_kwargs", "wrappers", "eval_env", "eval_episodes", "log_info"),
    *("memory", "actor", "minutes", "target_return", "callback", "start_from", "tensorboard"),
    *("seeds", "devices", "ray"),
)


class Choices:
    """Remembers what was read, so that a setting that nothing reads can be refused."""

    def __init__(self, settings: Settings, source: Source) -> None:
        self.facts = source.facts
        self._given, self._source = settings, source
        self._taken: dict[str, Any] = {name: getattr(settings, name) for name in _ALWAYS_USED}

    def is_given(self, name: str) -> bool:
        return getattr(self._given, name) is not None

    def take(self, name: str, default: Any = None) -> Any:
        given = getattr(self._given, name)
        return self._taken.setdefault(name, default if given is None else given)

    def resolved(self) -> Settings:
        for each in fields(Settings):
            if each.name not in self._taken and self.is_given(each.name):
                raise SettingError(
                    f"{each.name} would have no effect on {self._given.algo} "
                    "with these settings. Leave it out."
                )
        return replace(self._given, **self._taken)

    def budget(self) -> Budget:
        if self.is_given("updates"):
            self.take("updates")
        else:
            self.take("steps", None if self.is_given("minutes") else defaults.STEPS)
        return budget_of(replace(self._given, steps=self._taken.get("steps")))

    def gamma(self) -> float:
        mdp = self.facts.mdp
        return self.take(
            "gamma", mdp.gamma if mdp else defaults.gamma(self._steps(), terminates=True)
        )

    def gammas(self) -> tuple[float, float | None]:
        """For an env that terminates, and for one that does not if that makes a difference."""
        ending = defaults.gamma(self._steps(), terminates=True)
        endless = defaults.gamma(self._steps(), terminates=False, time_limit=self.facts.time_limit)
        if self.is_given("gamma") or self.facts.mdp or ending == endless:
            return self.gamma(), None
        return ending, endless

    def mdp(self) -> MDP | None:
        """The exact model of what is being optimised, if there is one."""
        if self._given.memory:
            return None
        return self.facts.mdp and self.facts.mdp.with_gamma(self.gamma())

    def hidden(self) -> tuple[int, ...]:
        if self.facts.observations.images:
            return self.take("hidden", defaults.HIDDEN_AFTER_IMAGES)
        return self.take("hidden", () if self.facts.mdp else defaults.HIDDEN)

    def shape_actor(self) -> None:
        if not self.is_given("actor"):
            self.hidden()
        elif self._given.memory:
            raise SettingError("memory=True adds an LSTM to the built-in actor, not to your own.")

    def critic_hidden(self) -> tuple[int, ...]:
        """A table or a linear actor still deserves a critic that can fit."""
        return () if self.take("critic") else self.hidden() or defaults.HIDDEN

    def num_envs(self) -> int:
        fixed = self._source.copies
        usual = defaults.num_envs(self._steps())
        if self._is_all_on_accelerator():
            usual = defaults.num_envs_on_accelerator(self._steps(), self.facts.time_limit)
        devices = self._given.devices or 1
        num_envs = self.take("num_envs", fixed or devices * math.ceil(usual / devices))
        if fixed and num_envs != fixed:
            raise SettingError(
                f"num_envs={num_envs} needs an id or a factory of single envs: an env instance "
                f"cannot be copied, and this one holds {fixed}."
            )
        return num_envs

    def workers(self) -> int | None:
        workers, given = self.take("workers"), self._given
        if given.ray and not given.seeds and (workers == 0 or not can_be_shared(self._source)):
            raise SettingError(
                "ray runs seeds, or workers that step the id or factory of a single Gymnasium env. "
                "This run has neither."
            )
        if given.seeds and given.devices and given.ray:
            raise SettingError("Seeds on ray train on one CPU each. Leave devices out.")
        if given.seeds and given.devices and jax.process_count() > 1:
            raise SettingError("On several hosts, train one seed at a time.")
        return workers_for(self._source, workers)

    def rollout_steps(self, whole_episodes: bool) -> int:
        copies, size = self.num_envs(), self.facts.observations.size
        if whole_episodes:
            length = self.take("rollout_steps", self.facts.time_limit or defaults.LONGEST_EPISODE)
        else:
            usual = defaults.rollout_steps(self._steps(), copies, size)
            length = self.take("rollout_steps", usual)
            length = min(length, self.budget().steps_left_each(0, copies) or length)
        if copies * length * size > _MOST_ROLLOUT_NUMBERS:
            raise SettingError(
                f"A rollout of {copies:,} × {length:,} observations is over the limit of "
                f"{_MOST_ROLLOUT_NUMBERS:,} numbers. Lower num_envs or rollout_steps."
            )
        return length

    def minibatches(self, whole_episodes: bool, batches: int = 1) -> int:
        rows = batches * self.num_envs() * self.rollout_steps(whole_episodes)
        minibatches = self.take("minibatches", defaults.minibatches(rows, batches))
        if minibatches > rows:
            raise SettingError(
                f"minibatches={minibatches} is more than the {rows} steps in an epoch. "
                "Lower it, or raise num_envs or rollout_steps."
            )
        return minibatches

    def most_kl(self) -> float:
        return defaults.most_kl(self._steps(), only_choices=not self.facts.actions.continuous)

    def _is_all_on_accelerator(self) -> bool:
        return isinstance(self._source, DeviceSource) and jax.default_backend() != "cpu"

    def _steps(self) -> int:
        """The budget that defaults are chosen for."""
        return self.budget().steps or defaults.STEPS


def budget_of(settings: Settings) -> Budget:
    assert not isinstance(settings.steps, str)
    return Budget(settings.steps, settings.updates, settings.minutes and 60 * settings.minutes)
