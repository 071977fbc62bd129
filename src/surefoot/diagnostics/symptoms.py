"""Findings about how good the result is, whatever made it so."""

from dataclasses import replace
from typing import Any

import numpy as np

from surefoot.diagnostics.finding import Finding, finding_with
from surefoot.diagnostics.remedies import (
    GOOD_KL,
    measured_step,
    more_steps,
    step_was_given,
    stronger_learning,
)
from surefoot.diagnostics.run_log import RunLog
from surefoot.formatting import number

_LOST_SHARE, _LATE_SHARE = 0.25, 0.06  # of the run's whole range of returns
_GAP_SHARE = 0.2  # of that range too
_REACHED_SHARE = 0.6  # of the way from the first return to the best episodes'
_MOSTLY = 0.5
_SLIVER, _COST_OF_NOISE = 0.05, 0.25
_BASELINES = {"random": "random actions", "constant": "one constant action"}


def below_reference(log: RunLog) -> Finding | None:
    found = log.comparisons.get("reference")
    if not (found and found["high"] is not None and found["high"] < 0):
        return None
    purpose, changes = stronger_learning(log)
    message = f"The policy is behind your reference: {_compared(found)}."
    return finding_with(log, "below-reference", message, purpose, **changes)


def constraint_violated(log: RunLog) -> Finding | None:
    found = log.outcome.get("constraints", {})
    if not (over := {key: each for key, each in found.items() if each["is_violated"]}):
        return None
    sums = (
        f"{key} was {number(each['mean'])} against {number(each['limit'])}"
        for key, each in over.items()
    )
    message = f"No policy of this run was seen to keep to the limits: {', and '.join(sums)}."
    purpose, changes = stronger_learning(log)
    purpose = f"Check that some policy can. {purpose}"
    return finding_with(log, "constraint-violated", message, purpose, **changes)


def no_better_than_baseline(log: RunLog) -> Finding | None:
    for name, actions in _BASELINES.items():
        if (found := log.comparisons.get(name)) and found["low"] is not None and found["low"] <= 0:
            purpose, changes = stronger_learning(log)
            message = f"The policy is not clearly better than {actions}: {_compared(found)}."
            return finding_with(log, f"no-better-than-{name}", message, purpose, **changes)
    return None


def overfitting(log: RunLog) -> Finding | None:
    """The training return rose, while the evaluation env's fell or was left far behind."""
    evaluated = [row for row in log.rows if row.get("eval_return") is not None]
    if not (log.has_own_eval_env and evaluated and log.levels and log.score == "episode_return"):
        return None
    chosen, steps = log.outcome.get("policy") or {}, log.rows[-1]["step"]
    has_fallen = chosen.get("lead") and chosen["step"] < steps
    since = chosen["step"] if has_fallen else evaluated[0]["step"]
    then = log.level(max(since / steps - 0.05, 0), min(since / steps + 0.05, 1))
    now, last = log.level(0.9, 1), evaluated[-1]["eval_return"]
    gain = -chosen["lead"]["mean"] if has_fallen else last - evaluated[0]["eval_return"]
    is_far_below = now.mean - last > _GAP_SHARE * (now.mean - min(log.levels).mean)
    has_lagged = is_far_below and now.mean - then.mean > max(1.5 * gain, now.error)
    if not (now.mean >= then.mean if has_fallen else has_lagged):
        return None
    message = (
        f"Since step {since:,} the training return rose from {number(then.mean)} to "
        f"{number(now.mean)}, while the return on the evaluation env "
        f"{'fell by' if gain < 0 else 'rose by only'} {number(abs(gain))}."
    )
    purpose, changes = "Train on more varied data, or else stop there", more_steps(log)
    changes["steps"] = since
    if log.takes("replay_ratio") and "replay_ratio" not in log.given:
        purpose = "Train on more varied data, or else learn from each step only once"
        changes = {"algo": "kfac"}
    return finding_with(replace(log, path=None), "overfitting", message, purpose, **changes)


