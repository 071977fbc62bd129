"""The algorithm's side of a run: its state, what each update is given, and what is adopted."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from surefoot._runtime.runtime import Runtime
from surefoot.algorithms.protocol import Progress
from surefoot.algorithms.replay import Replay, ReplayBuffer
from surefoot.collectors.collector import blank_trajectory
from surefoot.collectors.trajectory import Trajectory
from surefoot.errors import SettingError
from surefoot.io import schema
from surefoot.io.demonstrations import Demonstrations
from surefoot.math.random_streams import Stream, generator
from surefoot.policies.policy import Policy
from surefoot.training.algorithm_adapter import (
    for_learning,
    initial_state,
    with_fields,
    with_part_of_step,
)
from surefoot.training.exact import ExactValues
from surefoot.training.imitation import as_rollout, imitating
from surefoot.training.lagrangian import Lagrangian
from surefoot.training.observing import Experience, observing, pace_for
from surefoot.training.plan import Plan
from surefoot.training.warm_start import WarmStart, WarmUp

_MEASURE_EVERY, _MEASURE_IMAGES_EVERY = 6, 24  # updates; on images it costs as much as one


class Update(NamedTuple):
    """Its arrays may not be ready until they are read."""

    state: Any
    diagnostics: Mapping[str, object]


class Learner:
    def __init__(
        self, plan: Plan, runtime: Runtime, update: Callable[..., Any], warm_start: WarmStart | None
    ) -> None:
        self._plan, self._runtime, self._devices = plan, runtime, runtime.devices
        self._learn, self._traits = update, plan.traits
        self.state = self._devices.place(initial_state(plan, warm_start))
        self.lagrangian = Lagrangian(plan.limits)
        self._replay: Replay | None = getattr(plan.algorithm, "replay", None)
        self._buffer = self._replay and ReplayBuffer(self._replay, self._blank(), (*plan.limits,))
        mdp = plan.mdp
        self._exact = ExactValues(mdp, self._traits, plan.rollout.num_envs) if mdp else None
        self._warm_up = WarmUp()
        self._diagnostics: dict[str, float] = {}
        self._compiling: Future[object] | None = None

    @property
    def policy(self) -> Policy:
        return self.state.policy

    @property
    def starts_purely(self) -> bool:
        """Whether `start` leaves everything as it was, and waits for nothing."""
        return not (self._buffer or self._exact)

    def start_warm(self, logs: list[Demonstrations], steps_taken: int, budget: int) -> None:
        if logs:
            policy = imitating(self.policy, logs, self._plan.settings.seed)
            self.state = self._devices.place(with_fields(self.state, policy=policy))
        for log in logs:
            if self._buffer and (rows := as_rollout(log, self._plan)):
                self._buffer.add(for_learning(self.policy, rows))
        self._warm_up = WarmUp.of(self.state, steps_taken, budget, self._plan.rollout.steps)

    def compile(self) -> None:
        """In the background."""
        blank, first = self._blank(), Progress(0, 1.0, 1.0)
        given = self.state, blank, first, *([self._replay.blank(blank)] if self._replay else [])
        self._compiling = self._runtime.compile_update(self._learn, *given)

    def start(
        self, trajectory: Trajectory, progress: Any, experience: Experience, steps_after: int
    ) -> Update:
        """`progress` is a `Progress` of Python's numbers."""
        state, measure = self.state, self._is_measured(progress.update)
        exact = self._exact.at(state) if self._exact and measure else {}
        if self._compiling:
            self._compiling.result()
            self._compiling = None
        # A new built-in policy ignores its observations, so they can be scaled at once.
        if (
            not progress.update
            and self.policy.hidden is not None
            and self.policy.normalizer.is_empty
        ):
            rows = self._devices.to_host(trajectory, self._plan.spec.observations)
            with np.errstate(invalid="ignore"):  # a NaN is about to be reported
                state = with_fields(state, policy=self._observing(trajectory, rows, experience))
        trajectory = for_learning(state.policy, trajectory)
        replayed = self._replayed(trajectory, progress.update)
        given = state, self.lagrangian.penalized(trajectory), progress, *replayed
        moved, found = self._runtime.update(self._learn, measure, *given)
        share = self.lagrangian.actor_share(1 - progress.remaining)
        if (share := share * self._warm_up.actor_share(steps_after)) < 1:
            moved = with_part_of_step(state, moved, share)
            found = {**found, "kl": share**2 * found["kl"]} if "kl" in found else found
        return Update(moved, {**found, **exact})

    def adopt(
        self, update: Update, trajectory: Trajectory, rows: Trajectory, experience: Experience
    ) -> None:
        """The algorithm saw the normalizer that acted. The rollout is added to it here."""
        moved = update.state.policy
        policy = replace(moved, **self._observing(trajectory, rows, experience).statistics)
        if self._buffer and not policy.shifts_like(moved):
            self._buffer.clear()  # its observations are from another origin
        self.state = with_fields(update.state, policy=policy)

    def diagnostics(self, update: Update | None) -> dict[str, float]:
        """Waits for the update, if one was made. A value stays until the next replaces it."""
        if update is None:
            self._diagnostics |= {"incomplete": True, "skipped": True, "kl": 0.0, "step_size": 0.0}
        else:
            self._diagnostics.pop("incomplete", None)
            self._diagnostics |= {k: np.asarray(v).item() for k, v in update.diagnostics.items()}
        return self._diagnostics

    def snapshot(self) -> dict[str, Any]:
        return {
            "policy": schema.policy_layout(self.policy),
            "state": schema.named_arrays(self.state),
            "lagrangian": self.lagrangian.snapshot(),
            "warm_up": self._warm_up,
            "replay": self._buffer and self._buffer.snapshot(),
            "exact": self._exact and self._exact.snapshot(),
            "diagnostics": list(self._diagnostics.items()),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        activation = saved["policy"].get("activation", "tanh")
        if activation != self.policy.activation:  # as that of a warm start may be
            self.state = initial_state(self._plan, None, activation)
        # What an earlier format did not hold starts as it would in a new run.
        first, afresh = schema.named_arrays(self.state), tuple(saved.get("afresh", ()))
        arrays = {name: first[name] for name in first if name.startswith(afresh)} | saved["state"]
        if not schema.fits(self.state, arrays):
            raise SettingError("The run's state has other shapes than this algorithm and networks.")
        self.state = self._devices.place(schema.filled(self.state, arrays))
        self._warm_up = WarmUp(*saved.get("warm_up", ()))
        self._diagnostics = dict(saved["diagnostics"])
        if self._plan.limits:
            self.lagrangian.restore(saved["lagrangian"])
        if self._exact:
            self._exact.restore(saved["exact"])
        if self._buffer:
            self._buffer.restore(saved["replay"])

    def _blank(self) -> Trajectory:
        return for_learning(self.policy, blank_trajectory(self._plan.spec, self._plan.rollout, np))

    def _replayed(self, trajectory: Trajectory, number: int) -> list[Trajectory]:
        """A sample, if the algorithm takes one, once this rollout has joined the buffer."""
        if self._buffer is None:
            return []
        self._buffer.add(self._devices.fetch(trajectory))
        rng = generator(self._plan.settings.seed, Stream.REPLAY, number)
        return [self.lagrangian.penalized(self._buffer.sample(rng))._replace(info={})]

    def _observing(
        self, trajectory: Trajectory, rows: Trajectory, experience: Experience
    ) -> Policy:
        num_envs = self._plan.rollout.num_envs
        pace = pace_for(experience, num_envs, off_policy=self._traits.off_policy)
        observed = observing(self.policy, trajectory, rows, pace, self._devices)
        if self._warm_up.actor_share(experience.steps):
            return observed
        # It would move a standing actor.
        return replace(observed, normalizer=self.policy.normalizer)

    def _is_measured(self, number: int) -> bool:
        rollout, has_images = self._plan.rollout, self._plan.spec.observations.images
        return (
            number < 2  # smoothness needs a step to have been taken
            or number % (_MEASURE_IMAGES_EVERY if has_images else _MEASURE_EVERY) == 0
            or self._traits.always_measures
            or (self._exact is not None and self._exact.is_cheap)
            or (rollout.num_envs == 1 and rollout.one_episode)
        )
