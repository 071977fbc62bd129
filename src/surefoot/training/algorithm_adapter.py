"""How the loop builds and updates any algorithm's state, of which it knows only `policy`."""

from dataclasses import dataclass, field, is_dataclass, replace
from numbers import Number
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.algorithms.batch import Transitions
from surefoot.algorithms.protocol import Algorithm, Diagnostics, Executor, Progress
from surefoot.collectors.collector import blank_trajectory
from surefoot.collectors.trajectory import Trajectory
from surefoot.errors import SettingError
from surefoot.io import schema
from surefoot.math import trees
from surefoot.math.arrays import LARGEST
from surefoot.math.random_streams import Stream, generator
from surefoot.policies.networks import Activation
from surefoot.policies.policy import Policy
from surefoot.training.plan import Plan
from surefoot.training.warm_start import WarmStart, part_way
from surefoot.user_code import parameters_of

_LOOPS_OWN = (
    *("update", "step", "seconds", "episodes", "episode_return", "episode_length", "reward"),
    *("eval_return", "target_check"),
)


def initial_state(
    plan: Plan, warm_start: WarmStart | None, activation: Activation | None = None
) -> Any:
    settings, spec = plan.settings, plan.spec
    rng = generator(settings.seed, Stream.WEIGHTS)
    network: dict[str, Any] = {"lstm_size": settings.lstm_size or 0, "module": plan.actor_module}
    network["activation"] = (
        activation or (warm_start.policy if warm_start else plan.traits).activation
    )
    network["privileged"] = spec.privileged
    policy = Policy.create(spec.visible, spec.actions, settings.hidden or (), rng, **network)
    if warm_start:
        policy = warm_start.into(policy)
    with jax.enable_x64(False):
        example = for_learning(policy, blank_trajectory(spec, plan.rollout, np))
        state = plan.algorithm.init(jax.device_put(policy), example, rng)
    leaves = jax.tree.leaves(state)
    has_arrays = all(isinstance(leaf, jax.Array | np.ndarray | Number) for leaf in leaves)
    if not (isinstance(getattr(state, "policy", None), Policy) and has_arrays):
        raise SettingError(
            "The algorithm's init must return a pytree of arrays with a field `policy`, such as a "
            f"NamedTuple, but it returned {type(state).__name__}."
        )
    critic = getattr(state, "critic", None)
    if warm_start and critic is not None and schema.fits(critic, warm_start.critic):
        state = with_fields(state, critic=schema.filled(critic, warm_start.critic))
    return state


def for_learning(policy: Policy, trajectory: Trajectory) -> Trajectory:
    """In float32, as algorithms work, with no two distinct observations made one by rounding."""
    if isinstance(trajectory.reward, np.ndarray):
        policy = replace(policy, **jax.device_get(policy.statistics))
        reward = trajectory.reward.clip(-LARGEST, LARGEST).astype(np.float32)
        trajectory = trajectory._replace(reward=reward)
    elif not (policy.shifts or trajectory.reward.dtype != np.float32):
        return trajectory
    obs, next_obs = map(policy.shift, (trajectory.obs, trajectory.next_obs))
    return trajectory._replace(obs=obs, next_obs=next_obs)


def with_fields(state: Any, **changes: object) -> Any:
    return replace(state, **changes) if is_dataclass(type(state)) else state._replace(**changes)


def with_part_of_step(old: Any, new: Any, share: float) -> Any:
    """The new state, but with an actor that has come only this share of the way."""
    actor, step = part_way(old.policy.actor, new.policy.actor, share)
    shortened = {"last_step": step} if hasattr(new, "last_step") else {}
    return with_fields(new, policy=replace(new.policy, actor=actor), **shortened)


def staged(algorithm: Algorithm[Any]) -> Any:
    has_stages = "executor" in parameters_of(algorithm.update)
    return algorithm if has_stages else _WholeUpdate(algorithm, id(algorithm))


@dataclass(frozen=True)
class _WholeUpdate:
    """Compiles an `update` that has no stages as one program."""

    algorithm: Algorithm[Any] = field(compare=False)  # it may not be hashable
    algorithm_id: int

    def update(self, *arguments: Any, executor: Executor) -> tuple[Any, Diagnostics]:
        return executor.run(_WholeUpdate._guarded, self, *arguments)

    def _guarded(
        self, state: Any, trajectory: Trajectory, progress: Progress, *replayed: Trajectory
    ) -> tuple[Any, Diagnostics]:
        """Skips a step that is not finite, and adds the diagnostics that findings read."""
        trajectory, replayed = trees.shard((trajectory, replayed), axis=1)
        moved, diagnostics = self.algorithm.update(state, trajectory, progress, *replayed)
        shapes = [jax.tree.map(jnp.shape, each) for each in (state, moved)]
        if jax.tree.flatten(shapes[0]) != jax.tree.flatten(shapes[1]):
            raise SettingError(
                "The algorithm's update must return a state with the structure and shapes of the "
                f"one that it was given, {shapes[0]}, but it returned {shapes[1]}."
            )
        for name, value in diagnostics.items():
            if jnp.ndim(value) or name in _LOOPS_OWN:
                raise SettingError(
                    f"The algorithm's diagnostic {name!r} must be a scalar, and cannot be named "
                    f"any of {', '.join(_LOOPS_OWN)}."
                )
        actor = state.policy.actor
        length = trees.squared_norm(optax.tree.sub(moved.policy.actor, actor))
        moved = optax.tree.where(jnp.isfinite(length), moved, state)
        batch = Transitions.of(trajectory, state.policy).weighted(trajectory.reward)
        measured = {
            "kl": batch.kl(actor, moved.policy.actor),
            "entropy": batch.mean(actor(batch.features).entropy()),
            "skipped": ~jnp.isfinite(length) | (length == 0),
        }
        return moved, measured | dict(diagnostics)
