"""Single Gymnasium envs, stepped one after another."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from surefoot.errors import EnvError
from surefoot.parts.collectors.contract import NO_LIMIT, Rollouts, require_shape
from surefoot.parts.collectors.journal import Journal
from surefoot.parts.collectors.shard import Start
from surefoot.parts.envs.kinds import EnvFacts
from surefoot.parts.spaces.kinds import Group
from surefoot.parts.spaces.observations import MASK_KEY, Stored
from surefoot.parts.trajectory import Trajectory

MASK_METHOD = "action_masks"
_OLD_API = (
    "The env follows the old Gym API. Gymnasium's reset(seed=None, options=None) returns "
    "(obs, info), and its step returns (obs, reward, terminated, truncated, info)."
)


class Copies:
    def __init__(
        self, envs: Sequence[gym.Env[Any, Any]], lent: Any, facts: EnvFacts, rollouts: Rollouts
    ) -> None:
        """All of `envs` are closed in the end, except the one that was `lent`."""
        self._envs, self._lent, self._facts, self._rollouts = list(envs), lent, facts, rollouts
        self._require_distinct()
        self._is_nested = isinstance(facts.observations.space, Group)
        self._mask_readers = [_mask_reader(env, facts) for env in envs]
        self._steps_left = [NO_LIMIT] * len(envs)
        self._journals = [Journal() for _ in envs]
        self._playing: list[int] = []
        self.restored = [False] * len(envs)
        self.obs = facts.observations.blank((len(envs),), np)
        self.mask: NDArray[np.bool_] | None = None
        self.live = np.zeros(len(envs), bool)

    @property
    def resting(self) -> bool:
        return not self._playing

    def reset(self, starts: list[Start]) -> None:
        self.live[:], self._playing = True, list(range(len(starts)))
        for copy, (seed, limit, saved) in enumerate(starts):
            self.restored[copy] = saved is not None and self._restore(copy, saved)
            if not self.restored[copy]:
                self._steps_left[copy] = limit
                self._start_episode(copy, seed)

    def snapshot(self) -> list[dict[str, Any]]:
        return [
            journal.snapshot() | {"obs": self._digest(copy), "steps_left": self._steps_left[copy]}
            for copy, journal in enumerate(self._journals)
        ]

    def step(self, action: tuple[Any, ...], rows: Trajectory, time: int) -> None:
        actions, rewards = self._facts.actions.members(action), rows.reward[time]
        steps_left, ended = self._steps_left, []
        for copy in self._playing:
            try:
                obs, reward, terminated, truncated, info = self._envs[copy].step(actions[copy])
            except ValueError as error:
                if "(expected 5, got 4)" in str(error):
                    raise EnvError(_OLD_API) from error
                raise
            self._journals[copy].steps.append((action, copy))
            self._store(obs, copy)
            rewards[copy] = reward if isinstance(reward, float) else _number(reward, "The reward")
            for key in self._rollouts.log_info:
                if key in info:
                    rows.info[key][time, copy] = _number(info[key], f"info[{key!r}]")
            steps_left[copy] -= 1
            if terminated or truncated or steps_left[copy] == 0:
                abandoned = not (terminated or truncated)
                rows.terminated[time, copy] = bool(terminated)
                rows.truncated[time, copy] = bool(truncated) or abandoned
                rows.abandoned[time, copy] = abandoned
                ended.append(copy)
            elif self.mask is not None or (info and MASK_KEY in info):
                self._read_mask(copy, obs, info)
        for held, part in zip(rows.next_obs, self.obs, strict=True):
            held[time] = part
        for copy in ended:
            steps_left[copy] = NO_LIMIT
            if self._rollouts.one_episode:
                self._playing.remove(copy)
                self.live[copy] = False
            else:
                self._start_episode(copy, seed=None)

    def take_in(self, other: "Copies") -> None:
        """Go on with the other's copies too, after these."""
        if self.mask is not None or other.mask is not None:
            self.mask = np.concatenate([self._masks(), other._masks()])
        self._playing += [len(self._envs) + copy for copy in other._playing]
        self._envs += other._envs
        self._mask_readers += other._mask_readers
        self._steps_left += other._steps_left
        self._journals += other._journals
        self.restored += other.restored
        self.obs = tuple(map(np.concatenate, zip(self.obs, other.obs, strict=True)))
        self.live = np.concatenate([self.live, other.live])
        self._require_distinct()

    def close(self) -> None:
        for env in self._envs:
            if env is not self._lent:
                env.close()

    def _restore(self, copy: int, saved: dict[str, Any]) -> bool:
        try:
            shown = self._journals[copy].replay(self._envs[copy], self._facts.actions, saved)
        except Exception:  # an env that took another course may refuse the old actions
            return False
        if shown is None:
            return False
        self._store(shown[0], copy)
        self._read_mask(copy, *shown)
        self._steps_left[copy] = saved["steps_left"]
        return self._digest(copy) == saved["obs"]

    def _digest(self, copy: int) -> str:
        return hashlib.sha256(b"".join(part[copy].tobytes() for part in self.obs)).hexdigest()

    def _start_episode(self, copy: int, seed: int | None) -> None:
        self._journals[copy].begin(self._envs[copy], seed)
        try:
            result = self._envs[copy].reset(seed=seed)
        except TypeError as error:
            if "reset() got an unexpected keyword argument" in str(error):
                raise EnvError(_OLD_API) from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise EnvError(_OLD_API)
        if seed is not None:
            self._require_shapes(result[0])
        self._store(result[0], copy)
        self._read_mask(copy, *result)

    def _store(self, obs: Any, copy: int) -> None:
        try:
            if self._is_nested:
                write(self.obs, copy, self._facts.observations.split(obs))
            else:
                self.obs[0][copy] = obs
        except (TypeError, ValueError):
            self._require_shapes(obs)
            raise

    def _require_shapes(self, obs: Any) -> None:
        observations = self._facts.observations
        for leaf, part in zip(observations.leaves.values(), observations.split(obs), strict=True):
            require_shape(np.shape(part), leaf)

    def _read_mask(self, copy: int, obs: Any, info: Any) -> None:
        given = self._mask_readers[copy](obs, info)
        if given is not None:
            self._masks()[copy] = self._facts.actions.flat_mask(given)
        elif self.mask is not None:
            self.mask[copy] = True

    def _masks(self) -> NDArray[np.bool_]:
        if self.mask is None:
            self.mask = np.ones((len(self._envs), self._facts.actions.options), bool)
        return self.mask

    def _require_distinct(self) -> None:
        if len({id(env.unwrapped) for env in self._envs}) < len(self._envs):
            raise EnvError(
                f"{self._rollouts.num_envs} copies of the env are needed, but there is only one. "
                "Pass a function that builds a new env on every call."
            )


def write(stored: Stored, index: Any, parts: Sequence[Any]) -> None:
    for held, part in zip(stored, parts, strict=True):
        held[index] = part


def _mask_reader(env: gym.Env[Any, Any], facts: EnvFacts) -> Callable[[Any, Any], Any]:
    if not facts.may_mask:
        return lambda obs, info: None
    if env.has_wrapper_attr(MASK_METHOD) and callable(method := env.get_wrapper_attr(MASK_METHOD)):
        return lambda obs, info: method()
    if facts.observations.holds_mask:
        return lambda obs, info: obs[MASK_KEY]
    return lambda obs, info: info.get(MASK_KEY)


def _number(value: Any, name: str) -> float:
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError) as error:
        raise EnvError(f"{name} must be one number, but the env gave {value!r}.") from error
