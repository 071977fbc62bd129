"""A whole run, from an env and settings to a trained, evaluated and saved policy."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from surefoot.errors import SettingError
from surefoot.files.config import config_of
from surefoot.files.run_folder import RunFolder
from surefoot.parts.critic import Critic
from surefoot.parts.envs.sources import open_env
from surefoot.parts.policy import Policy
from surefoot.settings import EvaluationSettings, Settings, validated
from surefoot.training.evaluation import Evaluation, evaluate_on, require_fit
from surefoot.training.loop import Progress, Training
from surefoot.training.metrics import Row
from surefoot.training.stationarity import Stationarity, stationarity_of

_SECONDS_BETWEEN_SAVES = 30


@dataclass(frozen=True)
class Run:
    policy: Policy = field(repr=False)
    metrics: list[Row] = field(repr=False)
    """One dict for each update: the rows of `metrics.jsonl`."""
    settings: Settings = field(repr=False)
    """With the defaults that were chosen filled in."""
    steps: int
    seconds: float
    """Spent on training, without the evaluation."""
    evaluation: Evaluation | None
    stationarity: Stationarity
    path: Path | None
    critic: Critic | None = field(repr=False)

    def value(self, obs: ArrayLike) -> Any:
        """The critic's estimate of the discounted return, in the env's reward units."""
        if self.critic is None:
            raise SettingError("This run has no critic. Train with baseline='learned' to get one.")
        features = self.policy.features(jnp.asarray(self.policy.checked(obs)))
        return np.asarray(self.critic(features), np.float64)[()]

    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds and `--json` prints."""
        return {
            "run": self.path and str(self.path),
            "steps": self.steps,
            "updates": len(self.metrics),
            "seconds": self.seconds,
            "eval_return": self.evaluation and self.evaluation.mean,
            "evaluation": self.evaluation and asdict(self.evaluation),
            "stationarity": asdict(self.stationarity),
        }


def train(env: Any, *, out: str | Path | None = None, **settings: Any) -> Run:
    """Train a policy on `env`, evaluate it, and save the run in the new folder `out` if given.

    `env` is an id, `module:Id`, `file.py:factory`, `gymnax/ID`, a factory, a Gymnasium env, a
    pure-JAX env or a finite MDP. The settings are the fields of `surefoot.Settings`, such as
    `algo`, `steps` and `seed`; each that is left out is chosen for you.
    """
    return carry_out(
        env,
        validated(Settings, settings),
        create_folder=lambda config: None if out is None else RunFolder.create(out, config),
    )


def load(run: str | Path) -> Policy:
    """The last policy of a saved run. No code is taken from its files."""
    return RunFolder(run).read_policy()


def carry_out(
    env: Any,
    settings: Settings,
    create_folder: Callable[[dict[str, Any]], RunFolder | None],
    watch: Callable[[Progress], None] = lambda progress: None,
) -> Run:
    """Every mistake that can be found early is found before the folder is created."""
    with ExitStack() as stack:
        source = exam = stack.enter_context(closing(open_env(env, settings.env_kwargs)))
        training = Training(source, settings)
        if settings.eval_env is not None:
            exam = stack.enter_context(closing(open_env(settings.eval_env)))
            require_fit(training.state.policy, exam.facts)
        folder = create_folder(config_of(env, training.settings))
        _train_and_record(training, folder, watch)
        seconds = training.metrics.seconds

        evaluation = None
        if settings.eval_episodes:
            # Another env need not have the keys that the training env logs.
            keys = settings.log_info if exam is source else ()
            plan = EvaluationSettings(episodes=settings.eval_episodes, log_info=keys)
            evaluation = evaluate_on(training.state.policy, exam, plan)

    run = Run(
        policy=training.state.policy,
        metrics=training.metrics.rows,
        settings=training.settings,
        steps=training.steps,
        seconds=seconds,
        evaluation=evaluation,
        stationarity=stationarity_of(training.metrics.rows, training.settings, training.mdp),
        path=folder.path if folder else None,
        critic=training.state.critic,
    )
    if folder:
        folder.write_summary(run.summary())
    for key in settings.log_info:
        if all(row[f"info_per_step/{key}"] is None for row in run.metrics):
            warnings.warn(f"log_info: the env's info never had {key!r}.", stacklevel=3)
    return run


def _train_and_record(
    training: Training, folder: RunFolder | None, watch: Callable[[Progress], None]
) -> None:
    next_save = 0.0
    try:
        with closing(training.run()) as rollouts:
            for progress in rollouts:
                if folder:
                    folder.append("episodes", (each.to_json() for each in progress.episodes))
                if folder and progress.row:
                    folder.append("metrics", [progress.row])
                    if progress.row["seconds"] >= next_save:
                        folder.write_policy(training.state.policy)
                        next_save = progress.row["seconds"] + _SECONDS_BETWEEN_SAVES
                watch(progress)
    finally:
        # Whatever stopped the run, what it had learned is kept.
        if folder and training.metrics.rows:
            folder.write_policy(training.state.policy)
        elif folder:
            folder.discard()
