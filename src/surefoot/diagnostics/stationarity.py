"""The theorem's bound for a finished run, beside what the run reached."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from surefoot import theory
from surefoot.diagnostics.run_log import RunLog
from surefoot.envs.adapters.finite import NEGLIGIBLE_DISCOUNT
from surefoot.errors import MDPError
from surefoot.io.run_folder import Row
from surefoot.tabular.mdp import MDP

# Iterates are float32, so exact values along them repeat only to about this share.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Stationarity:
    """Gradients are in the env's reward units. None stands for what could not be measured."""

    reached: float | None
    """The mean of ‖∇J‖² over the iterates: exact on a finite MDP, and estimated elsewhere."""
    bound: float | None
    """None also where the step was 2/β or more."""
    certificate: bool
    """Whether the theorem's conditions held. If not, the bound is a diagnostic."""
    caveats: tuple[str, ...]
    """The conditions that did not hold."""
    step: float | None
    """The mean step of a plain gradient, or the balanced step for any other update."""
    beta: float | None
    sigma2: float | None
    gap: float | None
    updates: int


def stationarity_of(log: RunLog, mdp: MDP | None) -> Stationarity:
    def column(name: str) -> list[float]:
        return [row[name] for row in rows if row.get(name) is not None]

    # A row whose episodes were cut short repeats the one before, and is no iterate.
    rows = [row for row in log.rows if not row.get("incomplete")]
    norms = column("exact_grad_norm_sq") or column("grad_norm_sq")
    exact = {
        "beta": max(column("exact_beta"), default=None),
        "sigma2": max(column("exact_grad_variance"), default=None),
        "gap": _exact_gap(mdp, rows[0]) if mdp and column("exact_beta") else None,
    }
    measured = {
        "beta": rows[-1].get("smoothness") if rows else None,
        "sigma2": fmean(column("grad_variance")) if column("grad_variance") else None,
        "gap": max(column("objective")) - column("objective")[0] if column("objective") else None,
    }
    beta, sigma2, gap = (_constant(log.settings[key], exact[key], measured[key]) for key in exact)
    steps = column("step_size")
    step = fmean(steps) if log.traits["plain_gradient"] and steps else None
    bound = None
    if beta and sigma2 is not None and gap is not None:
        constants: Any = {"beta": beta, "sigma2": sigma2, "gap": gap, "updates": len(rows)}
        step = theory.balanced_step(**constants) if step is None else step
        bound = theory.stationarity_bound(step=step, **constants)
    caveats = _caveats(log, mdp, exact, steps)
    if bound == math.inf:
        bound, caveats = None, [*caveats, "the step was not between 0 and 2/β"]
    reached, holds = max(fmean(norms), 0.0) if norms else None, bound is not None and not caveats
    return Stationarity(reached, bound, holds, tuple(caveats), step, beta, sigma2, gap, len(rows))


def _exact_gap(mdp: MDP, first: Row) -> float | None:
    try:
        return max(mdp.optimal_objective() - first["exact_objective"], 0)
    except MDPError:  # the optimum is infinite
        return None


def _constant(given: float | None, exact: float | None, measured: float | None) -> float | None:
    return max((each for each in (given, exact) if each is not None), default=measured)


def _caveats(
    log: RunLog, mdp: MDP | None, exact: dict[str, float | None], steps: list[float]
) -> list[str]:
    settings = log.settings
    unbiased = settings["weighting"] == "discounted" and not settings["entropy_coef"]
    unbiased &= settings["exploration"] == "free"
    if mdp is not None and mdp.gamma < 1 and settings["rollout_steps"]:
        unbiased &= mdp.gamma ** settings["rollout_steps"] <= NEGLIGIBLE_DISCOUNT
    chosen_beforehand = settings["step_rule"] == "fixed" or (
        settings["step_rule"] == "bound" and None not in (settings["beta"], settings["sigma2"])
    )
    conditions = {
        "the update is not a plain gradient step": log.traits["plain_gradient"],
        "the gradient estimate is biased": unbiased,
        "the step was not one constant chosen beforehand": chosen_beforehand
        and len(set(steps)) == 1,
        "the number of updates was not fixed beforehand": settings["updates"] is not None,
        "β, σ² and Δ could not be checked exactly": None not in exact.values(),
        "at γ = 1 the objective has no global β": mdp is None or mdp.gamma < 1,
    }
    for name, value in exact.items():
        given = log.settings[name]
        is_enough = None in (given, value) or given * (1 + _ROUNDING) >= value
        conditions[f"the given {name} is below its exact value"] = is_enough
    return [caveat for caveat, held in conditions.items() if not held]
