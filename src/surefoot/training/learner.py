"""One compiled learning step, the same for every algorithm."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.maths import trees
from surefoot.parts.batch import Tick
from surefoot.parts.estimators import Estimator
from surefoot.parts.policy import Policy
from surefoot.parts.trajectory import Trajectory
from surefoot.parts.updates import Update


class LearnerState(NamedTuple):
    """Everything that learning carries from one update to the next."""

    policy: Policy
    estimator: Any
    update: Any
    updates: Array
    key: Array


@dataclass(frozen=True)
class Learner:
    estimator: Estimator
    update: Update

    def init(self, policy: Policy, rng: np.random.Generator) -> LearnerState:
        with jax.enable_x64(False):
            estimator = self.estimator.init(policy.observation_space, rng)
            return _init(self, policy, estimator, rng.integers(2**31, dtype=np.int32))

    def step(
        self, state: LearnerState, trajectory: Trajectory, remaining: float
    ) -> tuple[LearnerState, dict[str, float]]:
        """Learn from a trajectory, with the share `remaining` of the budget left before it."""
        # The user's env may want float64; the networks never do.
        with jax.enable_x64(False):
            state, info = _step(self, state, trajectory._replace(info={}), np.float32(remaining))
        return state, {name: np.asarray(value).item() for name, value in info.items()}


@partial(jax.jit, static_argnums=0)
def _init(learner: Learner, policy: Policy, estimator: Any, seed: Array) -> LearnerState:
    update = learner.update.init(policy.actor)
    return LearnerState(policy, estimator, update, jnp.int32(0), jax.random.key(seed))


@partial(jax.jit, static_argnums=0)
def _step(
    learner: Learner, state: LearnerState, trajectory: Trajectory, remaining: Array
) -> tuple[LearnerState, dict[str, Array]]:
    key, estimator_key, update_key = jax.random.split(state.key, 3)
    trajectory = trajectory._replace(reward=trajectory.reward.astype(jnp.float32))
    observed = state.policy.observe(trajectory.obs, trajectory.valid)
    # Learning must see the policy that acted, so the normaliser waits until afterwards. The first
    # policy ignores its observations, which lets the first batch warm the normaliser at no cost.
    policy = trees.select(state.updates == 0, observed, state.policy)

    batch, estimator, estimator_info = learner.estimator.estimate(
        state.estimator, policy, trajectory, Tick(state.updates, remaining, estimator_key)
    )
    actor, update, update_info = learner.update.apply(
        state.update, policy.actor, batch, Tick(state.updates, remaining, update_key)
    )
    finite = jnp.isfinite(trees.dot(actor, actor))
    actor = trees.select(finite, actor, policy.actor)
    update = trees.select(finite, update, state.update)

    info = {
        "kl": batch.kl(policy.actor, actor),
        "entropy": batch.mean(policy.actor(batch.features).entropy()),
        "skipped": ~finite | (update_info["step_size"] == 0),
        **estimator_info,
        **update_info,
    }
    policy = eqx.tree_at(lambda each: each.actor, observed, actor)
    return LearnerState(policy, estimator, update, state.updates + 1, key), info
