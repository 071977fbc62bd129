"""Some of a run's env copies, and the loop that plays a rollout on them in one process."""

from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from numpy.typing import NDArray

from surefoot.parts.collectors.contract import Roaming, Rollouts, blank_memory, padding
from surefoot.parts.envs.kinds import EnvFacts
from surefoot.parts.policy import Moment, Policy
from surefoot.parts.spaces.observations import Stored
from surefoot.parts.trajectory import Trajectory


class Start(NamedTuple):
    seed: int
    limit: int
    saved: dict[str, Any] | None = None
    """An episode to go on with instead, if the env can get back to it."""


class Order(NamedTuple):
    """One rollout to play."""

    weights: list[NDArray[Any]]
    """The policy's leaves. Its structure is sent once."""
    steps: int
    roaming: Roaming
    noise: NDArray[np.float32]
    push: NDArray[np.float32] | None
    starts: list[Start] | None
    """One for each copy, if episodes are to start first."""

    def for_copies(self, span: slice) -> "Order":
        return self._replace(
            noise=self.noise[:, span],
            push=None if self.push is None else self.push[:, span],
            starts=self.starts and self.starts[span],
        )


class Envs(Protocol):
    """Env copies that step together, and restart their own episodes."""

    obs: Stored
    mask: NDArray[np.bool_] | None
    """None until an env has given one."""
    live: NDArray[np.bool_]
    """The copies whose next step is a transition."""
    restored: list[bool]
    """Whether each got back to its saved episode."""

    @property
    def resting(self) -> bool:
        """Whether every copy has played its one episode."""
        ...

    def reset(self, starts: list[Start]) -> None: ...

    def snapshot(self) -> list[dict[str, Any]]:
        """What each copy's `Start.saved` needs."""
        ...

    def step(self, action: tuple[Any, ...], rows: Trajectory, time: int) -> None:
        """Take the decoded actions, and write what follows from them in row `time`."""
        ...

    def close(self) -> None: ...


class Shard:
    def __init__(self, envs: Envs, facts: EnvFacts, rollouts: Rollouts, policy: Policy) -> None:
        self.envs, self._facts, self._rollouts = envs, facts, rollouts
        self._structure = jax.tree.structure(policy)
        self.memory: Any = None
        self.step_seconds: list[float] = []
        """What each step of the envs took in the last rollout."""

    def play(self, order: Order) -> Trajectory:
        envs, copies = self.envs, order.noise.shape[1]
        if order.starts:
            self._start(order.starts)
        rows = padding(self._facts, replace(self._rollouts, num_envs=copies), np, order.roaming)
        decide = jax.tree.unflatten(self._structure, order.weights).decide_on_host
        # The extra axis makes each copy's rounding its own, whichever others share its shard.
        noise = order.noise[:, :, None]
        push = [None] * order.steps if order.push is None else order.push[:, :, None]
        self.step_seconds = []
        for time in range(order.steps):
            if envs.resting or not self._record_start(rows, time):
                break
            obs = tuple(part[:, None] for part in envs.obs)
            mask = None if envs.mask is None else envs.mask[:, None]
            memory = None if self.memory is None else self.memory[:, None]
            sample, action, memory = decide(Moment(obs, mask, memory, noise[time], push[time]))
            rows.action[time] = sample[:, 0]
            began = perf_counter()
            envs.step(tuple(part[:, 0] for part in action), rows, time)
            self.step_seconds.append(perf_counter() - began)
            if memory is not None:
                rows.memory[time], rows.next_memory[time] = self.memory, memory[:, 0]
                goes_on = rows.valid[time] & ~(rows.terminated[time] | rows.truncated[time])
                self.memory = np.where(goes_on[:, None], memory[:, 0], 0)
        return rows

    def snapshot(self) -> list[dict[str, Any]]:
        return [
            episode | {"memory": None if self.memory is None else self.memory[copy]}
            for copy, episode in enumerate(self.envs.snapshot())
        ]

    def restored(self) -> list[bool]:
        return self.envs.restored

    def close(self) -> None:
        self.envs.close()

    def _start(self, starts: list[Start]) -> None:
        self.envs.reset(starts)
        self.memory = blank_memory(self._rollouts, (len(starts),), np)
        for copy, start in enumerate(starts):
            if self.memory is not None and start.saved and self.envs.restored[copy]:
                self.memory[copy] = start.saved["memory"]

    def _record_start(self, rows: Trajectory, time: int) -> bool:
        """False at a fault, which the caller reports. No env should get the action that follows."""
        envs = self.envs
        rows.valid[time] = envs.live
        for held, part in zip(rows.obs, envs.obs, strict=True):
            held[time] = part
        if envs.mask is not None:
            rows.mask[time] = envs.mask
            if not self._facts.actions.has_legal(envs.mask).all():
                return False
        return all(each.all() for each in self._facts.observations.admitted(envs.obs))
