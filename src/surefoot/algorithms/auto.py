"""From the `algo` setting to an algorithm, and the choice that `auto` makes."""

from typing import Any

from surefoot.algorithms.kfac import KFAC
from surefoot.algorithms.nac import NAC
from surefoot.algorithms.natural_gradient import NPG, TRPO
from surefoot.algorithms.plain_gradient import A2C, REINFORCE
from surefoot.algorithms.ppo import PPO
from surefoot.algorithms.protocol import Algorithm, Task
from surefoot.errors import SettingError
from surefoot.settings import ALGORITHM_SETTINGS, Settings
from surefoot.user_code import resolve

BY_NAME = {kind.__name__.lower(): kind for kind in (NAC, KFAC, PPO, TRPO, NPG, A2C, REINFORCE)}

# Below this a run only tries the setup, and kfac compiles sooner. Above it steps are cheap, and
# learning from each once makes better use of the time.
_REPLAY_STEPS = range(5_000, 400_001)
_MIN_REPLAY_UPDATES = 30
_MAX_REPLAY_WIDTH = 1024  # of observations and of options, which every replayed step pays for


def choose(task: Task, given: Settings) -> str:
    """The name of the algorithm that `auto` runs."""
    taken = NAC().traits.settings
    fits = all(getattr(given, name) is None for name in ALGORITHM_SETTINGS if name not in taken)
    if given.replay_ratio or (fits and suits_replay(task, given)):
        return "nac"
    return "npg" if task.has_custom_actor else "kfac"  # K-FAC needs layers that are known


def suits_replay(task: Task, given: Settings) -> bool:
    """Whether `auto` would run `nac`, were the algorithms' own settings left out."""
    env = task.env
    return all(
        (
            given.steps is not None or not (given.updates or given.minutes),
            task.steps in _REPLAY_STEPS,
            task.steps >= _MIN_REPLAY_UPDATES * task.num_envs * task.rollout_steps,
            max(env.observations.width, env.actions.outputs) <= _MAX_REPLAY_WIDTH,
            not (env.observations.images or env.mdp or given.actor or given.critic),
            not given.memory,  # replayed memories go stale, and a cue that was learned is lost
        )
    )


def build(algo: object) -> Algorithm[Any]:
    """`algo` is a built-in name, or is or names an algorithm or a function that builds one."""
    found: Any = BY_NAME[algo] if isinstance(algo, str) and algo in BY_NAME else resolve(algo)
    if isinstance(found, type) or (callable(found) and not isinstance(found, Algorithm)):
        try:
            found = found()
        except TypeError as error:
            raise SettingError(f"algo could not be built without arguments: {error}") from error
    if not isinstance(found, Algorithm):
        raise SettingError(
            f"algo must have the methods init and update, but got {type(found).__name__}."
        )
    return found
