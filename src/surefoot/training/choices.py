"""Settings as a recipe reads them: the user's value where there is one, or else a default."""

import math
from dataclasses import fields, replace
from typing import Any

from surefoot.errors import SettingError
from surefoot.parts.collectors import Rollouts
from surefoot.parts.envs.kinds import HostSource, Source
from surefoot.parts.spaces import Box
from surefoot.settings import Settings
from surefoot.tabular.mdp import MDP
from surefoot.training.budget import Budget

_HIDDEN = (64, 64)
_STEPS = 200_000
_FEWEST_ROLLOUT_STEPS = 16
_LONGEST_EPISODE = 2000  # for whole episodes of an env that declares no time limit
_MINIBATCH = 256
_MOST_ROLLOUT_NUMBERS = 2**30
_ALWAYS_USED = ("algo", "seed", "env_kwargs", "eval_env", "eval_episodes", "log_info")


class Choices:
    """Remembers what was read, so that a setting that nothing reads can be refused."""

    def __init__(self, settings: Settings, source: Source) -> None:
        self.facts = source.facts
        self._given = settings
        self._copyable = not isinstance(source, HostSource) or source.make is not None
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
            return Budget(self.take("updates"), in_updates=True)
        return Budget(self.take("steps", _STEPS), in_updates=False)

    def gamma(self) -> float:
        return self.take(
            "gamma", self.facts.mdp.gamma if self.facts.mdp else _discount(self._steps())
        )

    def mdp(self) -> MDP | None:
        """The exact model of what is being optimised, if there is one."""
        return self.facts.mdp and self.facts.mdp.with_gamma(self.gamma())

    def hidden(self) -> tuple[int, ...]:
        return self.take("hidden", () if self.facts.mdp else _HIDDEN)

    def critic_hidden(self) -> tuple[int, ...]:
        """A table or a linear actor still deserves a critic that can fit."""
        return self.hidden() or _HIDDEN

    def num_envs(self) -> int:
        num_envs = self.take("num_envs", _env_count(self._steps()) if self._copyable else 1)
        if num_envs > 1 and not self._copyable:
            raise SettingError(
                f"num_envs={num_envs} needs an id or a factory: an env instance cannot be copied."
            )
        return num_envs

    def rollouts(self, whole_episodes: bool) -> Rollouts:
        num_envs = self.num_envs()
        if whole_episodes:
            length = self.take("rollout_steps", self.facts.time_limit or _LONGEST_EPISODE)
        else:
            length = self._segment_length(num_envs)
        if (
            num_envs * length * math.prod(self.facts.observation_space.shape)
            > _MOST_ROLLOUT_NUMBERS
        ):
            raise SettingError(
                f"A rollout of {num_envs:,} × {length:,} observations is over the limit of "
                f"{_MOST_ROLLOUT_NUMBERS:,} numbers. Lower num_envs or rollout_steps."
            )
        paced = self._taken.get("exploration") == "paced"
        pushed = paced and isinstance(self.facts.action_space, Box)
        return Rollouts(
            num_envs, length, whole_episodes, log_info=self._given.log_info, pushed=pushed
        )

    def minibatches(self, whole_episodes: bool, batches: int = 1) -> int:
        rollouts = self.rollouts(whole_episodes)
        rows = batches * rollouts.num_envs * rollouts.length
        minibatches = self.take(
            "minibatches", min(max(round(rows / _MINIBATCH), 4 * batches), 32, rows)
        )
        if minibatches > rows:
            raise SettingError(
                f"minibatches={minibatches} is more than the {rows} steps in an epoch. "
                "Lower it, or raise num_envs or rollout_steps."
            )
        return minibatches

    def _steps(self) -> int:
        """The budget that defaults are chosen for."""
        budget = self.budget()
        return _STEPS if budget.in_updates else budget.size

    def _segment_length(self, num_envs: int) -> int:
        budget = self.budget()
        steps = self._steps()
        wanted = max(_batch_size(steps) // num_envs, _FEWEST_ROLLOUT_STEPS)
        if budget.in_updates:
            return self.take("rollout_steps", wanted)
        each = math.ceil(steps / num_envs)
        return min(self.take("rollout_steps", each // math.ceil(each / wanted)), each)


def _discount(steps: int) -> float:
    """A far horizon is nearer the undiscounted return, but its values take more data to learn."""
    return 1 - 1 / min(max(steps // 500 - 100, 100), 1000)


def _batch_size(steps: int) -> int:
    """A budget is shared between more updates and better ones, so the batch grows as its root."""
    return int(min(max(2 * math.sqrt(steps), 256), 8192))


def _env_count(steps: int) -> int:
    """More copies make a batch more varied, but each must live through enough episodes."""
    return 8 if steps < _STEPS else 16
