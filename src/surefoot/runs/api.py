"""Starting, resuming and loading a run."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from surefoot.errors import SettingError
from surefoot.files.config import config_of, repeated
from surefoot.files.run_folder import RunFolder
from surefoot.files.saved_policy import inheritance_in, policy_in
from surefoot.parts.policy import Policy
from surefoot.runs.budgets import LIMITS, with_new_totals
from surefoot.runs.result import Run
from surefoot.runs.session import Session, Watcher, envs_of
from surefoot.settings import RESUMABLE, Settings, validated
from surefoot.training.budget import Usage
from surefoot.training.choices import budget_of
from surefoot.training.compiling import cached_compiling
from surefoot.training.evaluation import require_fit
from surefoot.training.loop import Training
from surefoot.training.plan import Inheritance, Plan


def train(env: Any, *, out: str | Path | None = None, **settings: Any) -> Run:
    """Train a policy on `env`, evaluate it, and save the run in the new folder `out` if given.

    `env` is an id, `module:Id`, `file.py:factory`, `gymnax/ID`, `brax/ID`, `envpool/ID`, a factory,
    a Gymnasium env or vector env, a pure-JAX env or a finite MDP. The settings are the fields of
    `surefoot.Settings`, such as `algo`, `steps` and `seed`; each that is left out is chosen for you.
    """
    folder = None if out is None else partial(RunFolder, out)
    return start(env, validated(Settings, settings), folder)


def resume(run: str | Path, **given: Any) -> Run:
    """Go on with a saved run from its last checkpoint. `steps` is a new total.

    Code of your own, such as `env`, must be given again: a run's files never choose any.
    """
    return carry_on(RunFolder(run), given)


def load(run: str | Path, *, best: bool = False, actor: Any = None) -> Policy:
    """The last or the best policy of a saved run. Give `actor` again if it was your own."""
    return policy_in(RunFolder(run).read_checkpoint(), actor, best)


def start(
    env: Any,
    settings: Settings,
    name_folder: Callable[[], RunFolder] | None,
    watcher: Watcher | None = None,
) -> Run:
    inherited = _inheritance(settings)
    settings = inherited.shaped(settings) if inherited else settings
    with cached_compiling(), envs_of(env, settings) as (source, exam):
        plan = Plan.of(source, settings)
        training = Training(source, plan, inherited)
        session = Session(training, exam, _config(env, plan), watcher)
        if name_folder is None:
            return session.carry_out(None)
        folder = name_folder()
        with folder.created(session.config):
            try:
                return session.carry_out(folder)
            except Exception as error:
                folder.write_error(error) if training.usage.updates else folder.discard()
                raise


def carry_on(folder: RunFolder, given: Mapping[str, Any], watcher: Watcher | None = None) -> Run:
    _require_resumable(given)
    folder.read_config()  # a folder that is no run gets no lock
    with folder.locked():
        config = folder.read_config()
        values = repeated(config, {name: given[name] for name in given.keys() - set(LIMITS)})
        env, settings = values.pop("env"), validated(Settings, values)
        saved = folder.read_checkpoint() if folder.has_begun else None
        first_budget = config.get("first_budget") or _limits(settings)
        totals = _limits(with_new_totals(settings, given, _usage_in(saved)))
        with cached_compiling(), envs_of(env, settings) as (source, exam):
            if saved:
                require_fit(policy_in(saved, settings.actor), source.facts)
            # The first budget chose the horizon and the step's limit, which must stay.
            plan = Plan.of(source, replace(settings, **first_budget))
            settings = replace(plan.settings, **totals)
            plan = replace(plan, settings=settings, budget=budget_of(settings))
            training = Training(source, plan, None if saved else _inheritance(settings))
            if saved:
                training.restore(saved)
            changed = {"first_budget": first_budget} if totals != first_budget else {}
            session = Session(training, exam, _config(env, plan) | changed, watcher)
            folder.write_config(session.config)
            try:
                return session.carry_out(folder)
            except Exception as error:
                folder.write_error(error)
                raise


def _require_resumable(given: Mapping[str, Any]) -> None:
    validated(Settings, {name: value for name, value in given.items() if name != "env"})
    if fixed := sorted(given.keys() - {"env", *RESUMABLE}):
        raise SettingError(
            f"A resumed run keeps its {fixed[0]}. To change it, train a new run with start_from."
        )


def _inheritance(settings: Settings) -> Inheritance | None:
    if settings.start_from is None:
        return None
    return inheritance_in(RunFolder(settings.start_from).read_checkpoint(), settings.actor)


def _config(env: Any, plan: Plan) -> dict[str, Any]:
    return config_of(env, plan.settings, plan.facts.actions.continuous)


def _limits(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in LIMITS}


def _usage_in(saved: dict[str, Any] | None) -> Usage:
    if saved is None:
        return Usage(0, 0, 0.0)
    return Usage(
        saved["tracker"]["steps"], saved["metrics"]["updates"], saved["metrics"]["seconds"]
    )
