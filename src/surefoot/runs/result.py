"""What a finished run gives back."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.diagnosis.finding import Finding
from surefoot.diagnosis.record import Record
from surefoot.diagnosis.rules import diagnose
from surefoot.errors import SettingError
from surefoot.maths.intervals import AcrossSeeds
from surefoot.parts.critic import Critic
from surefoot.parts.policy import Policy
from surefoot.settings import Settings
from surefoot.training.evaluation import Evaluation
from surefoot.training.metrics import Row
from surefoot.training.stationarity import Stationarity


@dataclass(frozen=True)
class Run:
    policy: Policy = field(repr=False)
    best_policy: Policy = field(repr=False)
    """The one that was acting when the training return was highest."""
    critic: Critic | None = field(repr=False)
    settings: Settings = field(repr=False)
    """With the defaults that were chosen filled in."""
    record: Record = field(repr=False)
    steps: int
    seconds: float
    """Spent on training, without the evaluation."""
    evaluation: Evaluation | None
    stationarity: Stationarity = field(repr=False)
    path: Path | None

    @property
    def metrics(self) -> list[Row]:
        """One dict for each update: the rows of `metrics.jsonl`."""
        return self.record.rows

    @cached_property
    def findings(self) -> list[Finding]:
        return diagnose(self.record)

    def value(self, obs: Any, state: Any = None) -> Any:
        """The critic's estimate of the discounted return, in the env's reward units.

        With a memory, `state` is the one that `policy.step` would be given.
        """
        if self.critic is None:
            raise SettingError("This run has no critic. Train with baseline='learned' to get one.")
        stored, batch = self.policy.observations.checked(obs)
        features = self.policy.features(stored, None, self.policy.checked_memory(state, batch))
        return np.asarray(self.critic(features), np.float64)[()]

    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds and `--json` prints."""
        return {
            "run": self.path and str(self.path),
            "steps": self.steps,
            "updates": len(self.metrics),
            "seconds": self.seconds,
            "eval_return": self.evaluation and self.evaluation.mean,
            "evaluation": self.evaluation and asdict(self.evaluation),
            "stationarity": asdict(self.stationarity),
            "findings": list(map(asdict, self.findings)),
        }

    def _repr_html_(self) -> str:
        from surefoot.reporting.page import card
        from surefoot.reporting.subject import Subject

        return card(Subject(str(self.path or ""), self.record, self.summary(), times={}))


@dataclass(frozen=True)
class Seeds:
    """The same run for several seeds."""

    runs: tuple[Run, ...] = field(repr=False)
    seconds: float
    """For them all, with their evaluations."""
    path: Path | None

    @cached_property
    def evaluation(self) -> AcrossSeeds | None:
        means = [run.evaluation.mean for run in self.runs if run.evaluation]
        return AcrossSeeds.of(means) if means else None

    @property
    def steps(self) -> int:
        return sum(run.steps for run in self.runs)

    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds and `--json` prints."""
        each: list[dict[str, Any]] = [
            run.summary() | {"seed": run.settings.seed} for run in self.runs
        ]
        return {
            "run": self.path and str(self.path),
            "steps": self.steps,
            "seconds": self.seconds,
            "eval_return": self.evaluation and self.evaluation.iqm,
            "evaluation": self.evaluation and asdict(self.evaluation),
            "findings": [
                found | {"seed": run["seed"]} for run in each for found in run["findings"]
            ],
            "seeds": each,
        }