def regressed(log: RunLog) -> Finding | None:
    if len(log.levels) < 3 or log.limits:  # keeping to a limit may well cost return
        return None
    peak, last = max(log.levels[1:]), log.level(0.95, 1)
    span = peak.mean - min(last, *log.levels).mean
    if not peak.is_above(last, _LOST_SHARE * span):
        return None
    message = (
        f"The {log.score_name} was {number(peak.mean)} near step {peak.step:,}, "
        f"but {number(last.mean)} at the end."
    )
    chosen = log.outcome.get("policy") or {}
    if chosen.get("step", np.inf) < log.rows[-1]["step"]:
        message += f" The policy of step {chosen['step']:,} is handed back."
    elif not log.outcome.get("evaluation"):
        message += " --best or load(best=True) takes the policy of the peak."
    change = measured_step(log) if step_was_given(log) else {}
    if not step_was_given(log) and log.takes("target_kl"):
        change = {"target_kl": GOOD_KL / 2}
    return finding_with(log, "regressed", message, "Shorter steps may prevent it", **change)


def still_improving(log: RunLog) -> Finding | None:
    if not log.is_finished or len(log.levels) < 3 or log.has_reached_target:
        return None
    *earlier, ninth, last = log.levels
    # Against the best so far, since climbing back out of a dip is no progress.
    before, span = max(earlier), last.mean - min(log.levels).mean
    has_gained = last.mean - before.mean > max(_LATE_SHARE * span, last.error)
    if not (has_gained and last.mean > ninth.mean and log.has_improved):
        return None
    message = (
        f"The {log.score_name} was still rising at the end, to {number(last.mean)} "
        f"from at best {number(before.mean)} before the last fifth of the run."
    )
    return finding_with(log, "still-improving", message, "Give it more time", **more_steps(log))


def short_of_best_episodes(log: RunLog) -> Finding | None:
    """`rewards-too-rare` where most rollouts saw no reward differ, and otherwise `plateau`."""
    tops = np.unique(log.between("episode_return_max"))
    # A warm start's first return is no floor to measure from.
    is_judged = log.is_finished and not (log.has_reached_target or log.limits or log.is_warm)
    if not is_judged or len(tops) < 2 or log.score == "reward":
        return None
    # Not the very best, which may be one freak reward.
    top, first, last = tops[-min(3, len(tops) - 1)], log.levels[0].mean, log.levels[-1].mean
    if (evaluation := log.outcome.get("evaluation")) and not log.has_own_eval_env:
        last = max(last, evaluation["mean"])
    if not last - first < _REACHED_SHARE * (top - first):
        return None
    purpose, changes = stronger_learning(log)
    message = (
        f"Some episodes earned {number(top)}, but the return went from {number(first)} "
        f"only to {number(last)}."
    )
    silent = float(np.mean(log.between("reward_spread") == 0))
    if silent > _MOSTLY:
        message = f"In {silent:.0%} of the rollouts every step paid the same. {message}"
        purpose = f"Reward progress towards the goal if you can. {purpose}"
        return finding_with(log, "rewards-too-rare", message, purpose, **changes)
    return (
        None if still_improving(log) else finding_with(log, "plateau", message, purpose, **changes)
    )


def action_range_unused(log: RunLog) -> Finding | None:
    """Exploring is scaled to the bounds, so it drowns an action that needs a sliver of them."""
    if not (log.behaviour and log.levels and log.score == "episode_return"):
        return None
    reached = log.outcome["evaluation"]["mean"]
    is_noise_dear = reached - log.levels[-1].mean > _COST_OF_NOISE * abs(reached)
    if not (is_noise_dear or no_better_than_baseline(log) or below_reference(log)):
        return None
    for action in log.behaviour["actions"]:
        (low, high), (least, most) = action["bounds"] or (0, 0), action["used"]
        is_at_bound = min(most - low, high - least) < 1e-3 * (high - low)
        if most - least < _SLIVER * (high - low) and not is_at_bound:
            message = (
                f"{action['name']} may go from {number(low)} to {number(high)}, but 98% of its "
                f"values lay from {number(least)} to {number(most)}."
            )
            purpose = "Narrow its bounds in the env if you can, or else train for longer"
            return finding_with(log, "action-range-unused", message, purpose, **more_steps(log))
    return None


def _compared(found: dict[str, Any]) -> str:
    return (
        f"{number(found['first'])} against {number(found['second'])} on the same "
        f"{found['episodes']} episodes"
    )
