"""Starting from a policy that exists: what is taken from it, and how it is kept from harm."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import optax
from jax import Array

from surefoot.errors import SettingError
from surefoot.io import schema
from surefoot.io.run_folder import RunFolder
from surefoot.io.saved_policy import load_policy
from surefoot.policies.actor import Actor
from surefoot.policies.policy import Policy
from surefoot.settings import Settings
from surefoot.training.result import Run
from surefoot.user_code import Code, is_code_name, working_folder

_MOST_SHARE = 0.1  # of the budget
_USUAL_STEPS, _MIN_BATCHES = 4000, 5


class WarmStart(NamedTuple):
    """What a run takes from the one that it starts from."""

    policy: Policy
    critic: dict[str, Array]
    """Its arrays by name. They are used if they fit."""

    def shape(self, settings: Settings) -> Settings:
        """The settings, with the shape of this policy's network."""
        hidden = settings.hidden if self.policy.hidden is None else self.policy.hidden
        size = self.policy.lstm_size or None
        differs = settings.hidden not in (None, hidden) or settings.lstm_size not in (None, size)
        if differs or (settings.memory and not size):
            memory = f"lstm_size={size}" if size else "memory=False"
            raise SettingError(
                f"The policy to start from has hidden={hidden} and {memory}. Leave them out."
            )
        return replace(settings, hidden=hidden, memory=bool(size), lstm_size=size)

    def into(self, new: Policy) -> Policy:
        """A new run's policy, with these weights. Its `critic_only` keys may differ."""
        old = self.policy
        old.require_spaces(new.observations, new.actions)
        if not schema.fits(new.actor, schema.named_arrays(old.actor)):
            raise SettingError("The policy to start from has another actor. Give the same actor=.")
        if new.critic_observations != old.critic_observations:
            old = replace(old, privileged=new.privileged)
        return schema.filled(new, schema.named_arrays(old))


def rule_of(settings: Settings) -> Code | None:
    """`start_from`, if it is a function or the name of one."""
    given = settings.start_from
    if isinstance(given, str):
        return given if is_code_name(given) and not (working_folder() / given).exists() else None
    return given if callable(given) else None


def read_warm_start(settings: Settings) -> WarmStart | None:
    """None where there are no weights to start from, as with a rule."""
    if (given := settings.start_from) is None or rule_of(settings):
        return None
    if settings.demonstrations is not None:
        raise SettingError("A trained policy needs no cloning. Give start_from or demonstrations.")
    match given:
        case Policy():
            return WarmStart(given, {})
        case Run():
            return WarmStart(given.policy, schema.named_arrays(given.critic))
        case str():
            saved = (folder := RunFolder(given)).read_checkpoint()
            policy = load_policy(folder, saved, settings.actor)
            return WarmStart(policy, schema.under("critic.", saved["state"]))
    raise SettingError(
        "start_from must be a function, a Run, a Policy or a run's folder, but got "
        f"{type(given).__name__}."
    )


def warm_up_steps(budget: int, batch: int) -> int:
    """For following a rule, and again for the critic alone."""
    wanted = max(_USUAL_STEPS, _MIN_BATCHES * batch)
    return max(int(min(wanted, _MOST_SHARE * budget)), 1)


class WarmUp(NamedTuple):
    """Steps along a critic that does not know the policy yet would ruin it. So for `steps` from
    `start` the actor stands still, and over as many again it takes more and more of each step."""

    start: int = 0
    steps: int = 0

    @classmethod
    def of(cls, state: Any, start: int, budget: int, batch: int) -> Self:
        has_critic = getattr(state, "critic", None) is not None
        return cls(start, warm_up_steps(budget, batch) if has_critic else 0)

    def actor_share(self, step: int) -> float:
        return min(max((step - self.start) / self.steps - 1, 0), 1) if self.steps else 1


@jax.jit
def part_way(old: Actor, new: Actor, share: float) -> tuple[Actor, Actor]:
    """The actor after this share of its step, and that shorter step."""
    step = optax.tree.scale(share, optax.tree.sub(new, old))
    return optax.tree.add(old, step), step
