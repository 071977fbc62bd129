"""Which policy a run hands back. The last iterate stands unless another is clearly better."""

from statistics import fmean
from typing import NamedTuple

from surefoot.collectors.episodes import returns_of
from surefoot.evaluation.estimates import Comparison
from surefoot.evaluation.player import Player
from surefoot.math.random_streams import Stream, env_seeds, generator
from surefoot.policies.policy import Policy

_FIRST_EPISODES, _MOST_EPISODES = 5, 160
_FINALISTS = 2


class Candidate(NamedTuple):
    policy: Policy
    step: int
    score: float
    """Its return on other episodes, by which it is put forward."""
    excess: float = 0.0
    """How far it was over the run's constraints there."""
    is_start: bool = False
    """That of a warm start. It plays on until it is clearly behind, and a lead that stays in doubt
    is enough for it."""

    @property
    def rank(self) -> tuple[float, float]:
        """Higher is better."""
        return -self.excess, self.score


class Choice(NamedTuple):
    policy: Policy
    step: int
    lead: Comparison | None = None
    """Over the last iterate's greedy actions, on the episodes that chose it. None for those."""


class Contest(NamedTuple):
    last: Choice
    rivals: list[Candidate]
    """Those that did better than the last iterate, by the same measure."""
    training_return: float | None
    """The last iterate's, for which it sampled."""
    margin: float
    """A smaller lead is not worth the episodes that would show it."""
    seed: int
    spare_steps: int
    """Past the size of the final evaluation, rounds go on only while these last."""


def choose(player: Player, contest: Contest) -> Choice:
    """All play the same fresh episodes, twice as many each round, until one is clearly ahead."""
    last, rivals, sampled, margin, seed, spare_steps = contest
    if not rivals and sampled is None:
        return last
    seeds = env_seeds(generator(seed, Stream.SELECTION_ENVS), _MOST_EPISODES)

    def extended(policy: Policy, returns: list[float], count: int) -> list[float]:
        return returns + returns_of(player.play(policy, seeds[len(returns) : count]))

    standing = extended(last.policy, [], _FIRST_EPISODES)
    if sampled is not None and sampled > fmean(standing) + margin:
        rivals = [*rivals, Candidate(last.policy.sampling(True), last.step, sampled)]
    racing = [(each, list[float]()) for each in rivals]
    while racing:
        racing = [(each, extended(each.policy, had, len(standing))) for each, had in racing]
        racing.sort(key=lambda pair: -fmean(pair[1]))
        leads = [(*pair, Comparison.of(pair[1], standing)) for pair in racing]
        for rival, _, lead in leads:
            if lead.is_above(margin):
                return Choice(rival.policy, rival.step, lead)
        racing = [
            (each, had)
            for place, (each, had, lead) in enumerate(leads)
            if (place < _FINALISTS and lead.mean > margin)
            or (each.is_start and (lead.high or 0) > margin)
        ]
        count = 2 * len(standing)
        is_spent = count > player.settings.episodes and 2 * player.steps > spare_steps
        if not racing or is_spent or count > _MOST_EPISODES:
            for rival, _, lead in leads:
                if rival.is_start and lead.mean > margin:
                    return Choice(rival.policy, rival.step, lead)
            break
        standing = extended(last.policy, standing, count)
    return last
