"""Defaults that follow from the budget. None depends on which env it is."""

import math

STEPS = 200_000
HIDDEN = (64, 64)
HIDDEN_AFTER_IMAGES = (256,)
LONGEST_EPISODE = 2000  # for whole episodes of an env that declares no time limit

_FEWEST_ROLLOUT_STEPS = 16
_FEWEST_EPISODES = 20  # for each copy
_MOST_BATCH_NUMBERS = 2**25
_MINIBATCH = 256


def gamma(steps: int, *, terminates: bool, time_limit: int | None = None) -> float:
    """A far horizon is nearer the undiscounted return, but its values take more data to learn.
    Past the time limit it would count rewards that no episode gets."""
    nearest, farthest = (200, 300) if terminates else (100, min(time_limit or 1000, 1000))
    return 1 - 1 / max(min(steps // 500 - 100, farthest), nearest)


def most_kl(steps: int, *, only_choices: bool) -> float:
    """A long step can flip choices in states that the batch did not visit, which its slope cannot
    show. Only a short run needs to take that risk."""
    return min(max(20 / math.sqrt(steps), 0.02), 0.2) if only_choices else 0.2


def num_envs(steps: int) -> int:
    """More copies make a batch more varied, but each must live through enough episodes."""
    return 8 if steps < STEPS else 16


def num_envs_on_accelerator(steps: int, time_limit: int | None) -> int:
    """There copies are nearly free and steps are not, so the same batch is wider and shorter."""
    by_batch = 2 * math.sqrt(steps) / _FEWEST_ROLLOUT_STEPS
    by_episodes = steps / (_FEWEST_EPISODES * (time_limit or LONGEST_EPISODE))
    return 2 ** int(math.log2(min(max(min(by_batch, by_episodes), num_envs(steps)), 4096)))


def rollout_steps(steps: int, copies: int, observation_size: int) -> int:
    """A budget is shared between more updates and better ones, so the batch grows as its root."""
    batch = int(min(max(2 * math.sqrt(steps), 256), 8192, _MOST_BATCH_NUMBERS / observation_size))
    wanted, each = max(batch // copies, _FEWEST_ROLLOUT_STEPS), math.ceil(steps / copies)
    # A little less than wanted, so that whole rollouts leave little of the budget over.
    return each // math.ceil(each / wanted)


def minibatches(rows: int, batches: int) -> int:
    """For an epoch over `rows` steps, which come from `batches` rollouts."""
    return min(max(round(rows / _MINIBATCH), 4 * batches), 32, rows)
