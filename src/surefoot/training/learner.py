"""One learning step, the same for every algorithm.

It is four compiled programs. Once the batch is weighted, the actor's update, the critic's fit
and the measurements do not need each other, so they compile and run side by side. Nothing waits
for the critic until the next batch is in, so its fit overlaps the rollout too.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.maths import trees
from surefoot.maths.sharding import spread
from surefoot.parts.actor import Actor
from surefoot.parts.batch import Constants, Tick
from surefoot.parts.critic import Critic, CriticFit, CriticState
from surefoot.parts.estimators import Estimate, Estimator, Transitions
from surefoot.parts.gauge import Gauge, GaugeState
from surefoot.parts.networks.network import Network
from surefoot.parts.policy import Policy
from surefoot.parts.stakes import stakes_and_peak
from surefoot.parts.trajectory import Trajectory
from surefoot.parts.updates import Update
from surefoot.training.compiling import compiled, seed_by_seed


class History(NamedTuple):
    """What earlier batches have left behind."""

    replay: Transitions | None
    terminates: Array
    """Whether any episode has."""
    peak_advantage: Array
    key: Array


class LearnerState(NamedTuple):
    """Everything that learning carries from one update to the next."""

    policy: Policy
    critic_fit: CriticState | None
    update: Any
    gauge: GaugeState
    last_step: Actor
    history: History

    @property
    def critic(self) -> Critic | None:
        return self.critic_fit.critic if self.critic_fit else None


class Position(NamedTuple):
    """The fields of a `Tick` that come from the budget."""

    number: int
    remaining: float
    unspent: float
    planned: float


class _Assessment(NamedTuple):
    estimate: Estimate
    steps: Transitions
    """What the critic is to be fitted on, replayed batches included."""
    observed: Policy
    """The policy, with this batch in its normaliser."""
    history: History
    tick: Tick
    fit_key: Array


class Programs(NamedTuple):
    assess: Callable[..., _Assessment]
    fit: Callable[..., Any]
    read: Callable[..., Any]
    constants: Callable[..., Constants]
    improve: Callable[..., Any]


@dataclass(frozen=True)
class Learner:
    estimator: Estimator
    update: Update

    @property
    def gauge(self) -> Gauge:
        return Gauge(self.estimator.whole_episodes)

    def init(
        self, policy: Policy, critic: Critic | None, blank: Trajectory, rng: np.random.Generator
    ) -> LearnerState:
        """`blank` is a trajectory of the size to come, with no valid row."""
        state = _init(self, policy, critic, blank, rng.integers(2**31, dtype=np.int32))
        return state._replace(policy=policy)

    def step(
        self,
        state: LearnerState,
        trajectory: Trajectory,
        position: Position,
        measure: bool,
        helpers: Executor,
        programs: Programs,
    ) -> tuple[LearnerState, dict[str, Array]]:
        """Returns as soon as the work is under way: its arrays are ready when they are read."""
        known = state.policy, state.critic, state.history, state.last_step
        found = programs.assess(self.estimator, *known, trajectory._replace(info={}), position)
        actor, estimate, tick = state.policy.actor, found.estimate, found.tick
        gauge, readings = state.gauge, {}
        fit_on = found.steps, found.history.terminates, found.tick._replace(key=found.fit_key)
        fitting = helpers.submit(programs.fit, self.estimator, state.critic_fit, *fit_on)
        if measure:
            reading = helpers.submit(programs.read, self.gauge, gauge, actor, estimate, tick)
            if self.update.reads_constants:
                tick = tick._replace(constants=programs.constants(self.gauge, reading.result()[0]))
        actor, update, step, info = programs.improve(
            self.update, state.update, actor, estimate, tick
        )
        if measure:
            gauge, readings = reading.result()
        policy, history = replace(found.observed, actor=actor), found.history
        if state.history.replay is not None:
            history = history._replace(replay=found.steps)
        return LearnerState(policy, fitting.result(), update, gauge, step, history), info | readings


@compiled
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
        learner.update.init(actor),
        learner.gauge.init(actor, blank.valid.shape),
        trees.scale(0, actor),
        History(replay, jnp.bool(False), jnp.float32(0), jax.random.key_data(jax.random.key(seed))),
    )


def _assess(
    estimator: Estimator,
    policy: Policy,
    critic: Critic | None,
    history: History,
    last_step: Actor,
    trajectory: Trajectory,
    position: Position,
) -> _Assessment:
    trajectory = spread(trajectory, axis=1)
    observed = policy.observe(trajectory.obs, trajectory.mask, trajectory.valid)
    if isinstance(policy.actor.network, Network) and policy.normaliser:
        # Learning must see the policy that acted, so the normaliser waits until afterwards. But a
        # new policy ignores its observations, which lets the first batch warm it at no cost.
        is_new = policy.normaliser.moments.count == 0
        policy = replace(
            policy, normaliser=trees.select(is_new, observed.normaliser, policy.normaliser)
        )
    key, update_key, fit_key = jax.random.split(jax.random.wrap_key_data(history.key), 3)
    number, remaining, unspent, planned = map(jnp.asarray, position)
    steps = Transitions.of(trajectory, policy)
    terminates = history.terminates | steps.terminated.any()
    estimate = estimator.given(terminates).estimate(critic, steps)
    stakes, peak = stakes_and_peak(estimate.batch, history.peak_advantage, planned)
    tick = Tick(number, remaining, unspent, planned, update_key, last_step, stakes)
    if history.replay is not None:
        steps = spread(history.replay.followed_by(steps), axis=1)
    history = History(None, terminates, peak, jax.random.key_data(key))
    return _Assessment(estimate, steps, observed, history, tick, fit_key)


def _fit(
    estimator: Estimator,
    state: CriticState | None,
    steps: Transitions,
    terminates: Array,
    tick: Tick,
) -> CriticState | None:
    if estimator.critic_fit is None or state is None:
        return None
    targets_for = partial(estimator.given(terminates).value_targets, steps=steps)
    return estimator.critic_fit.fit(state, steps.features, steps.valid, targets_for, tick)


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
        "kl": jnp.where(finite, info["kl"], 0),
        "entropy": batch.mean(actor(batch.features).entropy()),
        "skipped": ~finite | (length == 0),
    }
    return moved, state, step, info


def _constants(_: Gauge, state: GaugeState) -> Constants:
    return state.constants()


_FUNCTIONS: tuple[Callable[..., Any], ...] = (_assess, _fit, Gauge.read, _constants, _improve)
ONE_SEED = Programs(*map(compiled, _FUNCTIONS))
MANY_SEEDS = Programs(*(compiled(seed_by_seed(each)) for each in _FUNCTIONS))
