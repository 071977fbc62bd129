"""What a finished run gives back."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from surefoot.diagnostics.finding import Finding
from surefoot.diagnostics.rules import coverage, diagnose
from surefoot.diagnostics.run_log import RunLog
from surefoot.diagnostics.stationarity import Stationarity
from surefoot.envs.observations import Features
from surefoot.errors import SettingError
from surefoot.evaluation.constraints import Constraint
from surefoot.evaluation.estimates import Comparison, Evaluation
from surefoot.io.run_folder import Row
from surefoot.math.intervals import AcrossSeeds
from surefoot.policies.policy import Policy
from surefoot.settings import Settings


@dataclass(frozen=True)
class Run:
    """What `train` returns."""

    policy: Policy = field(repr=False)
    """The best that evaluation could show: the last iterate, unless another was clearly better."""
    last_policy: Policy = field(repr=False)
    """The last iterate, whose default is greedy."""
    best_policy: Policy = field(repr=False)
    """The one that was acting when the training return was highest."""
    critic: Callable[[Features], Array] | None = field(repr=False)
    settings: Settings = field(repr=False)
    """With the defaults that were chosen filled in."""
    log: RunLog = field(repr=False)
    steps: int
    seconds: float
    """Spent on training, without the evaluation."""
    evaluation: Evaluation | None
    """Of `policy`, unless `eval_episodes` was 0 or the run was cut short."""
    comparisons: dict[str, Comparison] = field(repr=False)
    """Its lead over the `reference`, or else over `random` and `constant` actions."""
    constraints: dict[str, Constraint] = field(repr=False)
    """Each `limit`, with the evaluation's `mean`, `low`, `high` and `is_violated`."""
    stationarity: Stationarity = field(repr=False)
    """The mean squared gradient that was reached, beside its bound."""
    path: Path | None
    """The folder, if the run was saved."""

    @property
    def metrics(self) -> list[Row]:
        """One dict for each update: the rows of `metrics.jsonl`."""
        return self.log.rows

    @cached_property
    def findings(self) -> list[Finding]:
        """What went wrong, if anything."""
        return diagnose(self.log)

    def value(self, obs: Any, state: ArrayLike | None = None) -> Any:
        """The critic's estimate of the discounted return, in the env's reward units.

        With a memory, `state` is the one that `last_policy.step` would be given.
        """
        if self.critic is None:
            raise SettingError(
                "This run has no critic. With reinforce, baseline='learned' gives one."
            )
        stored, batch = self.policy.critic_observations.checked(obs)
        policy = jax.tree.map(np.asarray, self.last_policy)
        features = policy.features(policy.shift(stored), None, policy.checked_memory(state, batch))
        return np.asarray(self.critic(features), np.float64)[()]

    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds and `--json` prints."""
        return {
            "run": self.path and str(self.path),
            "algo": self.log.algorithm_name,
            "steps": self.steps,
            "updates": self.metrics[-1]["update"] if self.metrics else 0,
            "seconds": self.seconds,
            "eval_return": self.evaluation and self.evaluation.mean,
            **self.log.outcome,
            "stationarity": asdict(self.stationarity),
            "findings": list(map(asdict, self.findings)),
            **coverage(self.log),
        }

    def _repr_html_(self) -> str:
        from surefoot.diagnostics.report import card
        from surefoot.diagnostics.run_view import RunView

        return card(RunView(str(self.path or ""), self.log, self.summary(), times={}))


@dataclass(frozen=True)
class Seeds:
    """The same run for several seeds."""

    runs: tuple[Run, ...] = field(repr=False)
    """In the order of their seeds."""
    seconds: float
    """For them all, with their evaluations."""
    path: Path | None

    @cached_property
    def evaluation(self) -> AcrossSeeds | None:
        """The interquartile mean of their returns as `.iqm`, with `.low` and `.high`."""
        means = [run.evaluation.mean for run in self.runs if run.evaluation]
        return AcrossSeeds.of(means) if means else None

    @property
    def steps(self) -> int:
        return sum(run.steps for run in self.runs)

    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds and `--json` prints."""
        each: Any = [run.summary() | {"seed": run.settings.seed} for run in self.runs]
        return {
            "run": self.path and str(self.path),
            "steps": self.steps,
            "seconds": self.seconds,
            "eval_return": self.evaluation and self.evaluation.iqm,
            "evaluation": self.evaluation and asdict(self.evaluation),
            "findings": [one | {"seed": run["seed"]} for run in each for one in run["findings"]],
            "seeds": each,
        }
