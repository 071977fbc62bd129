"""What Surefoot asks of an algorithm, and what it gives one."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Array, ScalarLike

from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.sources import EnvSpec
from surefoot.policies.networks import Activation
from surefoot.policies.policy import Policy

type Diagnostics = dict[str, Array]


class Progress(NamedTuple):
    """How far the run has come. Inside an update, each field is a JAX scalar."""

    update: ScalarLike
    """Updates before this one."""
    remaining: ScalarLike
    """Falls from 1 to 0 over the run, and rises if that is extended. Anneal a rate by it."""
    planned_updates: ScalarLike
    """How many updates the whole run is expected to take."""


@runtime_checkable
class Algorithm[State](Protocol):
    """Two pure functions over a state of the algorithm's own.

    The state is a pytree of arrays, such as a `NamedTuple`, with a field `policy`. Two more fields
    are read if they are there: `critic`, a function from `Features` to values, and `last_step`, the
    last change to the actor. Surefoot compiles `update`, and saves and restores the whole state.

    An algorithm may also have:

    - `traits`, a `Traits`.
    - `configure(task)`, which returns the algorithm with its defaults chosen for a `Task`.
    - `exploration_noise(actions, spent)`, which gives a `Noise` for continuous actions, or None.
    - `replay`, a `Replay`. Then `update` gets a fourth argument, with a sample of past steps.
    - A last parameter of `update` named `executor`. See `Executor`.
    """

    def init(self, policy: Policy, example: Trajectory, rng: np.random.Generator) -> State:
        """Build the first state. `example` has the shapes to come, and `rng` follows the seed."""

    def update(
        self, state: State, trajectory: Trajectory, progress: Progress
    ) -> tuple[State, Diagnostics]:
        """Learn from a rollout of `state.policy`, and name scalars for the row of metrics."""


@dataclass(frozen=True)
class Traits:
    """What the rest of Surefoot may know of an algorithm."""

    settings: tuple[str, ...] = ()
    """The settings of `train` that are fields of this dataclass. The other ones are refused."""
    whole_episodes: bool = False
    """Each env plays exactly one episode a rollout."""
    plain_gradient: bool = False
    """The update is θ ← θ + ηg with `step_size` as η, which the stationarity bound is about."""
    exact_variance: bool = False
    """g is Σ γ^t ∇log π (G_t − V), whose variance on a finite MDP can be computed."""
    always_measures: bool = False
    """`Executor.measure` is true on every update."""
    off_policy: bool = False
    """It learns from a replay, so rollouts are short by default."""
    activation: Activation = "tanh"
    """Of a new built-in actor: `tanh`, or `rms_relu` for ReLU after an RMS normalization."""


@dataclass(frozen=True)
class Task:
    """What an algorithm's defaults may depend on."""

    env: EnvSpec
    """Its `observations`, `actions` and `time_limit`, and its `mdp` if it is a finite one."""
    steps: int
    """The budget. It is 200,000 where the budget is not in steps."""
    num_envs: int
    """Envs in a rollout."""
    rollout_steps: int
    """Steps in each."""
    has_custom_actor: bool = False
    """Whether the actor is the user's own network."""
    is_constrained: bool = False
    """Then the rewards hold penalties that change, and the policy may be handed back sampling."""


class Executor:
    """Runs the stages of an update, so that independent ones can overlap.

    An `update` that takes an `executor` is plain Python which only passes arrays between stages.
    A stage is a module-level function whose first argument is hashable and whose others are
    pytrees. Each is compiled on its own. This class runs them in turn, and is the default.
    """

    measure = True
    """Whether to compute costly diagnostics. Usually every sixth update does."""

    def run[**P, R](self, stage: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Run a stage now."""
        return stage(*args, **kwargs)

    def submit[**P, R](self, stage: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        """Start a stage that may run beside the following ones."""
        future: Future[R] = Future()
        future.set_result(self.run(stage, *args, **kwargs))
        return future


SEQUENTIAL = Executor()


def traits_of(algorithm: Algorithm[Any]) -> Traits:
    return getattr(algorithm, "traits", Traits())
