"""Defaults that follow from the budget and the spaces. None depends on which env it is."""

import math

from surefoot.envs.sources import EnvSpec

STEPS = 200_000
HIDDEN = (64, 64)
LSTM_SIZE = 64
SEQUENCE_LENGTH = 64
MAX_EPISODE_STEPS = 2000  # for whole episodes of an env that declares no time limit

_MIN_ROLLOUT_STEPS = 16
_MIN_EPISODES_PER_ENV = 20
_MAX_BATCH_BYTES = 2**25  # of its observations and logits; learning takes some fifty times that
_MINIBATCH_SIZE = 256
_OFF_POLICY_BATCH = 128


def hidden(env: EnvSpec) -> tuple[int, ...]:
    """One wide layer after a CNN, and a table for a finite MDP."""
    return (256,) if env.observations.images else () if env.mdp else HIDDEN


def q_hidden(hidden: tuple[int, ...]) -> tuple[int, ...]:
    """A Q critic must tell actions apart as well as states, so it needs more than the actor."""
    return tuple(max(width, 128) for width in hidden or HIDDEN)


def replay_ratio(steps: int) -> float:
    """A small budget says that steps are dear, and a large one that time is."""
    return min(max(round(24 * math.sqrt(STEPS / steps)), 4), 24)


def gamma(steps: int, *, terminates: bool, time_limit: int | None = None) -> float:
    """A far horizon is nearer the undiscounted return, but its values take more data to learn.
    Past the time limit it would count rewards that no episode gets."""
    nearest, farthest = (200, 300) if terminates else (100, min(time_limit or 1000, 1000))
    return 1 - 1 / max(min(steps // 500 - 100, farthest), nearest)


def max_lasting_kl(steps: int, *, only_discrete: bool) -> float:
    """A long step can flip choices in states that the batch did not visit, which its slope cannot
    show. Only a short run needs to take that risk."""
    return max(20 / math.sqrt(steps), 0.02) if only_discrete else math.inf


def batch_size(steps: int) -> float:
    """A budget is shared between more updates and better ones, so the batch grows as its root."""
    return 2 * math.sqrt(steps)


def usual_batch(steps: int) -> int:
    return int(min(max(batch_size(steps), 256), 8192))


def max_batch(env: EnvSpec) -> int:
    """The most steps that fit in memory at once, at what the learner holds for each."""
    observations = env.observations
    pixels = sum(math.prod(each.shape) for each in observations.images if each.dtype == "uint8")
    floats = observations.size - pixels + env.actions.noise_size
    return max(_MAX_BATCH_BYTES // (pixels + 4 * floats), 1)


def num_envs(steps: int, *, off_policy: bool = False) -> int:
    """More envs make a batch more varied, but each must live through enough episodes."""
    return 8 if steps < STEPS or off_policy else 16


def max_envs(env: EnvSpec, episode_steps: int | None) -> int:
    """For rollouts of whole episodes, or else of the least length."""
    if episode_steps:  # they are not replayed, so more fit
        return max(4 * max_batch(env) // episode_steps, 2)
    return max(max_batch(env) // _MIN_ROLLOUT_STEPS, 1)


def num_envs_on_accelerator(steps: int, time_limit: int | None) -> int:
    """There envs are nearly free and steps are not, so the same batch is wider and shorter."""
    by_batch = batch_size(steps) / _MIN_ROLLOUT_STEPS
    by_episodes = steps / (_MIN_EPISODES_PER_ENV * (time_limit or MAX_EPISODE_STEPS))
    return 2 ** int(math.log2(min(max(min(by_batch, by_episodes), num_envs(steps)), 4096)))


def rollout_steps(steps: int, num_envs: int, env: EnvSpec, *, off_policy: bool = False) -> int:
    """With a replay, a rollout only sets how often the actor moves."""
    usual = max(usual_batch(steps) // 7, _OFF_POLICY_BATCH) if off_policy else usual_batch(steps)
    least = 1 if off_policy else _MIN_ROLLOUT_STEPS
    wanted, each = max(min(usual, max_batch(env)) // num_envs, least), math.ceil(steps / num_envs)
    # A little less than wanted, so that whole rollouts leave little of the budget over.
    return each // math.ceil(each / wanted)


def minibatches(rows: int, batches: int) -> int:
    """For an epoch over `rows` steps, which come from `batches` rollouts."""
    return min(max(round(rows / _MINIBATCH_SIZE), 4 * batches), 32, rows)
