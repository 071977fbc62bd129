"""A Gymnasium vector env, in any of its autoreset modes."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from jax import Array

from surefoot.envs.observations import MASK_KEY, MASK_METHOD
from surefoot.envs.sources import GymVectorEnv, VectorEnvSource
from surefoot.rollout.collector import RolloutSpec, episode_flags, find_mask
from surefoot.rollout.host_collector import EpisodeStart, write_obs
from surefoot.rollout.trajectory import Trajectory


class VectorEnvs:
    """All envs step on every call, so those that are finished or being reset give invalid rows.

    One env cannot be reset alone, so limits apply only where each plays one episode.
    """

    def __init__(self, source: VectorEnvSource, rollout: RolloutSpec) -> None:
        self._source, self._spec, self._rollout = source, source.spec, rollout
        self._env: GymVectorEnv | None = None
        self.obs = source.spec.observations.blank((rollout.num_envs,), np)
        self.mask: np.ndarray | None = None
        self.live = np.zeros(rollout.num_envs, bool)
        self.restored = [False] * rollout.num_envs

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
            self._env = remake(len(seeds), seeds[0]) if remake else self._source.first
        inner: Any = self._env.unwrapped
        # Until Gymnasium 1.4, one vector env could overwrite another's metadata.
        declared = self._env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(inner, "autoreset_mode", declared))
        wraps_singles = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        has_method = wraps_singles and inner.call("has_wrapper_attr", MASK_METHOD)[0]
        self._mask_method = (lambda: list(inner.call(MASK_METHOD))) if has_method else None
        seed: Any = seeds if wraps_singles else seeds[0]
        obs, info = self._env.reset(seed=seed if self._source.seeds_on_reset else None)
        observations = self._spec.observations
        observations.require_shapes(np.shape(part)[1:] for part in observations.split(obs))
        self._steps_left = np.array([start.limit for start in starts]) * self._rollout.one_episode
        self.live[:] = True
        self._observe(obs, info, self.live)

    def step(self, action: tuple[Array, ...], rows: Trajectory, time: int) -> None:
        assert self._env is not None
        observations, live = self._spec.observations, self.live
        obs, reward, terminated, truncated, info = self._env.step(self._spec.actions.member(action))
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        ended, self._steps_left = terminated | truncated, self._steps_left - 1
        rows.reward[time] = np.where(live, np.reshape(reward, -1), 0)
        rows.terminated[time], rows.truncated[time], rows.abandoned[time] = episode_flags(
            live, terminated, truncated, at_limit=self._steps_left == 0
        )
        write_obs(rows.next_obs, time, observations.split(obs))
        same_step = self._mode is AutoresetMode.SAME_STEP
        self._log(info, live & ~(ended & same_step), rows, time)
        if same_step and ended.any():
            self._log(info.get("final_info", {}), live & ended, rows, time)
            for index in np.flatnonzero(ended):
                final = observations.split(info["final_obs"][index])
                write_obs(rows.next_obs, (time, index), final)

        if self._rollout.one_episode:
            self.live = live & ~(ended | rows.abandoned[time])
        elif self._mode is AutoresetMode.NEXT_STEP:
            self.live = ~ended
        self._observe(obs, info, ~ended | same_step)
        if self._mode is AutoresetMode.DISABLED and ended.any():
            self._observe(*self._env.reset(options={"reset_mask": ended}), ended)

    def close(self) -> None:
        if self._env is not None and self._env is not self._source.first:
            self._env.close()

    def _observe(self, obs: Any, info: dict[str, Any], acting: np.ndarray) -> None:
        """Only the `acting` envs take their masks from here: a final one may allow nothing."""
        write_obs(self.obs, ..., self._spec.observations.split(obs))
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
                rows.info[key][time, given] = np.reshape(info[key], -1)[given]


def _entry(batched: Any, index: int) -> Any:
    """One env's part of a batched value. In `info`, `_key` only says which envs have `key`."""
    if isinstance(batched, dict):
        return {key: _entry(part, index) for key, part in batched.items() if key[0] != "_"}
    if isinstance(batched, tuple):
        return tuple(_entry(part, index) for part in batched)
    return batched[index]
