"""One step a batch: a direction says which way, and a step rule says how far."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array

from surefoot.maths import trees
from surefoot.parts.actor import Actor
from surefoot.parts.batch import Batch, Tick
from surefoot.parts.exploration import Exploration
from surefoot.parts.updates.ray import Ray
from surefoot.parts.updates.step_rules import BoundStep, StepRule


class Direction(Protocol):
    def init(self, actor: Actor) -> Any: ...

    def propose(
        self, state: Any, actor: Actor, gradient: Actor, batch: Batch, tick: Tick
    ) -> tuple[Actor, Any]:
        """`gradient` is a mean over the batch, with its weights at unit size."""
        ...


class SingleStepState(NamedTuple):
    direction: Any
    rule: Any


@dataclass(frozen=True)
class SingleStep:
    direction: Direction
    rule: StepRule
    exploration: Exploration

    @property
    def reads_constants(self) -> bool:
        return isinstance(self.rule, BoundStep)

    def init(self, actor: Actor) -> SingleStepState:
        return SingleStepState(self.direction.init(actor), self.rule.init())

    def apply(
        self, state: SingleStepState, actor: Actor, batch: Batch, tick: Tick
    ) -> tuple[Actor, SingleStepState, dict[str, Array]]:
        gradient = jax.grad(self.surrogate)(actor, batch.unitless(), tick)
        direction, memory = self.direction.propose(state.direction, actor, gradient, batch, tick)
        ray = Ray(actor, direction, batch, self.exploration.least_log_std(tick))
        size, rule, info = self.rule.length(state.rule, ray, tick)
        moved = trees.select(size > 0, ray.at(size), actor)
        return (
            moved,
            SingleStepState(memory, rule),
            {"step_size": size, "kl": batch.kl(actor, moved), **info},
        )

    def surrogate(self, actor: Actor, batch: Batch, tick: Tick) -> Array:
        """A mean over steps whose gradient is the policy gradient, plus exploration's bonus."""
        bonus = self.exploration.bonus(actor(batch.features), tick)
        return batch.mean(batch.weight * batch.log_probs(actor) + bonus)
