"""Training, resuming and loading a run."""

import time
from dataclasses import fields
from inspect import Parameter, signature
from typing import Any, Unpack, overload

from surefoot.io.run_folder import RunFolder
from surefoot.io.saved_policy import load_policy
from surefoot.policies.policy import Policy
from surefoot.process import public_call
from surefoot.settings import EnvLike, Settings, StrPath, TrainKeywords, validated
from surefoot.training.job import Job, open_context
from surefoot.training.multi_seed import run_seeds
from surefoot.training.result import Run, Seeds
from surefoot.training.run import Observer, SeedRun
from surefoot.user_code import Code

_latest: list[Run | Seeds | None] = [None]


@overload
def train(env: EnvLike, *, seeds: None = None, **settings: Unpack[TrainKeywords]) -> Run: ...
@overload
def train(env: EnvLike, *, seeds: int, **settings: Unpack[TrainKeywords]) -> Seeds: ...
@public_call()
def train(env: EnvLike, *, out: StrPath | None = None, **settings: Any) -> Run | Seeds:
    """Train a policy, and evaluate it.

    Args:
        env: An id, `module:Id`, `file.py:factory`, `gymnax/ID`, `brax/ID`, `envpool/ID`, a factory,
            a Gymnasium env or vector env, a pure-JAX env or a finite MDP.
        out: A new folder to save the run in.
        **settings: The fields of `Settings`, such as `steps`. Each that is left out is chosen.

    Returns:
        A `Run`, or `Seeds` if `seeds` is given.

    Example:
        >>> run = surefoot.train("CartPole-v1", steps=5000, out="runs/cartpole")
    """
    folder = None if out is None else RunFolder(out)
    return execute(Job.new(env, validated(Settings, settings), folder))


@public_call()
def resume(run: StrPath, **given: Any) -> Any:
    """Continue a saved run from its last checkpoint.

    Args:
        run: Its folder.
        **given: A new total in `steps`, `updates` or `minutes`; `target_return`, `eval_episodes`,
            `workers`, `devices` or `ray`; and your own code again, since a run's files choose none:
            `env`, `env_kwargs`, `wrappers`, `eval_env`, `eval_env_kwargs`, `reference`, `algo`,
            `actor`, `critic` or `callback`.

    Returns:
        What `train` would have.

    Example:
        >>> run = surefoot.resume("runs/cartpole", steps=10_000)
    """
    return execute(Job.saved(RunFolder(run), given))


@public_call()
def load(
    run: StrPath, *, last: bool = False, best: bool = False, actor: Code | None = None
) -> Policy:
    """Read a saved run's policy: the one that its evaluations chose.

    Args:
        run: Its folder.
        last: Take the last iterate instead.
        best: Take the one with the highest training return instead.
        actor: Your own network again, if the run had one.

    Returns:
        The policy, with its normalizer.

    Example:
        >>> action = surefoot.load("runs/cartpole").act([0.0, 0.1, 0.0, -0.1])
    """
    folder = RunFolder(run)
    return load_policy(folder, folder.read_checkpoint(), actor, last=last, best=best)


def last_run() -> Run | Seeds | None:
    """The latest run of this process that made an update, even one that an exception ended.

    Returns:
        What `train` would have, with no `evaluation` if the run was cut short.

    Example:
        >>> policy = surefoot.last_run().policy
    """
    return _latest[0]


def execute(job: Job, observer: Observer | None = None) -> Run | Seeds:
    started, began = {}, time.perf_counter()
    try:
        with open_context(job) as context:
            started = context.started
            if job.settings.seeds:
                result: Run | Seeds = run_seeds(context, observer)
            else:
                result = SeedRun(context, observer).run()
    except BaseException as error:
        runs = tuple(run for _, so_far in sorted(started.items()) if (run := so_far()))
        if runs and observer is None:  # the command line has its folder, and says so itself
            path, seconds = job.folder.path if job.folder else None, time.perf_counter() - began
            _latest[0] = Seeds(runs, seconds, path) if job.settings.seeds else runs[0]
            error.add_note("What was trained so far is kept: surefoot.last_run() gives it back.")
        raise
    _latest[0] = result
    return result


# Notebooks and `help` read the signature at run time, where `Unpack` shows nothing.
_KEYWORDS = [Parameter(f.name, Parameter.KEYWORD_ONLY, default=f.default) for f in fields(Settings)]
_OWN = list(signature(train).parameters.values())[:-1]
vars(train)["__signature__"] = signature(train).replace(parameters=_OWN + _KEYWORDS)
