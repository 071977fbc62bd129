"""The public face of a finite MDP."""

from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from surefoot import checks
from surefoot.env_names import build, factory_named
from surefoot.errors import MDPError, SettingError
from surefoot.tabular.dynamics import Dynamics
from surefoot.tabular.linear import Floats
from surefoot.tabular.optimum import optimum
from surefoot.tabular.readers import dynamics_from_gymnasium, read_arguments
from surefoot.tabular.solution import Solution, fisher, hessian, smoothness
from surefoot.tabular.validation import dynamics_from_arrays, finite_numbers
from surefoot.tabular.variance import reinforce_variance


class MDP:
    """A finite MDP under softmax policies. It is also an env that `surefoot.train` accepts.

    Every method takes `logits` of shape `logits_shape`: one row for each observation.

    Args:
        P: P[s, a, s′], or a SciPy sparse matrix whose row s × actions + a is P[s, a].
        r: r[s, a] or r[s, a, s′].
        gamma: From 0 to 1. It may be 1 only if an ending can be reached from every state.
        rho: The law of the first state.
        terminal: The states that end an episode, as a list or a mask; or a mask over [s, a] or
            [s, a, s′] of the transitions that do.
        observation: The row of logits that each state uses. By default, its own.
    """

    def __init__(
        self,
        P: Any,  # noqa: N803
        r: ArrayLike,
        gamma: float,
        rho: ArrayLike,
        *,
        terminal: ArrayLike | None = None,
        observation: ArrayLike | None = None,
    ) -> None:
        self._set(dynamics_from_arrays(P, r, rho, terminal, observation), gamma)

    @classmethod
    def from_file(cls, path: str | Path, gamma: float | None = None) -> Self:
        """From JSON or NPZ, whose keys are this class's arguments. `gamma` overrides the file's."""
        arguments = read_arguments(Path(path))
        if gamma is not None:
            arguments["gamma"] = gamma
        if "gamma" not in arguments:
            raise MDPError(f"{path} lacks gamma. Add it, or pass it with the file.")
        return cls(**arguments)

    @classmethod
    def from_gymnasium(cls, env: Any, gamma: float = 0.99, **env_kwargs: Any) -> Self:
        """From the transition table of a toy-text env or its id. Its time limit is left out."""
        if isinstance(env, str):
            with closing(build(factory_named(env), env_kwargs)) as built:
                return cls.from_gymnasium(built, gamma)
        if env_kwargs:
            raise SettingError("Keyword arguments need an id, but this env is already built.")
        dynamics = dynamics_from_gymnasium(getattr(env, "unwrapped", env))
        return cls.__new__(cls)._set(dynamics, gamma)

    def with_gamma(self, gamma: float) -> Self:
        return type(self).__new__(type(self))._set(self.dynamics, gamma)

    def __repr__(self) -> str:
        return f"MDP({self.states} states, {self.actions} actions, gamma={self.gamma})"

    @property
    def states(self) -> int:
        return self.dynamics.states

    @property
    def actions(self) -> int:
        return self.dynamics.actions

    @property
    def logits_shape(self) -> tuple[int, int]:
        return self.dynamics.observations, self.actions

    def objective(self, logits: ArrayLike) -> float:
        """J, the expected discounted return from `rho`."""
        return self.solve(logits).objective

    def gradient(self, logits: ArrayLike) -> Floats:
        return self.solve(logits).gradient

    def values(self, logits: ArrayLike) -> Floats:
        """V[s]."""
        return self.solve(logits).values

    def action_values(self, logits: ArrayLike) -> Floats:
        """Q[s, a]."""
        return self.solve(logits).action_values

    def advantages(self, logits: ArrayLike) -> Floats:
        """A[s, a] = Q − V."""
        return self.solve(logits).advantages

    def visitation(self, logits: ArrayLike) -> Floats:
        """d[s] = (1−γ) Σ γ^t Pr(acting in s at t). At γ = 1, the expected number of visits."""
        solution = self.solve(logits)
        return solution.occupancy / solution.horizon

    def hessian(self, logits: ArrayLike) -> Floats:
        """Over the flattened logits."""
        return hessian(self.solve(logits))

    def fisher(self, logits: ArrayLike) -> Floats:
        """E[∇log π ∇log πᵀ] under the visitation, over the flattened logits."""
        return fisher(self.solve(logits))

    def smoothness(self, logits: ArrayLike) -> float:
        """The local β: the Hessian's largest eigenvalue in size."""
        return smoothness(self.solve(logits))

    def curvature(self, logits: ArrayLike, direction: ArrayLike) -> float:
        """The second derivative of J along `direction`, taken at unit length."""
        direction = finite_numbers("direction", direction, self.logits_shape)
        return self.solve(logits).curvature(direction)

    def gradient_variance(self, logits: ArrayLike, baseline: ArrayLike | None = None) -> float:
        """E‖g − ∇J‖² for one episode of REINFORCE, g = Σ γ^t ∇log π (G_t − baseline[s_t])."""
        baseline = np.zeros(self.states) if baseline is None else baseline
        baseline = finite_numbers("baseline", baseline, (self.states,))
        return reinforce_variance(self.solve(logits), baseline)

    def optimal_objective(self) -> float:
        """J*. Where states share logits, the best of several local maxima."""
        return self._optimum.objective

    def optimal_policy(self) -> Floats:
        """The probabilities [s, a] that reach `optimal_objective`."""
        return self._optimum.policy.copy()

    def solve(self, logits: ArrayLike) -> Solution:
        """One policy's quantities, which share their linear solves."""
        policy = scipy.special.softmax(finite_numbers("logits", logits, self.logits_shape), axis=1)
        return Solution(self.dynamics, self.gamma, policy[self.dynamics.observation])

    @cached_property
    def _optimum(self) -> Solution:
        return optimum(self.dynamics, self.gamma)

    def _set(self, dynamics: Dynamics, gamma: float) -> Self:
        try:
            self.dynamics, self.gamma = dynamics, checks.real(0, 1)("gamma", gamma)
        except SettingError as error:
            raise MDPError(str(error)) from None
        if self.gamma == 1:
            for state in dynamics.endless_states(np.ones((self.states, self.actions)))[:1]:
                raise MDPError(
                    f"gamma is 1, but no ending can be reached from state {state}. "
                    "Lower gamma, or mark the endings with terminal."
                )
        return self
