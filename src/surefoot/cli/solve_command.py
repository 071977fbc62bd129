"""`surefoot solve`."""

import math
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from surefoot import theory
from surefoot.cli.terminal import say
from surefoot.env_names import build, factory_named
from surefoot.formatting import number
from surefoot.settings import SolveSettings
from surefoot.tabular import MDP, short_corridor
from surefoot.tabular.readers import SUFFIXES
from surefoot.tabular.variance import is_affordable

_MEANINGS = {
    "optimal_objective": ("J*", "the best expected discounted return"),
    "objective": ("J", "at the uniform policy, as are the rest"),
    "gap": ("Δ", "J* − J"),
    "grad_norm_sq": ("‖∇J‖²", "the squared gradient norm"),
    "beta": ("β", "the Hessian's largest eigenvalue in size"),
    "sigma2": ("σ²", "an update's variance: REINFORCE, no baseline"),
    "balanced_step": ("balanced step", "min(1/β, √(2Δ/(βσ²T)))"),
    "balanced_bound": ("its bound", "on the mean of ‖∇J‖² over the updates"),
    "optimal_step": ("optimal step", "the step of the least bound"),
    "optimal_bound": ("its bound", ""),
}


def solve(name: str, settings: SolveSettings) -> dict[str, Any]:
    mdp = _open(name, settings)
    result = _analysis(mdp, settings.updates, settings.episodes)
    table = Table(box=None, show_header=False)
    for justify in ("left", "right", "left"):
        table.add_column(justify=justify)
    for key, (symbol, meaning) in _MEANINGS.items():
        table.add_row(symbol, number(result[key], figures=6), meaning)
    say(f"{name}: {mdp.states:,} states, {mdp.actions} actions, γ = {mdp.gamma:g}")
    say(f"For T = {settings.updates:,} updates of {settings.episodes:,} episode(s) each:\n")
    Console().print(table)
    say("\nβ and σ² are local. The bound holds only while the iterates keep below them.")
    if result["sigma2"] is None:
        say("This MDP is too large for an exact σ², so there is no step or bound.")
    if mdp.dynamics.aliased:
        say("States share logits here, so J* is the best of several local maxima.")
    return result


def _open(name: str, settings: SolveSettings) -> MDP:
    if name.lower().endswith(SUFFIXES):
        return MDP.from_file(name, settings.gamma)
    factory = short_corridor if name == "corridor" else factory_named(name)
    built = build(factory, settings.env_kwargs or {})
    mdp = built if isinstance(built, MDP) else MDP.from_gymnasium(built)
    return mdp if settings.gamma is None else mdp.with_gamma(settings.gamma)


def _analysis(mdp: MDP, updates: int, episodes: int) -> dict[str, Any]:
    uniform = np.zeros(mdp.logits_shape)
    best, objective, beta = mdp.optimal_objective(), mdp.objective(uniform), mdp.smoothness(uniform)
    sigma2 = mdp.gradient_variance(uniform) / episodes if is_affordable(mdp.dynamics) else None
    gap = max(best - objective, 0)
    constants: dict[str, Any] = {"beta": beta, "sigma2": sigma2, "gap": gap, "updates": updates}
    result = dict.fromkeys(_MEANINGS) | constants | {"episodes": episodes}
    if beta and sigma2 is not None:
        for kind, rule in (("balanced", theory.balanced_step), ("optimal", theory.optimal_step)):
            step = result[f"{kind}_step"] = rule(**constants)
            bound = theory.stationarity_bound(step=step, **constants)
            result[f"{kind}_bound"] = bound if math.isfinite(bound) else None
    result |= {"states": mdp.states, "actions": mdp.actions, "gamma": mdp.gamma}
    norm = float((mdp.gradient(uniform) ** 2).sum())
    return result | {"optimal_objective": best, "objective": objective, "grad_norm_sq": norm}
