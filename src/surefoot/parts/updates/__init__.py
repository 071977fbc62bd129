"""Updates: which way the actor moves, and how far."""

from typing import Any, Protocol

from jax import Array

from surefoot.parts.actor import Actor
from surefoot.parts.batch import Batch, Tick


class Update(Protocol):
    @property
    def reads_constants(self) -> bool:
        """Whether `apply` must wait for this batch's measurements, to find them in its tick."""
        ...

    def init(self, actor: Actor) -> Any: ...

    def apply(
        self, state: Any, actor: Actor, batch: Batch, tick: Tick
    ) -> tuple[Actor, Any, dict[str, Array]]:
        """The next actor, the next state and diagnostics, which include `step_size` and `kl`."""
        ...
