"""From settings and an env's facts to the parts of a run, and its first state."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from surefoot.errors import SettingError
from surefoot.maths import trees
from surefoot.parts.collectors.contract import Rollouts, padding
from surefoot.parts.envs.kinds import EnvFacts, Source
from surefoot.parts.exploration import can_roam
from surefoot.parts.networks.custom import user_module
from surefoot.parts.networks.network import Network
from surefoot.parts.policy import Policy
from surefoot.settings import Settings
from surefoot.tabular.mdp import MDP
from surefoot.training.budget import Budget
from surefoot.training.choices import Choices
from surefoot.training.evaluation import require_fit
from surefoot.training.learner import Learner, LearnerState
from surefoot.training.recipes import RECIPES
from surefoot.training.seeds import Stream, generator


class Inheritance(NamedTuple):
    """What a run takes from the one that it starts from."""

    policy: Policy
    critic: dict[str, Any]
    """Its arrays by name. They are used if they fit."""

    def shaped(self, settings: Settings) -> Settings:
        """The settings, with the shape of this policy's network."""
        network, memory = self.policy.actor.network, self.policy.has_memory
        hidden = network.hidden if isinstance(network, Network) else settings.hidden
        if settings.hidden not in (None, hidden) or settings.memory > memory:
            raise SettingError(
                f"The policy to start from has hidden={hidden} and memory={memory}. Leave them out."
            )
        return replace(settings, hidden=hidden, memory=memory)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    """With every default that was chosen."""
    facts: EnvFacts
    learner: Learner
    rollouts: Rollouts
    budget: Budget
    workers: int | None
    mdp: MDP | None

    @classmethod
    def of(cls, source: Source, settings: Settings) -> Self:
        choices, facts = Choices(settings, source), source.facts
        learner, mdp = RECIPES[settings.algo](choices), choices.mdp()
        budget, workers = choices.budget(), choices.workers()
        whole_episodes = learner.estimator.whole_episodes
        choices.shape_actor()
        shape = choices.num_envs(), choices.rollout_steps(whole_episodes)
        settings = choices.resolved()
        rollouts = Rollouts(
            *shape,
            one_episode=whole_episodes,
            log_info=settings.log_info,
            roams=settings.exploration == "paced" and can_roam(facts.actions),
            memory=settings.memory,
        )
        return cls(settings, facts, learner, rollouts, budget, workers, mdp)

    def first_state(self, inherited: Inheritance | None = None) -> LearnerState:
        settings, facts, fit = self.settings, self.facts, self.learner.estimator.critic_fit
        rng = generator(settings.seed, Stream.WEIGHTS)
        spaces, module = (facts.observations, facts.actions), user_module(settings.actor)
        hidden = settings.hidden or ()
        policy = Policy.create(*spaces, hidden, rng, memory=settings.memory, module=module)
        critic = fit.create(policy, rng, user_module(settings.critic)) if fit else None
        if inherited:
            require_fit(policy := inherited.policy, facts)
            if trees.has_layout(critic, inherited.critic):
                critic = trees.with_leaves(critic, inherited.critic)
        return self.learner.init(policy, critic, padding(facts, self.rollouts, np), rng)
