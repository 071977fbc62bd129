"""The `Algorithm` protocol, the built-in algorithms, and the parts that they are made of."""

from surefoot.algorithms.batch import Batch, Transitions
from surefoot.algorithms.critics import Critic, CriticRegression
from surefoot.algorithms.gae import GAE
from surefoot.algorithms.kfac import KFAC, KroneckerFactors
from surefoot.algorithms.nac import NAC
from surefoot.algorithms.natural_gradient import NPG, TRPO, ConjugateGradient
from surefoot.algorithms.plain_gradient import A2C, REINFORCE, MonteCarlo
from surefoot.algorithms.policy_gradient import PolicyGradient
from surefoot.algorithms.ppo import PPO, clipped_loss
from surefoot.algorithms.protocol import Algorithm, Executor, Progress, Task, Traits
from surefoot.algorithms.replay import Replay
from surefoot.algorithms.returns import discounted_sum, q_lambda_returns, td_errors
from surefoot.algorithms.step_size import MeasuredKL, SearchLine
from surefoot.collectors.collector import Noise
from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.observations import Features
from surefoot.policies.actor import Actor
from surefoot.policies.distributions import Distribution

__all__ = [  # noqa: RUF022 (in the order of the API reference)
    "Algorithm", "Trajectory", "Progress", "Traits", "Task", "Executor", "Noise", "Replay",
    "NAC", "PolicyGradient", "KFAC", "PPO", "clipped_loss", "TRPO", "NPG", "A2C", "REINFORCE",
    "Actor", "Distribution", "Features", "Transitions", "Batch", "discounted_sum", "td_errors",
    "q_lambda_returns", "Critic", "CriticRegression", "GAE", "MonteCarlo",
    "KroneckerFactors", "ConjugateGradient", "SearchLine", "MeasuredKL",
]  # fmt: skip
