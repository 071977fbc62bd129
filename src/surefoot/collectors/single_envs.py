"""A batch of single Gymnasium envs, stepped one after another."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from surefoot.collectors.action_log import ActionLog
from surefoot.collectors.collector import NO_LIMIT, Restored, RolloutSpec, episode_flags, find_mask
from surefoot.collectors.host_collector import EpisodeStart, write_obs
from surefoot.collectors.step_values import flags, logged, numbers
from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.inspection import mark_playing, mask_reader
from surefoot.envs.observations import MASK_KEY
from surefoot.envs.sources import EnvSpec, GymEnv
from surefoot.envs.spaces import Box, Discrete, Space
from surefoot.errors import EnvError

_OLD_API = (
    "The env follows the old Gym API. Gymnasium's reset(seed=None, options=None) returns "
    "(obs, info), and its step returns (obs, reward, terminated, truncated, info)."
)


class _Slot:
    """One env and what is tracked of it."""

    def __init__(self, env: GymEnv) -> None:
        self.env, self.log, self.steps_left = env, ActionLog(), NO_LIMIT
        self.mask_method: Callable[[], Any] | None = None


class SingleEnvs:
    def __init__(
        self,
        envs: Sequence[GymEnv],
        keep_open: GymEnv | None,
        spec: EnvSpec,
        rollout: RolloutSpec,
        before_reset: Callable[[], None] | None = None,
    ) -> None:
        self._before_reset = before_reset
        self._slots, self._keep_open = list(map(_Slot, envs)), keep_open
        self._spec, self._rollout = spec, rollout
        self._require_distinct()
        for env in envs:
            mark_playing(env, True)
        self._is_plain = _plain_check(spec.observations.space)
        self._playing: list[int] = []
        self.restored = [Restored.NO] * len(envs)
        self.obs = spec.observations.blank((len(envs),), np)
        self.mask: np.ndarray | None = None
        self.live = np.zeros(len(envs), bool)

    @property
    def is_finished(self) -> bool:
        return not self._playing

    def reset(self, starts: list[EpisodeStart]) -> None:
        self.live[:], self._playing = True, list(range(len(starts)))
        for index, (seed, limit, saved) in enumerate(starts):
            self.restored[index] = self._restore(index, saved) if saved else Restored.NO
            if not self.restored[index]:
                self._slots[index].steps_left = limit
                self._start_episode(index, seed)

    def snapshot(self) -> list[dict[str, Any]]:
        return [
            slot.log.snapshot(slot.env)
            | {"obs": self._digest(index), "steps_left": slot.steps_left}
            for index, slot in enumerate(self._slots)
        ]

    def step(self, action: tuple[Array, ...], rows: Trajectory, time: int) -> None:
        actions, rewards, ended = self._spec.actions.members(action), rows.reward[time], []
        for index in self._playing:
            slot = self._slots[index]
            try:
                obs, reward, terminated, truncated, info = slot.env.step(actions[index])
            except ValueError as error:
                if "(expected 5, got 4)" in str(error):
                    raise EnvError(_OLD_API) from error
                raise
            slot.log.steps.append((action, index))
            if terminated is not False or truncated is not False:
                terminated, truncated = (
                    flags(terminated, "terminated"),
                    flags(truncated, "truncated"),
                )
            if obs is not None or not terminated:  # nothing is read of a terminal observation
                self._store(obs, index)
            if not isinstance(reward, float):
                is_number = isinstance(reward, int | np.integer | np.floating)
                reward = float(reward if is_number else numbers(reward, "The reward"))
            rewards[index] = reward
            slot.log.total_reward += reward
            for key in self._rollout.log_info:
                if info and key in info:
                    rows.info[key][time, index] = logged(info[key], key)
            slot.steps_left -= 1
            if terminated or truncated or slot.steps_left == 0:
                ending = episode_flags(True, np.bool_(terminated), np.bool_(truncated), True)
                at = time, index
                rows.terminated[at], rows.truncated[at], rows.abandoned[at] = ending
                ended.append(index)
            elif slot.mask_method or self.mask is not None or (info and MASK_KEY in info):
                self._read_mask(index, obs, info or {})
        write_obs(rows.next_obs, time, self.obs)
        for index in ended:
            self._slots[index].steps_left = NO_LIMIT
            if self._rollout.one_episode:
                self._playing.remove(index)
                self.live[index] = False
            else:
                self._start_episode(index, seed=None)

    def extend(self, other: Self) -> None:
        """Take over the other's envs, after these."""
        if self.mask is not None or other.mask is not None:
            self.mask = np.concatenate([self._masks(), other._masks()])
        self._playing += [len(self._slots) + index for index in other._playing]
        self._slots += other._slots
        self.restored += other.restored
        self.obs = jax.tree.map(lambda *both: np.concatenate(both), self.obs, other.obs)
        self.live = np.concatenate([self.live, other.live])
        self._require_distinct()

    def close(self) -> None:
        for slot in self._slots:
            mark_playing(slot.env, False)
        for slot in self._slots:
            if slot.env is not self._keep_open:
                slot.env.close()

    def _restore(self, index: int, saved: dict[str, Any]) -> Restored:
        slot = self._slots[index]
        try:
            reached = slot.log.replay(slot.env, self._spec.actions, saved)
        except Exception:  # an env that took another course may refuse the old actions
            return Restored.NO
        if reached is None:
            return Restored.NO
        self._observe_start(index, *reached)
        slot.steps_left = saved["steps_left"]
        if self._digest(index) != saved["obs"]:
            return Restored.NO
        return Restored.EXACTLY if slot.log.is_exact(slot.env, saved) else Restored.ROUGHLY

    def _digest(self, index: int) -> str:
        parts = (part[index] for part in self.obs)
        with np.errstate(over="ignore"):
            rounded = [each.astype("f4") if each.dtype == "f8" else each for each in parts]
        return hashlib.sha256(b"".join(each.tobytes() for each in rounded)).hexdigest()

    def _start_episode(self, index: int, seed: int | None) -> None:
        if self._before_reset:
            self._before_reset()
        slot = self._slots[index]
        slot.log.begin(slot.env, seed)
        try:
            result = slot.env.reset(seed=seed)
        except TypeError as error:
            if "reset() got an unexpected keyword argument" in str(error):
                raise EnvError(_OLD_API) from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise EnvError(_OLD_API)
        self._observe_start(index, *result)

    def _observe_start(self, index: int, obs: Any, info: dict[str, Any]) -> None:
        if self._spec.may_mask:
            self._slots[index].mask_method = mask_reader(self._slots[index].env)
        self._store(obs, index)
        self._read_mask(index, obs, info)

    def _store(self, obs: Any, index: int) -> None:
        if self._is_plain(obs):
            self.obs[0][index] = obs
        else:
            write_obs(self.obs, index, self._spec.observations.from_env(obs))

    def _read_mask(self, index: int, obs: Any, info: dict[str, Any]) -> None:
        given = find_mask(self._spec, self._slots[index].mask_method, obs, info)
        if given is not None:
            self._masks()[index] = self._spec.actions.flat_mask(given)
        elif self.mask is not None:
            self.mask[index] = True

    def _masks(self) -> np.ndarray:
        if self.mask is None:
            self.mask = np.ones((len(self._slots), self._spec.actions.options), bool)
        return self.mask

    def _require_distinct(self) -> None:
        if len({id(slot.env.unwrapped) for slot in self._slots}) < len(self._slots):
            raise EnvError(
                f"{self._rollout.num_envs} copies of the env are needed, but there is only one. "
                "Pass a function that builds a new env on every call."
            )


def _plain_check(space: Space) -> Callable[[Any], object]:
    """A quick test for the usual observations, which can be stored as they are."""
    if isinstance(space, Box):
        shape = space.shape
        return lambda obs: type(obs) is np.ndarray and obs.shape == shape and obs.dtype.kind == "f"
    if isinstance(space, Discrete) and not space.shape:
        return lambda obs: isinstance(obs, int | np.integer) and -(2**31) < obs < 2**31
    return lambda obs: False
