"""One seed's run, from its settings or from its folder."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from surefoot.files.config import config_of, repeated
from surefoot.files.run_folder import RunFolder
from surefoot.files.saved_policy import inheritance_in, policy_in
from surefoot.runs.budgets import LIMITS, limits_of, usage_in, with_new_totals
from surefoot.runs.result import Run
from surefoot.runs.session import Session, Watcher
from surefoot.runs.venue import Venue
from surefoot.settings import Settings, validated
from surefoot.training.choices import budget_of
from surefoot.training.evaluation import require_fit
from surefoot.training.plan import Inheritance, Plan


def new_session(venue: Venue, settings: Settings) -> Session:
    inherited = _inheritance(settings)
    plan = Plan.of(venue.source, inherited.shaped(settings) if inherited else settings)
    return Session(venue, venue.training(plan, inherited), _config(venue, plan))


def start_one(
    venue: Venue,
    settings: Settings,
    name_folder: Callable[[], RunFolder] | None,
    watcher: Watcher | None,
) -> Run:
    session = new_session(venue, settings)
    if name_folder is None or not venue.engine.writes_files:
        return session.carry_out(None, watcher)
    folder = name_folder()
    with folder.created(session.config):
        try:
            return session.carry_out(folder, watcher)
        except Exception as error:
            if session.training.usage.updates:
                folder.write_error(error)
            else:
                folder.discard()
            raise


def carry_one_on(
    venue: Venue, folder: RunFolder, given: Mapping[str, Any], watcher: Watcher | None
) -> Run:
    if not venue.engine.writes_files:
        session = _resumed_session(venue, folder, given)
        metrics = session.training.metrics
        metrics.rows += folder.read_metrics()[: metrics.updates]
        return session.carry_out(None, watcher)
    with folder.locked():
        session = _resumed_session(venue, folder, given)
        folder.write_config(session.config)
        try:
            return session.carry_out(folder, watcher)
        except Exception as error:
            folder.write_error(error)
            raise


def recorded(config: dict[str, Any], given: Mapping[str, Any]) -> tuple[Any, Settings]:
    """A saved run's env and settings, under all that is `given` but the budget."""
    values = repeated(config, {name: given[name] for name in given.keys() - set(LIMITS)})
    return values.pop("env"), validated(Settings, values)


def _resumed_session(venue: Venue, folder: RunFolder, given: Mapping[str, Any]) -> Session:
    _, settings = recorded(config := folder.read_config(), given)
    saved = folder.read_checkpoint() if folder.has_begun else None
    first_budget = config.get("first_budget") or limits_of(settings)
    totals = limits_of(with_new_totals(settings, given, usage_in(saved)))
    if saved:
        require_fit(policy_in(saved, settings.actor), venue.source.facts)
    # The first budget chose the horizon and the step's limit, which must stay.
    plan = Plan.of(venue.source, replace(settings, **first_budget))
    settings = replace(plan.settings, **totals)
    plan = replace(plan, settings=settings, budget=budget_of(settings))
    training = venue.training(plan, None if saved else _inheritance(settings))
    if saved:
        training.restore(saved)
    changed = {"first_budget": first_budget} if totals != first_budget else {}
    return Session(venue, training, _config(venue, plan) | changed)


def _inheritance(settings: Settings) -> Inheritance | None:
    if settings.start_from is None:
        return None
    return inheritance_in(RunFolder(settings.start_from).read_checkpoint(), settings.actor)


def _config(venue: Venue, plan: Plan) -> dict[str, Any]:
    return config_of(venue.env, plan.settings, plan.facts.actions.continuous)
