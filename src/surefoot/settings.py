"""Every setting, with its check. These classes drive the keywords, the flags and `config.json`.

Nothing here imports JAX, so that `--help` answers at once.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from surefoot import checks
from surefoot.errors import SettingError, suggestion
from surefoot.user_code import Code, is_code_name

if TYPE_CHECKING:
    from surefoot.algorithms import Algorithm
    from surefoot.policies.policy import Policy
    from surefoot.training.result import Run

    type AlgorithmLike = Code | Algorithm[Any]
    type Trained = Run | Policy
else:
    AlgorithmLike, Trained = Code, object

AlgorithmName = Literal["auto", "nac", "kfac", "ppo", "trpo", "npg", "a2c", "reinforce"]
StepRuleName = Literal["measured", "kl", "fixed", "bound"]
ExplorationName = Literal["paced", "free"]
Baseline = Literal["none", "leave-one-out", "learned"]
Weighting = Literal["discounted", "undiscounted"]
StrPath = str | os.PathLike[str]
EnvLike = object
"""A name, a factory, a Gymnasium env or vector env, a pure-JAX env or a finite MDP."""

EVALUATION_EPISODES = 20
AUTO_STEPS = "auto"
# What `resume` may be given: how long to go on, and the code that a run's files cannot supply.
RESUMABLE = (
    *("steps", "updates", "minutes", "target_return", "eval_episodes", "workers", "devices", "ray"),
    *("algo", "env_kwargs", "wrappers", "eval_env", "eval_env_kwargs", "reference"),
    *("actor", "critic", "callback"),
)
STARTS = ("start_from", "demonstrations")

_SEED = checks.whole(0, 2**32 - 1)
_WORKERS = checks.whole(0, 1024)
_KL = checks.real(0, 10, exclusive=True)


def _setting(check: checks.Check, default: object = None) -> Any:
    return field(default=default, metadata={"check": check})


def _steps(name: str, value: object) -> object:
    is_auto = isinstance(value, str) and value.strip().lower() == AUTO_STEPS
    return AUTO_STEPS if is_auto else checks.count(1, 10**13)(name, value)


def _algorithm(name: str, value: object) -> object:
    is_builtin = isinstance(value, str) and not is_code_name(value)
    return checks.one_of(get_args(AlgorithmName))(name, value) if is_builtin else value


@dataclass(frozen=True, kw_only=True)
class CommonSettings:
    steps: int | str | None = _setting(_steps)
    """Env steps in all, such as 2e5, 200k or 1M, or auto: until it levels off. Left out, 200k."""
    algo: AlgorithmLike = _setting(_algorithm, "auto")
    """nac, kfac, ppo, trpo, npg, a2c, reinforce, or your own as file.py:name. auto chooses."""
    seed: int = _setting(_SEED, 0)
    """The same seed gives the same weights."""
    seeds: int | None = _setting(checks.whole(1, 1024))
    """Train this many seeds, counting up, and give their interquartile mean. Left out, one."""
    start_from: Any = _setting(checks.path_or_object)
    """A run's folder, or your rule as file.py:function; in Python, a Run or a Policy too."""
    demonstrations: Any = _setting(checks.path_or_object)
    """Logged steps to start by cloning: a CSV file, or minari/ID; in Python, rows or a dataset."""


@dataclass(frozen=True, kw_only=True)
class EnvSettings:
    env_kwargs: dict[str, Any] | None = _setting(checks.keywords)
    """Keyword arguments for the env, as name=value pairs or one JSON object."""
    wrappers: tuple[Code, ...] = _setting(checks.tuple_of(checks.code, most=32, lone=True), ())
    """Wrappers for each env, innermost first: 'FrameStackObservation(4)', or file.py:Name."""
    log_info: tuple[str, ...] = _setting(checks.names, ())
    """Keys of the env's info to log, such as is_success."""
    constraints: dict[str, Any] | None = _setting(checks.limits)
    """Limits on an episode's expected sum of keys of the env's info, such as violation=0.5."""
    eval_env: EnvLike = _setting(checks.anything)
    """The env to evaluate on. Left out, the training one."""
    eval_env_kwargs: dict[str, Any] | None = _setting(checks.keywords)
    """Keyword arguments for eval_env, or else changes to env_kwargs, such as split=test."""
    eval_episodes: int = _setting(checks.whole(0, 10**6), EVALUATION_EPISODES)
    """Episodes in the final evaluation. 0 skips all evaluation, but for any eval_every."""
    eval_every: int | str | None = _setting(checks.count(0, 10**13))
    """Steps between evaluations along the run; 0 is never. Left out, they take under a tenth."""
    reference: Code | None = _setting(checks.code)
    """Your own rule to compare with, as file.py:function. Left out, random and constant actions."""


