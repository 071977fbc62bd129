"""Which findings a run gets, and what could be checked. benchmarks/failures.py scores them."""

from collections.abc import Callable

from surefoot.diagnostics import causes, symptoms
from surefoot.diagnostics.finding import Finding
from surefoot.diagnostics.run_log import RunLog

MIN_UPDATES = 8

_RULES = (
    causes.step_too_large,
    causes.step_too_small,
    causes.updates_skipped,
    causes.noise_dominated,
    causes.entropy_collapse,
    causes.actions_saturated,
    symptoms.action_range_unused,
    causes.critic_not_fitting,
    causes.critic_failed_late,
    symptoms.overfitting,
    symptoms.regressed,
    symptoms.still_improving,
    symptoms.short_of_best_episodes,
    symptoms.no_better_than_baseline,
)
_OUTCOME_RULES = symptoms.below_reference, symptoms.constraint_violated


def diagnose(log: RunLog) -> list[Finding]:
    """Causes come before their symptoms."""
    rules: tuple[Callable[[RunLog], Finding | None], ...] = _RULES
    if len(log.rows) < MIN_UPDATES:
        rules = ()
    elif causes.no_reward_signal(log):  # every other measurement of training is then of nothing
        rules = (causes.no_reward_signal,)
    return [finding for rule in (*rules, *_OUTCOME_RULES) if (finding := rule(log))]


def coverage(log: RunLog) -> dict[str, list[str]]:
    """What the findings rest on, as `checked` and `not_checked`."""
    is_long = len(log.rows) >= MIN_UPDATES
    has_critic = is_long and log.between("explained_variance").size > 0
    is_overfitting_seen = log.has_own_eval_env and log.between("eval_return").size > 1
    topics = {
        "the steps, the rewards, exploration and the return's course": is_long,
        "the critic": has_critic,
        "the lead over random and constant actions": "random" in log.comparisons,
        "the lead over your own rule": "reference" in log.comparisons,
        "overfitting": is_long and is_overfitting_seen and bool(log.outcome.get("evaluation")),
        "how much more another policy could earn": False,
    }
    needs = {"overfitting": " (give eval_env)" * (not log.has_own_eval_env)}
    needs["the lead over your own rule"] = " (give reference)"
    return {
        "checked": [topic for topic, is_checked in topics.items() if is_checked],
        "not_checked": [each + needs.get(each, "") for each, done in topics.items() if not done],
    }
