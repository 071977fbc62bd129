"""Rollouts of a pure-JAX env, as pure functions."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.errors import EnvError, SettingError, suggestion
from surefoot.maths import trees
from surefoot.maths.sharding import spread
from surefoot.parts.collectors.contract import (
    NO_LIMIT,
    Roaming,
    Rollouts,
    action_noise,
    blank_memory,
    padding,
    require_shape,
)
from surefoot.parts.envs.kinds import DeviceSource
from surefoot.parts.policy import Decision, Moment, Policy
from surefoot.parts.spaces.kinds import nested
from surefoot.parts.spaces.observations import MASK_KEY, Stored
from surefoot.parts.trajectory import Trajectory


class Episode(NamedTuple):
    """The episode in flight in one env copy."""

    obs: Stored
    mask: Array | None
    memory: Array | None
    state: Any
    age: Array
    limit: Array
    playing: Array


class Scan:
    def __init__(
        self, source: DeviceSource, rollouts: Rollouts, anywhere: Callable[[Array], Any] = jnp.any
    ) -> None:
        """`anywhere` says whether any copy needs some work. It may always say True, at a cost in
        work, so that the loop waits for no answer from the host or from other devices."""
        self._env, self._facts, self._rollouts = source.env, source.facts, rollouts
        self._anywhere = anywhere

    def start(self, seeds: Array, limits: Array) -> tuple[Episode, Array]:
        def start_copy(seed: Array, limit: Array) -> tuple[Episode, Array]:
            # The actions' keys fold in small numbers, so this one is apart from them.
            key = jax.random.fold_in(jax.random.key(seed), np.uint32(2**32 - 1))
            key, reset_key = jax.random.split(key)
            return self._new_episode(reset_key)._replace(limit=limit), jax.random.key_data(key)

        return jax.vmap(start_copy)(seeds, limits)

    def play(
        self,
        steps: Array | None,
        policy: Policy,
        episodes: Episode,
        keys: Array,
        seeds: Array,
        count: Array,
        roaming: Roaming,
    ) -> tuple[Episode, Array, Trajectory]:
        """With no `steps`, the whole length."""
        last = self._rollouts.length if steps is None else steps
        episodes, keys, seeds = spread((episodes, keys, seeds), axis=0)
        keys = jax.random.wrap_key_data(keys)
        # Random numbers cost far less in bulk than inside the loop.
        noise = action_noise(self._facts.actions, self._rollouts, seeds, count, roaming)
        shape = (self._rollouts.length + 1, 2)
        drawn = jax.vmap(lambda key: jax.random.split(key, shape), out_axes=2)(keys)

        def unfinished(carry: tuple[Array, Episode, Trajectory]) -> Array:
            time, episodes, _ = carry
            wanted = self._anywhere(episodes.playing) if self._rollouts.one_episode else True
            return time < last if wanted is True else (time < last) & wanted

        def advance(carry: tuple[Array, Episode, Trajectory]) -> tuple[Array, Episode, Trajectory]:
            time, episodes, rows = carry
            step_keys, reset_keys = drawn[time]
            moment = Moment(episodes.obs, episodes.mask, episodes.memory, *trees.take(noise, time))
            episodes, row = jax.vmap(self._step)(step_keys, episodes, policy.decide(moment))
            if not self._rollouts.one_episode:
                restarted = partial(jax.vmap(self._restart_if_ended), reset_keys, episodes)
                if (wanted := self._anywhere(row.ended)) is True:
                    episodes = restarted()
                else:
                    episodes = jax.lax.cond(wanted, restarted, lambda: episodes)
            row = row._replace(correlation=trees.take(rows.correlation, time))
            rows = jax.tree.map(lambda held, new: held.at[time].set(new), rows, row)
            return time + 1, episodes, rows

        rows = spread(padding(self._facts, self._rollouts, jnp, roaming), axis=1)
        _, episodes, rows = jax.lax.while_loop(unfinished, advance, (jnp.int32(0), episodes, rows))
        return episodes, jax.random.key_data(drawn[-1, 0]), spread(rows, axis=1)

    def _new_episode(self, key: Array) -> Episode:
        obs, state = self._env.reset(key)
        # A loop's state must keep its types, but envs often reset a float to the integer 0.
        actions = self._facts.actions
        action = nested(actions.space, iter(actions.decode(actions.blank((), np))))
        stepped = jax.eval_shape(self._env.step, key, state, action)
        if len(stepped) != 6:
            raise EnvError(
                "A pure-JAX env's step must return (obs, state, reward, terminated, truncated, "
                f"info), but this one returns {len(stepped)} values."
            )
        if MASK_KEY in stepped[5] and actions.choices and not self._facts.may_mask:
            raise EnvError(
                f"A pure-JAX env's reset has no info, so info[{MASK_KEY!r}] would miss the first "
                "step. Give the env a method action_masks(state) instead."
            )
        state = jax.tree.map(_widened, state, stepped[1])
        memory = blank_memory(self._rollouts, (), jnp)
        counters = jnp.int32(0), jnp.int32(NO_LIMIT), jnp.bool(True)
        return Episode(self._stored(obs), self._mask(obs, state), memory, state, *counters)

    def _restart_if_ended(self, key: Array, episode: Episode) -> Episode:
        return trees.select(episode.playing, episode, self._new_episode(key))

    def _step(self, key: Array, episode: Episode, decision: Decision) -> tuple[Episode, Trajectory]:
        action = nested(self._facts.actions.space, iter(decision.action))
        obs, state, reward, terminated, truncated, info = self._env.step(key, episode.state, action)
        age, valid = episode.age + 1, episode.playing
        terminated, truncated = _scalar(terminated, bool), _scalar(truncated, bool)
        if self._facts.time_limit is not None:
            truncated |= age >= self._facts.time_limit
        abandoned = (age == episode.limit) & ~(terminated | truncated)
        row = Trajectory(
            obs=episode.obs,
            action=decision.sample,
            reward=jnp.where(valid, _scalar(reward, float), 0),
            next_obs=trees.select(valid, self._stored(obs), episode.obs),
            terminated=valid & terminated,
            truncated=valid & (truncated | abandoned),
            abandoned=valid & abandoned,
            valid=valid,
            info={name: _logged(info, name) for name in self._rollouts.log_info},
            mask=episode.mask,
            memory=episode.memory,
            next_memory=decision.memory,
        )
        state, playing = jax.tree.map(_widened, state, episode.state), valid & ~row.ended
        mask = trees.select(playing, self._mask(obs, state), episode.mask)
        return Episode(row.next_obs, mask, decision.memory, state, age, episode.limit, playing), row

    def _stored(self, obs: Any) -> Stored:
        observations, stored = self._facts.observations, []
        blank, parts = observations.blank((), np), map(jnp.asarray, observations.split(obs))
        for leaf, held, part in zip(observations.leaves.values(), blank, parts, strict=True):
            if part.size == 1 == math.prod(leaf.shape):
                part = part.reshape(leaf.shape)
            require_shape(part.shape, leaf)
            stored.append(part.astype(held.dtype))
        return tuple(stored)

    def _mask(self, obs: Any, state: Any) -> Array | None:
        if not self._facts.may_mask:
            return None
        method = getattr(self._env, "action_masks", None)
        return self._facts.actions.flat_mask(method(state) if method else obs[MASK_KEY], xp=jnp)


def _widened(leaf: Any, other: Any) -> Array:
    return jnp.asarray(leaf).astype(jnp.result_type(leaf, other.dtype))


def _scalar(value: Any, dtype: type) -> Array:
    return jnp.asarray(value).astype(dtype).reshape(())


def _logged(info: Mapping[str, Any], name: str) -> Array:
    if name not in info:
        raise SettingError(f"log_info: the env's info has no {name!r}.{suggestion(name, info)}")
    return _scalar(info[name], float)
