"""One step a batch: a direction says which way, and a step rule says how far."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from jax import Array

from surefoot.maths import trees
from surefoot.parts.batch import Batch, Tick
from surefoot.parts.policy import Actor
from surefoot.parts.updates.ray import Ray
from surefoot.parts.updates.step_rules import BoundStep, StepRule


class Direction(Protocol):
    def init(self, actor: Actor) -> Any: ...

    def propose(self, state: Any, actor: Actor, batch: Batch, tick: Tick) -> tuple[Actor, Any]: ...


class SingleStepState(NamedTuple):
    direction: Any
    rule: Any


@dataclass(frozen=True)
class SingleStep:
    direction: Direction
    rule: StepRule

    @property
    def reads_constants(self) -> bool:
        return isinstance(self.rule, BoundStep)

    def init(self, actor: Actor) -> SingleStepState:
        return SingleStepState(self.direction.init(actor), self.rule.init())

    def apply(
        self, state: SingleStepState, actor: Actor, batch: Batch, tick: Tick
    ) -> tuple[Actor, SingleStepState, dict[str, Array]]:
        direction, direction_state = self.direction.propose(state.direction, actor, batch, tick)
        size, rule_state, info = self.rule.length(state.rule, Ray(actor, direction, batch), tick)
        return (
            trees.select(size > 0, trees.add_scaled(actor, size, direction), actor),
            SingleStepState(direction_state, rule_state),
            {"step_size": size, **info},
        )
