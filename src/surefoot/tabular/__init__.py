"""Finite MDPs, solved exactly in float64 with NumPy and SciPy."""

from surefoot.tabular.ascent import Ascent, gradient_ascent, natural_gradient_ascent
from surefoot.tabular.examples import random_mdp, short_corridor
from surefoot.tabular.mdp import MDP

__all__ = [
    "MDP",
    "Ascent",
    "gradient_ascent",
    "natural_gradient_ascent",
    "random_mdp",
    "short_corridor",
]
