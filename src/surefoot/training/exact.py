"""On a finite MDP, the exact values of what a run estimates."""

from contextlib import suppress
from typing import Any

import jax
import numpy as np

from surefoot.algorithms.gradient_stats import MovingAverage
from surefoot.algorithms.protocol import Traits
from surefoot.envs.observations import Features
from surefoot.errors import MDPError
from surefoot.tabular.mdp import MDP
from surefoot.tabular.solution import smoothness
from surefoot.tabular.variance import is_affordable, reinforce_variance

# Up to here, exact values cost about as much as an update.
_MAX_CHEAP_PAIRS = 256
_NETWORK_OUTPUT = jax.jit(lambda network, indices: network(Features(indices)))


class ExactValues:
    def __init__(self, mdp: MDP, traits: Traits, episodes: int) -> None:
        self.mdp = mdp
        self.is_cheap = mdp.states * mdp.actions <= _MAX_CHEAP_PAIRS
        self._episodes, self._curvature = episodes, MovingAverage()
        self._observations = np.arange(mdp.logits_shape[0], dtype=np.int32)
        self._last: dict[str, float] = {}
        self._has_variance = traits.exact_variance and is_affordable(mdp.dynamics)

    def at(self, state: Any) -> dict[str, float]:
        """For the policy that is about to be updated, as the estimates are."""
        # At γ = 1 a policy may stop ending its episodes. That is no reason to stop the run.
        self._last = dict.fromkeys(self._last, np.nan)
        with suppress(MDPError):
            self._last = self._compute(state)
        return self._last

    def snapshot(self) -> dict[str, Any]:
        return {"curvature": self._curvature, "names": list(self._last)}

    def restore(self, saved: dict[str, Any]) -> None:
        self._curvature = MovingAverage(*saved["curvature"])
        self._last = dict.fromkeys(saved["names"], np.nan)

    def _compute(self, state: Any) -> dict[str, float]:
        network = state.policy.actor.network
        logits = np.asarray(_NETWORK_OUTPUT(network, self._observations), np.float64)
        solution = self.mdp.solve(logits)
        values = {"objective": solution.objective}
        # Only a table's weights are the logits, in which the derivatives are taken.
        if state.policy.hidden == ():
            values["grad_norm_sq"] = float(np.vdot(solution.gradient, solution.gradient))
            last = getattr(state, "last_step", None)
            step = np.asarray(last.network.layers[0].weight if last else 0, np.float64)
            values["curvature"] = solution.curvature(step) if step.any() else np.nan
            if step.any():
                self._curvature = self._curvature.add(values["curvature"])
            values["smoothness"] = abs(self._curvature.mean) if self._curvature.samples else np.nan
            if self.is_cheap:
                values["beta"] = smoothness(solution)
            if self._has_variance:
                variance = reinforce_variance(solution, self._baseline(state))
                values["grad_variance"] = variance / self._episodes
        return {f"exact_{name}": value for name, value in values.items()}

    def _baseline(self, state: Any) -> np.ndarray:
        if getattr(state, "critic", None) is None:
            return np.zeros(self.mdp.states)
        values = np.asarray(_NETWORK_OUTPUT(state.critic, self._observations), np.float64)
        return values[self.mdp.dynamics.observation]
