"""One learning step, the same for every algorithm.

It is four compiled programs. Once the batch is weighted, the actor's update, the critic's fit
and the measurements do not need each other, so they compile and run side by side.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from threadpoolctl import ThreadpoolController

from surefoot.maths import trees
from surefoot.maths.statistics import Moments
from surefoot.parts.batch import Tick
from surefoot.parts.critic import Critic, CriticFit, CriticState
from surefoot.parts.estimators import Estimate, Estimator, Transitions
from surefoot.parts.gauge import Gauge, GaugeState
from surefoot.parts.policy import Actor, Policy
from surefoot.parts.trajectory import Trajectory
from surefoot.parts.updates import Update

_LOW_STAKES = 0.1  # advantages below this share of their peak shorten the step
_LEAST_STAKES = 1e-3
_PEAK_FORGETTING = 5.0  # in logs over a whole run, so that early disasters do not stall the rest


class LearnerState(NamedTuple):
    """Everything that learning carries from one update to the next."""

    policy: Policy
    critic_fit: CriticState | None
    replay: Transitions | None
    update: Any
    gauge: GaugeState
    last_step: Actor
    terminates: Array
    """Whether any episode has."""
    peak_advantage: Array
    key: Array

    @property
    def critic(self) -> Critic | None:
        return self.critic_fit.critic if self.critic_fit else None


class Position(NamedTuple):
    """The fields of a `Tick` that come from the budget."""

    number: int
    remaining: float
    planned: float


class _Assessment(NamedTuple):
    estimate: Estimate
    steps: Transitions
    """What the critic is to be fitted on, replayed batches included."""
    normaliser: Moments | None
    terminates: Array
    peak_advantage: Array
    tick: Tick
    fit_key: Array
    next_key: Array


@dataclass(frozen=True)
class Learner:
    estimator: Estimator
    update: Update

    @property
    def gauge(self) -> Gauge:
        return Gauge(self.estimator.whole_episodes)

    def init(self, policy: Policy, blank: Trajectory, rng: np.random.Generator) -> LearnerState:
        """`blank` is a trajectory of the size to come, with no valid row."""
        fit = self.estimator.critic_fit
        critic = fit and fit.create(policy.observation_space, rng)
        return _init(self, policy, critic, blank, rng.integers(2**31, dtype=np.int32))

    def step(
        self,
        state: LearnerState,
        trajectory: Trajectory,
        position: Position,
        measure: bool,
        helpers: Executor,
    ) -> tuple[LearnerState, dict[str, float]]:
        found = _assess(self.estimator, state, trajectory._replace(info={}), position)
        actor, estimate, tick = state.policy.actor, found.estimate, found.tick
        gauge, readings = state.gauge, {}
        fitting = helpers.submit(_fit, self.estimator, state.critic_fit, found)
        if measure:
            reading = helpers.submit(_read, self.gauge, gauge, actor, estimate, tick)
            if self.update.reads_constants:
                tick = tick._replace(constants=_constants(reading.result()[0]))
        with _blas().limit(limits=1):
            actor, update, step, info = _improve(self.update, state.update, actor, estimate, tick)
            info = jax.block_until_ready(info)
        if measure:
            gauge, readings = reading.result()

        policy = replace(state.policy, actor=actor, normaliser=found.normaliser)
        replay = None if state.replay is None else found.steps
        state = LearnerState(
            policy,
            fitting.result(),
            replay,
            update,
            gauge,
            step,
            found.terminates,
            found.peak_advantage,
            found.next_key,
        )
        return state, {name: np.asarray(value).item() for name, value in (info | readings).items()}


@cache
def _blas() -> ThreadpoolController:
    """On matrices this small, BLAS's threads only spin on the core that the critic needs."""
    import_module("scipy.linalg")  # JAX's LAPACK, which must be loaded to be found
    return ThreadpoolController().select(user_api="blas")


def _compiled(function: Callable[..., Any], static: tuple[int, ...] = (0,)) -> Callable[..., Any]:
    """Compiled for each value of its static arguments, in float32 whatever the env uses."""
    program = jax.jit(function, static_argnums=static)

    def call(*arguments: Any) -> Any:
        with jax.enable_x64(False):
            return program(*arguments)

    return call


_read = _compiled(Gauge.read)
_constants = _compiled(GaugeState.constants, static=())


@_compiled
def _init(
    learner: Learner, policy: Policy, critic: Critic | None, blank: Trajectory, seed: Array
) -> LearnerState:
    actor, fit, replay = policy.actor, learner.estimator.critic_fit, None
    if fit and fit.replayed:
        steps = Transitions.of(blank, policy)
        replay = jax.tree.map(lambda leaf: jnp.hstack([leaf] * (1 + fit.replayed)), steps)
    return LearnerState(
        policy,
        None if critic is None else CriticFit.init(critic),
        replay,
        learner.update.init(actor),
        learner.gauge.init(actor),
        trees.scale(0, actor),
        jnp.bool(False),
        jnp.float32(0),
        jax.random.key(seed),
    )


@_compiled
def _assess(
    estimator: Estimator, state: LearnerState, trajectory: Trajectory, position: Position
) -> _Assessment:
    observed = state.policy.observe(trajectory.obs, trajectory.valid)
    # Learning must see the policy that acted, so the normaliser waits until afterwards. The first
    # policy ignores its observations, which lets the first batch warm the normaliser at no cost.
    seen = trees.select(position.number == 0, observed, state.policy)
    key, update_key, fit_key = jax.random.split(state.key, 3)
    number, remaining, planned = map(jnp.asarray, position)
    steps = Transitions.of(trajectory, seen)
    terminates = state.terminates | steps.terminated.any()
    estimate = estimator.given(terminates).estimate(state.critic, steps)
    size = estimate.batch.unit * steps.valid.sum()
    peak = jnp.maximum(size, state.peak_advantage * jnp.exp(-_PEAK_FORGETTING / planned))
    stakes = jnp.where(peak > 0, size / (_LOW_STAKES * peak), 1).clip(_LEAST_STAKES, 1)
    tick = Tick(number, remaining, planned, update_key, state.last_step, stakes)
    if state.replay is not None:
        steps = state.replay.followed_by(steps)
    return _Assessment(estimate, steps, observed.normaliser, terminates, peak, tick, fit_key, key)


@_compiled
def _fit(estimator: Estimator, state: CriticState | None, found: _Assessment) -> CriticState | None:
    if estimator.critic_fit is None or state is None:
        return None
    steps, tick = found.steps, found.tick._replace(key=found.fit_key)
    targets_for = partial(estimator.given(found.terminates).value_targets, steps=steps)
    return estimator.critic_fit.fit(state, steps.features, steps.valid, targets_for, tick)


@_compiled
def _improve(
    update: Update, state: Any, actor: Actor, estimate: Estimate, tick: Tick
) -> tuple[Actor, Any, Actor, dict[str, Array]]:
    batch = estimate.batch
    moved, next_state, info = update.apply(state, actor, batch, tick)
    step = trees.add_scaled(moved, -1, actor)
    length = trees.dot(step, step)
    finite = jnp.isfinite(length)
    unmoved = (actor, state, trees.scale(0, actor))
    moved, state, step = trees.select(finite, (moved, next_state, step), unmoved)
    info |= {
        "gamma": jnp.asarray(estimate.gamma),
        "objective": estimate.objective,
        "explained_variance": estimate.explained_variance,
        "kl": batch.kl(actor, moved),
        "entropy": batch.mean(actor(batch.features).entropy()),
        "skipped": ~finite | (length == 0),
    }
    return moved, state, step, info
