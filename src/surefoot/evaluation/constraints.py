"""Whether a policy keeps to its limits, and which of a run's policies is the best that does."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from surefoot.collectors.episodes import Episode, returns_of
from surefoot.evaluation.estimates import Comparison, Evaluation
from surefoot.evaluation.player import Player
from surefoot.evaluation.selection import Choice, Contest
from surefoot.math.intervals import mean_with_interval
from surefoot.math.random_streams import Stream, env_seeds, generator

type Limits = Mapping[str, float]

_FEWEST_EPISODES, _MOST_EPISODES = 8, 1000
_SHARE = 0.04  # of the run's steps, for each policy that plays


@dataclass(frozen=True)
class Constraint:
    """A limit, beside the mean over episodes of its cost's sum."""

    limit: float
    mean: float
    low: float | None
    high: float | None
    """`low` to `high` is the mean's 95% interval."""
    is_violated: bool
    """Whether the mean is over the limit by more than chance."""


def constraints_of(evaluation: Evaluation, limits: Limits) -> dict[str, Constraint]:
    found = {}
    for key, limit in limits.items():
        mean, low, high = evaluation.info_sums[key]
        found[key] = Constraint(limit, mean, low, high, (mean if low is None else low) > limit)
    return found


def excess(costs: Mapping[str, float], limits: Limits) -> float:
    """Zero where all the limits hold. A cost counts as a share of its limit, unless that is 0."""
    return sum(max(costs[key] - limit, 0) / (abs(limit) or 1) for key, limit in limits.items())


def mean_costs(played: list[Episode], limits: Limits) -> dict[str, float]:
    return {key: fmean(each.info_sums[key] for each in played) for key in limits}


class _Result(NamedTuple):
    choice: Choice
    returns: list[float]
    excess: float


def choose_feasible(player: Player, contest: Contest, limits: Limits) -> Choice:
    """The highest return among those that keep the limits on fresh episodes, or else the least
    excess. The last iterate's greedy actions stand unless another policy leads by the margin."""
    last = contest.last
    seeds = env_seeds(generator(contest.seed, Stream.SELECTION_ENVS), _MOST_EPISODES)
    first = player.play(last.policy, seeds[:_FEWEST_EPISODES])
    count = round(_SHARE * last.step / fmean(each.length for each in first))
    seeds = seeds[: max(count, _FEWEST_EPISODES)]

    def result(choice: Choice, played: list[Episode], was_steered: bool = False) -> _Result:
        played = played + player.play(choice.policy, seeds[len(played) :])
        costs = mean_costs(played, limits)
        if was_steered:  # on far more episodes than these, so only a clear excess counts
            for key in limits:
                low = mean_with_interval([each.info_sums[key] for each in played])[1]
                costs[key] = limits[key] if (low or 0) <= limits[key] < costs[key] else costs[key]
        return _Result(choice, returns_of(played), excess(costs, limits))

    def better(best: _Result, other: _Result, was_steered: bool = False) -> _Result:
        if other.excess != best.excess:
            return other if other.excess < best.excess else best
        lead = Comparison.of(other.returns, best.returns)
        is_ahead = lead.mean > contest.margin if was_steered else lead.is_above(contest.margin)
        return other if is_ahead else best

    greedy = result(last, first)
    sampled = result(Choice(last.policy.sampling(True), last.step), [], was_steered=True)
    best = better(greedy, sampled, was_steered=True)
    for rival in contest.rivals:
        is_promising = not rival.excess and rival.score > fmean(best.returns) + contest.margin
        if best.excess or is_promising or rival.is_start:
            best = better(best, result(Choice(rival.policy, rival.step), []))
    lead = None if best is greedy else Comparison.of(best.returns, greedy.returns)
    return best.choice._replace(lead=lead)
