"""One step a batch: a direction says which way, and a step rule says how far."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array

from surefoot.maths import trees
from surefoot.parts.batch import Batch, Tick
from surefoot.parts.exploration import Exploration
from surefoot.parts.policy import Actor
from surefoot.parts.updates.ray import Ray
from surefoot.parts.updates.step_rules import BoundStep, StepRule


class Direction(Protocol):
    def init(self, actor: Actor) -> Any: ...

    def propose(
        self, state: Any, actor: Actor, gradient: Actor, rows: Batch, tick: Tick
    ) -> tuple[Actor, Any]:
        """`gradient` is a mean over `rows`, a flat batch, with its weights at unit size."""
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
        rows = batch.by_copy()
        gradient = jax.grad(self.surrogate)(actor, rows.unitless(), tick)
        direction, memory = self.direction.propose(state.direction, actor, gradient, rows, tick)
        ray = Ray(actor, direction, rows, self.exploration.least_log_std(tick))
        size, rule, info = self.rule.length(state.rule, ray, tick)
        moved = trees.select(size > 0, ray.at(size), actor)
        return moved, SingleStepState(memory, rule), {"step_size": size, **info}

    def surrogate(self, actor: Actor, rows: Batch, tick: Tick) -> Array:
        """A mean over steps whose gradient is the policy gradient, plus exploration's bonus."""
        bonus = self.exploration.bonus(actor(rows.features), tick)
        return rows.mean(rows.weight * rows.log_probs(actor) + bonus)