@dataclass(frozen=True, kw_only=True)
class MonitoringSettings:
    updates: int | None = _setting(checks.whole(1, 10**9))
    """A budget in updates, instead of one in steps."""
    minutes: float | None = _setting(checks.POSITIVE)
    """A budget in time. With another budget too, the first to run out ends the run."""
    target_return: float | None = _setting(checks.real(-math.inf))
    """Stop once the evaluated return reaches this. Left out, the budget is spent."""
    callback: Code | None = _setting(checks.code)
    """Called with each row of metrics; returning True stops the run. Give file.py:function."""
    tensorboard: bool = _setting(checks.flag, False)
    """Write TensorBoard logs in the run's folder too."""


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    hidden: tuple[int, ...] | None = _setting(checks.tuple_of(checks.whole(1, 4096), most=16))
    """Widths of the actor's and the critic's hidden layers. Left out, 64 64, or 256 after a CNN."""
    memory: bool = _setting(checks.flag, False)
    """Give the policy an LSTM, for an env whose observation leaves something out."""
    lstm_size: int | None = _setting(checks.whole(1, 4096))
    """Cells in that LSTM. Left out, 64."""
    critic_only: tuple[str, ...] = _setting(checks.names, ())
    """Keys of a Dict observation that the policy never reads. Unreadable ones are left out."""
    max_sequence_length: int | None = _setting(checks.whole(1, 1024))
    """The most items in a Sequence observation. Time grows with it. Left out, 64."""
    actor: Code | None = _setting(checks.code)
    """Your own Equinox network as the actor: file.py:function that builds it."""
    critic: Code | None = _setting(checks.code)
    """Your own Equinox network as the critic."""


@dataclass(frozen=True, kw_only=True)
class ComputeSettings:
    num_envs: int | None = _setting(checks.whole(1, 2**16))
    """Copies of the env that run side by side. Left out, 8 or 16."""
    rollout_steps: int | None = _setting(checks.whole(1, 10**6))
    """Steps in each copy between updates. Left out, a batch of 128 to 8192, by the budget."""
    workers: int | None = _setting(_WORKERS)
    """Processes that step a Gymnasium env, to the same result. Left out, where safe and faster."""
    ray: str | None = _setting(checks.text)
    """Run workers, or seeds, on the Ray cluster at this address, or on a private one: local."""
    devices: int | None = _setting(checks.whole(1, 2**16))
    """Share the envs and the batch among this many of JAX's devices. Left out, one."""


@dataclass(frozen=True, kw_only=True)
class LearningSettings:
    gamma: float | None = _setting(checks.real(0, 1))
    """Discount. Left out, it follows the budget and what the run shows of the env."""
    replay_ratio: float | None = _setting(checks.real(0, 1024, exclusive=True))
    """Replayed steps that nac's critic fits for each env step. Left out, 24, and less past 200k."""
    gae_lambda: float | None = _setting(checks.real(0, 1))
    """How far advantages follow real rewards (1) or the critic (0). Left out, 0.8 to 0.95."""
    epochs: int | None = _setting(checks.whole(1, 1000))
    """Passes over a batch by the critic, and in ppo by the actor. Left out, 4, or 10 in ppo."""
    minibatches: int | None = _setting(checks.whole(1, 2**20))
    """Minibatches in a pass. Left out, about 256 steps in each."""
    entropy_coef: float | None = _setting(checks.real(0))
    """Weight of an entropy bonus, beside advantages of unit spread. Left out, 0."""
    exploration: ExplorationName | None = _setting(checks.one_of(get_args(ExplorationName)))
    """Paced over the budget, or left to the gradient. Left out, paced but in a2c and reinforce."""
    clip_range: float | None = _setting(checks.real(0, 10, exclusive=True))
    """ppo's limit on how far the probability ratio is rewarded for leaving 1. Left out, 0.2."""
    baseline: Baseline | None = _setting(checks.one_of(get_args(Baseline)))
    """What reinforce subtracts from each return. Left out, learned."""
    weighting: Weighting | None = _setting(checks.one_of(get_args(Weighting)))
    """Whether reinforce weights step t by gamma^t. Left out, only for a finite MDP or the bound."""


