"""The policy that was acting when the training return was highest."""

import math
from collections.abc import Mapping
from typing import Any

from surefoot.evaluation.selection import Candidate
from surefoot.io import schema
from surefoot.policies.policy import Policy


class Peak:
    def __init__(self, first: Policy) -> None:
        self.candidate = Candidate(first, 0, -math.inf)

    def follow(self, acted: Candidate | None, newest: Policy, step: int) -> None:
        """`acted` is None until the return has settled. Till then the newest policy stands in."""
        if acted is None:
            self.candidate = Candidate(newest, step, -math.inf)
        elif acted.rank >= self.candidate.rank or self.candidate.score == -math.inf:
            self.candidate = acted

    def snapshot(self) -> dict[str, Any]:
        policy, step, score, excess, _ = self.candidate
        return {
            "best": schema.named_arrays(policy),
            "best_step": step,
            "best_return": score if math.isfinite(score) else None,
            "best_excess": excess,
        }

    def restore(self, saved: Mapping[str, Any], like: Policy) -> None:
        score = -math.inf if saved["best_return"] is None else saved["best_return"]
        policy, step = schema.filled(like, saved["best"]), saved.get("best_step", 0)
        self.candidate = Candidate(policy, step, score, saved.get("best_excess", 0))
