"""The collector for Gymnasium envs. Each process steps a shard, and their rows are joined."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, Protocol, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from surefoot.collectors.collector import (
    WHITE_NOISE,
    Noise,
    Restored,
    RolloutSpec,
    action_noise,
    blank_memory,
    blank_trajectory,
)
from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.observations import StoredObs
from surefoot.envs.sources import EnvSpec
from surefoot.math.compiled import compiled
from surefoot.policies.policy import Policy, PolicyInput


class EpisodeStart(NamedTuple):
    seed: int
    limit: int
    saved: dict[str, Any] | None = None
    """An episode to continue instead, if the env can get back to it."""


class RolloutRequest(NamedTuple):
    weights: list[np.ndarray]
    """The policy's leaves. Its structure is sent once."""
    steps: int
    noise: Noise
    draws: tuple[Array, Array | None]
    """What `action_noise` gave."""
    starts: list[EpisodeStart] | None
    """One for each env, if episodes are to start first."""

    def for_envs(self, span: slice) -> Self:
        draws = jax.tree.map(lambda each: each[:, span], self.draws)
        return self._replace(draws=draws, starts=self.starts and self.starts[span])


class EnvBatch(Protocol):
    """Envs that step together, and restart their own episodes."""

    obs: StoredObs
    mask: np.ndarray | None
    """None until an env has given one."""
    live: np.ndarray
    """The envs whose next step is a transition."""
    restored: list[Restored]

    @property
    def is_finished(self) -> bool:
        """Whether every env has played its one episode."""

    def reset(self, starts: list[EpisodeStart]) -> None: ...

    def snapshot(self) -> list[dict[str, Any]]:
        """Each env's `EpisodeStart.saved`."""

    def step(self, action: tuple[Array, ...], rows: Trajectory, time: int) -> None:
        """Take the decoded actions, and write what follows from them in row `time`."""

    def close(self) -> None: ...


class Shard:
    def __init__(self, envs: EnvBatch, spec: EnvSpec, rollout: RolloutSpec, policy: Policy) -> None:
        self.envs, self._spec, self._rollout = envs, spec, rollout
        self._structure = jax.tree.structure(policy)
        self.memory: Any = None
        self.step_seconds: list[float] = []
        """What each step of the envs took in the last rollout."""

    def play(self, request: RolloutRequest) -> Trajectory:
        envs, (noise, perturbation) = self.envs, request.draws
        if request.starts:
            self._start(request.starts)
        rollout = replace(self._rollout, num_envs=noise.shape[1])
        rows: Any = blank_trajectory(self._spec, rollout, np, request.noise)
        policy = jax.tree.unflatten(self._structure, request.weights)
        apply = policy.apply_on_host
        # The extra axis makes each env's rounding its own, whichever others share its shard.
        noise = noise[:, :, None]
        offsets = [None] * request.steps if perturbation is None else perturbation[:, :, None]
        self.step_seconds = []
        for time in range(request.steps):
            if envs.is_finished or not self._record_obs(rows, time):
                break
            obs = tuple(part[:, None] for part in policy.visible(envs.obs))
            mask: Any = None if envs.mask is None else envs.mask[:, None]
            memory = None if self.memory is None else self.memory[:, None]
            inputs = PolicyInput(obs, mask, memory, noise[time], offsets[time])
            sample, action, memory = apply(inputs)
            rows.action[time] = sample[:, 0]
            began = perf_counter()
            envs.step(tuple(part[:, 0] for part in action), rows, time)
            self.step_seconds.append(perf_counter() - began)
            if memory is not None:
                rows.memory[time], rows.next_memory[time] = self.memory, memory[:, 0]
                continues = rows.valid[time] & ~(rows.terminated[time] | rows.truncated[time])
                self.memory = np.where(continues[:, None], memory[:, 0], 0)
        return rows

    def snapshot(self) -> list[dict[str, Any]]:
        return [
            episode | {"memory": None if self.memory is None else self.memory[index]}
            for index, episode in enumerate(self.envs.snapshot())
        ]

    def restored(self) -> list[Restored]:
        return self.envs.restored

    def close(self) -> None:
        self.envs.close()

    def _start(self, starts: list[EpisodeStart]) -> None:
        self.envs.reset(starts)
        self.memory = blank_memory(self._rollout, (len(starts),), np)
        for index, start in enumerate(starts):
            if self.memory is not None and start.saved and self.envs.restored[index]:
                self.memory[index] = start.saved["memory"]

    def _record_obs(self, rows: Any, time: int) -> bool:
        """False at a fault, which the caller reports. No env should get the action that follows."""
        envs = self.envs
        rows.valid[time] = envs.live
        write_obs(rows.obs, time, envs.obs)
        if envs.mask is not None:
            rows.mask[time] = envs.mask
            if not self._spec.actions.has_legal(rows.mask[time]).all():
                return False
        return all(each.all() for each in self._spec.observations.in_space(envs.obs))


def write_obs(stored: StoredObs, index: object, parts: Sequence[Any]) -> None:
    for held, part in zip(stored, parts, strict=True):
        held[index] = part


class Shards(Protocol):
    """All of a run's shards, in whichever processes they are."""

    def play(self, policy: Policy, request: RolloutRequest) -> list[Trajectory]: ...

    def gather(self, method: str) -> list[Any]:
        """What this method of `Shard` says of each env."""

    def close(self) -> None: ...


class HostCollector:
    def __init__(self, shards: Shards, rollout: RolloutSpec) -> None:
        self._shards, self._rollout = shards, rollout
        self._draw = compiled(action_noise, static=[0, 1])
        self._ahead: dict[Noise, Any] = {}

    def reset(self, seeds: NDArray[np.uint32], limits: NDArray[np.int32]) -> None:
        self._seeds, self._count, self._ahead = seeds, 0, {}
        self._starts = list(map(EpisodeStart, seeds.tolist(), limits.tolist(), strict=True))

    def collect(self, policy: Policy, steps: int, noise: Noise = WHITE_NOISE) -> Trajectory:
        draw = partial(self._draw, policy.actions, self._rollout, self._seeds)
        draws = self._ahead.pop(noise, None) or draw(self._count, noise)
        weights, draws = jax.tree.map(np.asarray, (jax.tree.leaves(policy), draws))
        request = RolloutRequest(weights, steps, noise, draws, self._starts or None)
        self._count, self._starts = self._count + 1, []
        first, *others = self._shards.play(policy, request)
        if not others:
            # Drawn later, these would wait for JAX's threads, which a critic's fits keep busy.
            is_steady = not self._rollout.correlated_noise
            self._ahead = {noise: draw(self._count, noise)} if is_steady else {}
            return first
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), first, *others)

    def snapshot(self) -> dict[str, Any]:
        copies = self._shards.gather("snapshot")
        return {"seeds": self._seeds, "count": self._count, "copies": copies}

    def restore(self, saved: dict[str, Any]) -> None:
        self._seeds, self._count, self._ahead = saved["seeds"], saved["count"], {}
        for index, episode in enumerate(saved.get("copies", ())):
            self._starts[index] = self._starts[index]._replace(saved=episode)

    def restored(self) -> list[Restored]:
        return self._shards.gather("restored")

    def close(self) -> None:
        self._shards.close()