@dataclass(frozen=True, kw_only=True)
class StepSizeSettings:
    step_rule: StepRuleName | None = _setting(checks.one_of(get_args(StepRuleName)))
    """How a step's length is set. Left out, measured, unless a rate or a KL is given."""
    learning_rate: float | None = _setting(checks.POSITIVE)
    """A fixed step size for the actor. Left out, the step is measured."""
    target_kl: float | None = _setting(_KL)
    """A fixed KL divergence for each update. Left out, the step is measured."""
    initial_kl: float | None = _setting(_KL)
    """Where the KL budget starts. Left out, at most 0.06, or at most 0.1 in nac."""
    beta: float | None = _setting(checks.POSITIVE)
    """For the bound's step: the objective's smoothness. Left out, it is measured."""
    sigma2: float | None = _setting(checks.real(0))
    """For the bound's step: the variance of a batch's gradient. Left out, it is measured."""
    gap: float | None = _setting(checks.POSITIVE)
    """For the bound's step: the most that the objective can gain. Left out, it is estimated."""


@dataclass(frozen=True, kw_only=True)
class Settings(
    StepSizeSettings,
    LearningSettings,
    ComputeSettings,
    NetworkSettings,
    MonitoringSettings,
    EnvSettings,
    CommonSettings,
):
    """The settings of `train`. None stands for one that is left out, and so is chosen for you."""


ALGORITHM_SETTINGS = (
    *(each.name for each in (*fields(LearningSettings), *fields(StepSizeSettings))),
    *("hidden", "critic"),
)


class TrainKeywords(TypedDict, total=False):
    """The keywords of `train`, for editors and type checkers. A test compares it to `Settings`."""

    out: StrPath | None
    steps: float | str | None
    algo: AlgorithmName | AlgorithmLike
    seed: int
    start_from: StrPath | Code | Trained | None
    demonstrations: StrPath | Iterable[Any] | None
    env_kwargs: Mapping[str, Any] | None
    wrappers: Code | Sequence[Code]
    log_info: str | Sequence[str]
    constraints: Mapping[str, float] | None
    eval_env: EnvLike
    eval_env_kwargs: Mapping[str, Any] | None
    eval_episodes: int
    eval_every: float | str | None
    reference: Code | None
    updates: int | None
    minutes: float | None
    target_return: float | None
    callback: str | Callable[[Any], object] | None
    tensorboard: bool
    hidden: Sequence[int] | None
    memory: bool
    lstm_size: int | None
    critic_only: str | Sequence[str]
    max_sequence_length: int | None
    actor: Code | None
    critic: Code | None
    num_envs: int | None
    rollout_steps: int | None
    workers: int | None
    ray: str | None
    devices: int | None
    gamma: float | None
    replay_ratio: float | None
    gae_lambda: float | None
    epochs: int | None
    minibatches: int | None
    entropy_coef: float | None
    exploration: ExplorationName | None
    clip_range: float | None
    baseline: Baseline | None
    weighting: Weighting | None
    step_rule: StepRuleName | None
    learning_rate: float | None
    target_kl: float | None
    initial_kl: float | None
    beta: float | None
    sigma2: float | None
    gap: float | None


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    episodes: int = _setting(checks.whole(1, 10**6), EVALUATION_EPISODES)
    """How many episodes to play."""
    seed: int = _setting(_SEED, 0)
    """Chooses the episodes. No seed gives those of training."""
    max_steps: int | None = _setting(checks.whole(1, 10**9))
    """Stop an episode here. Left out, the env's time limit, or 10,000 if it has none."""
    num_envs: int | None = _setting(checks.whole(1, 2**16))
    """The most copies of a Gymnasium env to open. Left out, no more than the run's own."""
    log_info: tuple[str, ...] = _setting(checks.names, ())
    """Keys of the env's info whose last value in an episode is averaged."""
    workers: int | None = _setting(_WORKERS)
    """Processes that step a Gymnasium env, to the same result. Left out, where safe and faster."""


@dataclass(frozen=True, kw_only=True)
class SolveSettings:
    gamma: float | None = _setting(checks.real(0, 1))
    """Discount. Left out, the MDP's own, or 0.99 for a Gymnasium id."""
    updates: int = _setting(checks.whole(1, 10**12), 1000)
    """T, the number of updates that the step and the bound are for."""
    episodes: int = _setting(checks.whole(1, 10**9), 1)
    """Episodes in each update, which divide its variance."""
    env_kwargs: dict[str, Any] | None = _setting(checks.keywords)
    """Keyword arguments for the id or factory, as name=value pairs or one JSON object."""


def validated[Kind: (Settings, EvaluationSettings, SolveSettings)](
    kind: type[Kind], given: Mapping[str, object]
) -> Kind:
    """Build settings from a user's values. None stands for a value that was left out."""
    known = {each.name: each.metadata["check"] for each in fields(kind)}
    for name in given.keys() - known.keys():
        hint = suggestion(name, known) or f" The settings are: {', '.join(known)}."
        raise SettingError(f"Unknown setting {name!r}.{hint}")
    present = {name: value for name, value in given.items() if value is not None}
    return kind(**{name: known[name](name, value) for name, value in present.items()})
