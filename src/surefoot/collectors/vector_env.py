"""A Gymnasium vector env, in any of its autoreset modes."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from jax import Array

from surefoot.collectors.collector import Restored, RolloutSpec, episode_flags, find_mask
from surefoot.collectors.host_collector import EpisodeStart, write_obs
from surefoot.collectors.step_values import flags, logged, numbers
from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.inspection import has_sub_envs, mark_playing, mask_reader
from surefoot.envs.observations import MASK_KEY, StoredObs
from surefoot.envs.sources import GymEnv, GymVectorEnv, VectorEnvSource
from surefoot.errors import EnvError
from surefoot.math.trees import take


class _CopyFinalObservation(gym.Wrapper[Any, Any, Any, Any]):
    """In same-step mode, Gymnasium keeps it uncopied over a reset that may reuse its buffer."""

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            obs = deepcopy(obs)
        return obs, reward, terminated, truncated, info


class VectorEnvs:
    """All envs step on every call, so those that are finished or being reset give invalid rows.

    One env cannot be reset alone, so limits apply only where each plays one episode.
    """

    def __init__(self, source: VectorEnvSource, rollout: RolloutSpec) -> None:
        self._source, self._spec, self._rollout = source, source.spec, rollout
        self._env: GymVectorEnv | None = None
        self._sub_envs: list[GymEnv] = []
        self.obs = source.spec.observations.blank((rollout.num_envs,), np)
        self.mask: np.ndarray | None = None
        self.live = np.zeros(rollout.num_envs, bool)
        self.restored = [Restored.NO] * rollout.num_envs

    @property
    def is_finished(self) -> bool:
        return self._rollout.one_episode and not self.live.any()

    def snapshot(self) -> list[dict[str, Any]]:
        """A vector env keeps its envs' generators to itself, so no episode can be replayed."""
        return [{} for _ in self.restored]

    def reset(self, starts: list[EpisodeStart]) -> None:
        seeds = [start.seed for start in starts]
        if self._env is None:
            remake = self._source.remake
            # With a seed of its own, an episode is the same whichever others are played beside it.
            first_seeds = seeds if self._rollout.one_episode else seeds[0]
            self._env = remake(len(seeds), first_seeds) if remake else self._source.first
            mark_playing(self._env, True)
        inner: Any = self._env.unwrapped
        # Until Gymnasium 1.4, one vector env could overwrite another's metadata.
        declared = self._env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(inner, "autoreset_mode", declared))
        if self._mode is AutoresetMode.SAME_STEP and isinstance(inner, SyncVectorEnv):
            self._sub_envs = self._sub_envs or inner.envs
            inner.envs = list(map(_CopyFinalObservation, self._sub_envs))
        seed: Any = seeds if has_sub_envs(self._env) else seeds[0]
        obs, info = self._env.reset(seed=seed if self._source.seeds_on_reset else None)
        self._mask_method = mask_reader(self._env) if self._spec.may_mask else None
        self._steps_left = np.array([start.limit for start in starts]) * self._rollout.one_episode
        self.live[:] = True
        self._observe(obs, info, self.live)

    def step(self, action: tuple[Array, ...], rows: Trajectory, time: int) -> None:
        assert self._env is not None
        live, batch = self.live, self.live.shape
        obs, reward, terminated, truncated, info = self._env.step(self._spec.actions.member(action))
        terminated = flags(terminated, "terminated", batch)
        truncated, info = flags(truncated, "truncated", batch), self._batched(info)
        ended, self._steps_left = terminated | truncated, self._steps_left - 1
        rows.reward[time] = np.where(live, numbers(reward, "The reward", batch), 0)
        rows.terminated[time], rows.truncated[time], rows.abandoned[time] = episode_flags(
            live, terminated, truncated, at_limit=self._steps_left == 0
        )
        stored = self._spec.observations.from_env(obs, batch)
        write_obs(rows.next_obs, time, stored)
        same_step = self._mode is AutoresetMode.SAME_STEP
        self._log(info, live & ~(ended & same_step), rows, time)
        if same_step and ended.any():
            self._log(info.get("final_info", {}), live & ended, rows, time)
            if "final_obs" not in info:
                raise EnvError("A vector env in same-step mode must give info['final_obs'].")
            for index in np.flatnonzero(ended).tolist():
                if (final := info["final_obs"][index]) is not None or not terminated[index]:
                    write_obs(rows.next_obs, (time, index), self._final_obs(final, index, stored))

        if self._rollout.one_episode:
            self.live = live & ~(ended | rows.abandoned[time])
        elif self._mode is AutoresetMode.NEXT_STEP:
            self.live = ~ended
        self._observe(obs, info, ~ended | same_step, stored)
        if self._mode is AutoresetMode.DISABLED and ended.any():
            self._observe(*self._env.reset(options={"reset_mask": ended}), ended)

    def close(self) -> None:
        if self._env is None:
            return
        mark_playing(self._env, False)
        if self._sub_envs:
            vars(self._env.unwrapped)["envs"] = self._sub_envs
        if self._env is not self._source.first:
            self._env.close()

    def _final_obs(self, given: Any, index: int, after_reset: StoredObs) -> StoredObs:
        final = self._spec.observations.from_env(given)
        # An env in another process may have overwritten it as it reset. The one before is nearest.
        assert self._env is not None
        is_lost = (
            isinstance(self._env.unwrapped, AsyncVectorEnv) and self._spec.observations.box_size
        )
        if is_lost and all(map(np.array_equal, final, take(after_reset, index), strict=True)):
            return take(self.obs, index)
        return final

    def _batched(self, info: Any) -> dict[str, Any]:
        """Gymnasium's own form, from the list that `DictInfoToList` gives."""
        if isinstance(info, dict):
            return info
        assert self._env is not None
        batched: dict[str, Any] = {}
        for index, each in enumerate(info):
            batched = self._env._add_info(batched, each, index)
        return batched

    def _observe(self, obs: Any, info: Any, acting: np.ndarray, stored: StoredObs = ()) -> None:
        """Only the `acting` envs take their masks from here: a final one may allow nothing."""
        write_obs(self.obs, ..., stored or self._spec.observations.from_env(obs, acting.shape))
        info = self._batched(info)
        given = find_mask(self._spec, self._mask_method, obs, info)
        if given is None and self.mask is None:
            return
        actions = self._spec.actions
        masks = np.ones((len(acting), actions.options), bool)
        has_mask = acting & (given is not None)
        if given is info.get(MASK_KEY):
            has_mask &= info.get(f"_{MASK_KEY}", True)
        if isinstance(given, np.ndarray) and given.dtype != object:
            masks[has_mask] = actions.flat_mask(given, (len(acting),))[has_mask]
        else:
            for index in np.flatnonzero(has_mask).tolist():
                masks[index] = actions.flat_mask(_entry(given, index))
        # An env that waits to be reset may take any action, and any other keeps its mask.
        if self.mask is not None and self._mode is not AutoresetMode.NEXT_STEP:
            masks[~acting] = self.mask[~acting]
        self.mask = masks

    def _log(self, info: dict[str, Any], envs: np.ndarray, rows: Trajectory, time: int) -> None:
        for key in self._rollout.log_info:
            if key in info:
                given = envs & info.get(f"_{key}", True)
                values = np.asarray(info[key])[given]
                rows.info[key][time, given] = logged(values, key, values.shape[:1])


def _entry(batched: Any, index: int) -> Any:
    """One env's part of a batched value. In `info`, `_key` only says which envs have `key`."""
    if isinstance(batched, dict):
        return {key: _entry(part, index) for key, part in batched.items() if key[0] != "_"}
    if isinstance(batched, tuple):
        return tuple(_entry(part, index) for part in batched)
    return batched[index]
