"""Every setting, once: these classes drive the keywords, the flags, the help and `config.json`.

Nothing here imports JAX, so that `--help` answers at once.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar, get_args

from surefoot import checks
from surefoot.errors import SettingError, suggestion

Algorithm = Literal["auto", "ppo", "trpo", "npg", "a2c", "reinforce"]
StepRuleName = Literal["measured", "kl", "fixed", "bound"]
ExplorationName = Literal["paced", "free"]
Baseline = Literal["none", "leave-one-out", "learned"]
Weighting = Literal["discounted", "undiscounted"]

EVALUATION_EPISODES = 20
# What `resume` may be given: how long to go on, and the code that a run's files cannot supply.
RESUMABLE = (
    *("steps", "updates", "minutes", "target_return", "eval_episodes", "workers", "devices", "ray"),
    *("env_kwargs", "wrappers", "eval_env", "actor", "critic", "callback"),
)

_SEED = checks.whole(0, 2**32 - 1)
_POSITIVE = checks.real(0, exclusive=True)
_WORKERS = checks.whole(0, 1024)
_WIDTHS = checks.tuple_of(checks.whole(1, 4096), most=16)


def _setting(check: checks.Check, default: Any = None) -> Any:
    return field(default=default, metadata={"check": check})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A setting that is left as None is chosen from the spaces, the budget and measurements."""

    algo: Algorithm = _setting(checks.one_of(get_args(Algorithm)), "auto")
    """The algorithm."""
    steps: int | str | None = _setting(checks.count(10**13))
    """Env steps in all, such as 200000, 2e5, 200k or 1M. Left out, 200k."""
    updates: int | None = _setting(checks.whole(1, 10**9))
    """A budget in updates, instead of one in steps."""
    minutes: float | None = _setting(_POSITIVE)
    """A budget in time. With another budget too, the first to run out ends the run."""
    target_return: float | None = _setting(checks.real(-math.inf))
    """Stop once the training return reaches this."""
    seed: int = _setting(_SEED, 0)
    """The same seed gives the same weights."""
    seeds: int | None = _setting(checks.whole(1, 1024))
    """Train this many seeds, counting up from the first, and give their interquartile mean."""
    start_from: str | None = _setting(checks.path)
    """The folder of a run whose policy is to be fine-tuned."""
    callback: str | None = _setting(checks.code)
    """Called with each row of metrics; returning True stops the run. Give file.py:function."""
    tensorboard: bool = _setting(checks.flag, False)
    """Write TensorBoard logs in the run's folder too."""

    env_kwargs: dict[str, Any] | None = _setting(checks.keywords)
    """Keyword arguments for the env, as name=value pairs or one JSON object."""
    wrappers: tuple[str, ...] = _setting(checks.tuple_of(checks.code, most=32, lone=True), ())
    """Wrappers for each env, innermost first: 'FrameStackObservation(4)', or file.py:Name."""
    eval_env: str | None = _setting(checks.anything)
    """Evaluate on this env instead of the training one."""
    eval_episodes: int = _setting(checks.whole(0, 10**6), EVALUATION_EPISODES)
    """Episodes in the final evaluation; 0 skips it."""
    log_info: tuple[str, ...] = _setting(checks.names, ())
    """Keys of the env's info to log, such as is_success."""

    num_envs: int | None = _setting(checks.whole(1, 2**16))
    """Copies of the env that run side by side."""
    workers: int | None = _setting(_WORKERS)
    """Processes that step a Gymnasium env; 0 keeps it in this one. Results are the same."""
    ray: str | None = _setting(checks.text)
    """Run workers, or seeds, on the Ray cluster at this address, or on a private one: local."""
    devices: int | None = _setting(checks.whole(1, 2**16))
    """Share the envs and the batch among this many of JAX's devices."""
    rollout_steps: int | None = _setting(checks.whole(1, 10**6))
    """Steps in each copy between updates."""
    hidden: tuple[int, ...] | None = _setting(_WIDTHS)
    """Widths of the hidden layers of the actor and the critic."""
    memory: bool = _setting(checks.flag, False)
    """Give the policy an LSTM, for an env whose observation leaves something out."""
    actor: str | None = _setting(checks.code)
    """Your own Equinox network as the actor: file.py:function that builds it."""
    critic: str | None = _setting(checks.code)
    """Your own Equinox network as the critic."""
    gamma: float | None = _setting(checks.real(0, 1))
    """Discount."""
    gae_lambda: float | None = _setting(checks.real(0, 1))
    """How far advantages follow real rewards (1) instead of the critic (0)."""
    epochs: int | None = _setting(checks.whole(1, 1000))
    """Passes over a batch: by the critic, and in ppo by the actor too."""
    minibatches: int | None = _setting(checks.whole(1, 2**20))
    """How many minibatches a pass has."""
    entropy_coef: float | None = _setting(checks.real(0))
    """Weight of an entropy bonus, beside advantages of unit spread."""
    exploration: ExplorationName | None = _setting(checks.one_of(get_args(ExplorationName)))
    """Whether exploration is paced over the budget, or left to the gradient."""
    clip_range: float | None = _setting(checks.real(0, 10, exclusive=True))
    """ppo's limit on how far the probability ratio is rewarded for leaving 1."""
    baseline: Baseline | None = _setting(checks.one_of(get_args(Baseline)))
    """What reinforce subtracts from each return."""
    weighting: Weighting | None = _setting(checks.one_of(get_args(Weighting)))
    """Whether reinforce weights step t by γ^t, as the true gradient does."""

    step_rule: StepRuleName | None = _setting(checks.one_of(get_args(StepRuleName)))
    """How a step's length is set: a KL budget that is measured or not, a rate, or the bound."""
    learning_rate: float | None = _setting(_POSITIVE)
    """A fixed step size for the actor, instead of a measured one."""
    target_kl: float | None = _setting(checks.real(0, 10, exclusive=True))
    """A fixed KL divergence for each update, instead of a measured one."""
    initial_kl: float | None = _setting(checks.real(0, 10, exclusive=True))
    """Where the KL budget starts."""
    beta: float | None = _setting(_POSITIVE)
    """For the bound's step: the objective's smoothness. Left out, it is measured."""
    sigma2: float | None = _setting(checks.real(0))
    """For the bound's step: the variance of a batch's gradient. Left out, it is measured."""
    gap: float | None = _setting(_POSITIVE)
    """For the bound's step: the most that the objective can gain. Left out, it is estimated."""


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    episodes: int = _setting(checks.whole(1, 10**6), EVALUATION_EPISODES)
    """How many episodes to play."""
    stochastic: bool = _setting(checks.flag, False)
    """Sample actions, instead of taking the most likely one."""
    seed: int = _setting(_SEED, 0)
    """Chooses the episodes. No seed gives those of training."""
    max_steps: int | None = _setting(checks.whole(1, 10**9))
    """Stop an episode here. Left out, the env's time limit, or 10,000 if it has none."""
    log_info: tuple[str, ...] = _setting(checks.names, ())
    """Keys of the env's info whose last value in an episode is averaged."""
    workers: int | None = _setting(_WORKERS)
    """Processes that step a Gymnasium env; 0 keeps it in this one. Results are the same."""


@dataclass(frozen=True, kw_only=True)
class SolveSettings:
    gamma: float | None = _setting(checks.real(0, 1))
    """Discount. Left out, the MDP's own, or 0.99 for a Gymnasium id."""
    updates: int = _setting(checks.whole(1, 10**12), 1000)
    """T, the number of updates that the step and the bound are for."""
    episodes: int = _setting(checks.whole(1, 10**9), 1)
    """Episodes in each update, which divide σ²."""
    env_kwargs: dict[str, Any] | None = _setting(checks.keywords)
    """Keyword arguments for the id or factory, as name=value pairs or one JSON object."""


Kind = TypeVar("Kind", Settings, EvaluationSettings, SolveSettings)


def validated(kind: type[Kind], given: Mapping[str, Any]) -> Kind:
    """Build settings from a user's values. None stands for a value that was left out."""
    known = {each.name: each.metadata["check"] for each in fields(kind)}
    for name in given.keys() - known.keys():
        hint = suggestion(name, known) or f" The settings are: {', '.join(known)}."
        raise SettingError(f"Unknown setting {name!r}.{hint}")
    present = {name: value for name, value in given.items() if value is not None}
    return kind(**{name: known[name](name, value) for name, value in present.items()})
