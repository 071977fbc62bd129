"""Findings about how training went wrong. benchmarks/faults.py plants each fault."""

from typing import Any

import numpy as np

from surefoot.algorithms import defaults
from surefoot.diagnostics.finding import Finding, finding_with
from surefoot.diagnostics.remedies import (
    could_replay,
    default_settings,
    measured_step,
    more_steps,
    step_was_given,
    stronger_learning,
)
from surefoot.diagnostics.run_log import RunLog
from surefoot.formatting import number

_LONG_KL, _EXTREME_KL, _SHORT_KL = 0.25, 3.0, 5e-4
_NOISY = 4  # the noise scale, in batches
_COLLAPSED, _UNDECIDED = 0.08, 0.25  # of the first randomness
_FIT = "explained_variance"
_POOR_FIT, _LAGGING_FIT, _GOOD_FIT, _FEW_CRITIC_STEPS = 0.1, 0.3, 0.5, 16
_SATURATED = 0.7
_SKIPPED = 0.5
_LOST_SHARE = 0.1  # of the run's whole range of returns


def no_reward_signal(log: RunLog) -> Finding | None:
    rewards, returns = log.between("reward"), log.between("episode_return")
    varies = log.between("reward_spread").any() or np.ptp(rewards) > 1e-9 * abs(rewards[0])
    if varies or (returns.size and np.ptp(returns)) or log.is_warm:
        return None
    steps, lengths = log.rows[-1]["step"], log.between("episode_length")
    message = (
        f"All {steps:,} steps paid {number(rewards[0])}, so no action looked better than another."
    )
    if could_replay(log):
        purpose = "Reward progress towards the goal if you can, or let the defaults seek new states"
        return finding_with(log, "no-reward-signal", message, purpose, **default_settings(log))
    env, kwargs = log.config["env"], log.settings["env_kwargs"] or {}
    common_length = int(lengths[0]) if lengths.size and not np.ptp(lengths) else None
    limit = log.config["time_limit"] or kwargs.get("max_episode_steps") or common_length
    if limit and limit > 0 and isinstance(env, str) and not {":", "/", "."} & set(env):
        message += f" No episode lasted over {limit} steps."
        purpose = "Reward progress towards the goal if you can, or give chance longer to reach it"
        kwargs = kwargs | {"max_episode_steps": 10 * limit}
        return finding_with(log, "no-reward-signal", message, purpose, env_kwargs=kwargs)
    purpose = "Reward progress towards the goal if you can, or search for longer"
    return finding_with(log, "no-reward-signal", message, purpose, **more_steps(log, 10))


def step_too_large(log: RunLog) -> Finding | None:
    usual, largest = log.median("kl", end=0.5), log.between("kl").max(initial=0)
    if not step_was_given(log) or not (usual > _LONG_KL or largest > _EXTREME_KL):
        return None
    message = (
        f"An update moved the policy by a KL of up to {number(largest, 2)}, and typically "
        f"{number(usual, 2)}. A batch says little about policies beyond {_LONG_KL}."
    )
    return finding_with(log, "step-too-large", message, "Shorten the step", **measured_step(log))


def step_too_small(log: RunLog) -> Finding | None:
    usual, slopes = log.median("kl", end=0.5), np.unique(log.between("slope", start=0.5))
    still_rises = slopes.sum() > 2 * np.sqrt(max(slopes.size, 1))
    has_barely_moved = np.sqrt(log.between("kl").clip(0)).sum() < 1
    was_large = log.between("kl").max(initial=0) > _LONG_KL
    if not (step_was_given(log) and usual < _SHORT_KL) or was_large:
        return None
    if not (still_rises or has_barely_moved):
        return None
    message = f"A typical update moved the policy by a KL of only {number(usual, 2)}, and " + (
        "the return was still rising along each step." if still_rises else "it has hardly changed."
    )
    return finding_with(log, "step-too-small", message, "Lengthen the step", **measured_step(log))


def noise_dominated(log: RunLog) -> Finding | None:
    steps, batch, copies = log.rows[-1]["step"], log.batch, log.settings["num_envs"]
    scale = log.median("noise_scale")
    is_replayed = log.takes("replay_ratio")  # then a rollout is not the gradient's batch
    if is_replayed or np.isnan(log.median("grad_variance")) or scale < _NOISY * batch:
        return None
    usual = min(defaults.usual_batch(steps), steps)
    is_small, wants_replay = _NOISY * batch <= usual, could_replay(log)
    # Near an optimum the signal vanishes too, but there the policy has become nearly certain.
    is_held_back = not log.has_improved or (wants_replay and log.randomness[-1] > _UNDECIDED)
    if not is_small and (not is_held_back or step_too_small(log)):
        return None
    message = (
        f"A batch has {batch:,} steps, but signal equals noise only at about {number(scale, 2)}."
        if np.isfinite(scale)
        else f"In batches of {batch:,} steps, no signal could be told from the noise."
    )
    if wants_replay and not is_small:
        purpose = "Try the defaults, whose replayed critic leaves most of that noise out"
        return finding_with(log, "noise-dominated", message, purpose, **default_settings(log))
    # Room is left for fifty updates, or else the budget grows too.
    wanted = int(
        np.clip(np.nan_to_num(scale), max(usual, 4 * batch), max(steps / 50, usual, 4 * batch))
    )
    change = {"rollout_steps": wanted // copies}
    if log.traits["whole_episodes"]:
        change = {"num_envs": copies * wanted // batch}
    if 25 * wanted > steps and not log.settings["updates"]:
        change["steps"] = 50 * wanted
    return finding_with(
        log, "noise-dominated", message, f"Take batches of {wanted:,} steps", **change
    )


def entropy_collapse(log: RunLog) -> Finding | None:
    count = len(log.rows)
    left = float(np.median(log.randomness[count // 4 : count // 2]))
    is_paced = log.settings["exploration"] == "paced"
    # Choices rightly become certain once a task is solved. A Gaussian seldom narrows so fast.
    may_be_solved = log.has_improved and not log.config["continuous_actions"]
    if not left < _COLLAPSED or (may_be_solved and not step_was_given(log)):
        return None
    message = (
        f"Before half the run was over, the policy had only {left:.1%} of its first randomness "
        "left, so it had stopped trying other actions."
    )
    change: dict[str, Any] = {"exploration": "paced"}
    if is_paced or not log.takes("exploration"):
        change = {"entropy_coef": max(4 * (log.settings["entropy_coef"] or 0), 0.05)}
    if step_was_given(log):
        change |= measured_step(log)
    change = {name: value for name, value in change.items() if log.takes(name)}
    return finding_with(log, "entropy-collapse", message, "Keep it exploring", **change)


def actions_saturated(log: RunLog) -> Finding | None:
    share = log.median("saturation", start=0.5)
    if not share > _SATURATED:
        return None
    message = (
        f"In the second half, {share:.0%} of an action's values lay so far past a bound that noise "
        "no longer changed them, and no gradient reached them."
    )
    purpose = "Widen the action's bounds if the best action lies beyond them, or else pull it back"
    if step_was_given(log) or log.settings["exploration"] == "free":
        paced = {"exploration": "paced"} if log.takes("exploration") else {}
        return finding_with(
            log, "actions-saturated", message, purpose, **measured_step(log), **paced
        )
    bonus = {"entropy_coef": 0.05} if log.takes("entropy_coef") else {}
    return finding_with(log, "actions-saturated", message, purpose, **bonus)


def critic_not_fitting(log: RunLog) -> Finding | None:
    settings, code = log.settings, "critic-not-fitting"
    if not (settings["epochs"] and settings["minibatches"]):
        return None
    steps, early = settings["epochs"] * settings["minibatches"], log.median(_FIT, end=0.25)
    if steps < _FEW_CRITIC_STEPS and early < _LAGGING_FIT:
        message = (
            f"With {steps} gradient step(s) for each batch, the critic explained only "
            f"{max(early, 0):.0%} of the variance of the returns in the first quarter of the run."
        )
        return finding_with(
            log, code, message, "Fit it for longer", epochs=4, minibatches=min(16, log.batch)
        )
    explained = log.median(_FIT, 0.1, 0.6)
    # If the return rose all the same, rewards are just noisy, and nothing could explain them.
    if not explained < _POOR_FIT or log.has_improved or step_too_small(log):
        return None
    message = f"The critic explained only {max(explained, 0):.0%} of the variance of the returns."
    if (settings["gae_lambda"] or 0) > 0.95:
        return finding_with(log, code, message, "Give it steadier targets", gae_lambda=0.8)
    if not (settings["memory"] or settings["actor"]):
        purpose = "If the observation leaves something out, add a memory"
        return finding_with(log, code, message, purpose, memory=True)
    return finding_with(log, code, message, "Fit it for longer", epochs=2 * settings["epochs"])


def critic_failed_late(log: RunLog) -> Finding | None:
    middle, late = log.median(_FIT, 0.25, 0.65), log.median(_FIT, start=0.85)
    if not (middle > _GOOD_FIT and late < _POOR_FIT and log.levels):
        return None
    # Once a task is solved, its returns hardly vary and there is nothing left to explain.
    peak, last = max(log.levels), log.levels[-1]
    if late > -1 and not peak.is_above(last, _LOST_SHARE * (peak.mean - min(log.levels).mean)):
        return None
    if not log.between("episode_return_std", start=0.85).any() and log.score == "episode_return":
        return None
    message = (
        f"The critic explained {middle:.0%} of the variance of the returns in the middle of the "
        f"run, but {max(late, 0):.0%} at its end."
    )
    effort = {
        name: 2 * value for name in ("epochs", "replay_ratio") if (value := log.settings.get(name))
    }
    return finding_with(log, "critic-failed-late", message, "Fit it for longer", **effort)


def updates_skipped(log: RunLog) -> Finding | None:
    skipped = log.between("skipped", start=0.5)
    if not (skipped.size and skipped.mean() > _SKIPPED):
        return None
    # A policy that has become certain, or whose episodes all earn the same, has nothing to change.
    is_settled = log.randomness[-1] < _COLLAPSED or not log.between("episode_return_std", 0.5).any()
    if log.has_improved and is_settled:
        return None
    message = (
        f"In the second half, {skipped.mean():.0%} of the updates left the weights as they were: "
        "the step was not finite, or no action looked better than another."
    )
    purpose, changes = stronger_learning(log)
    return finding_with(log, "updates-skipped", message, purpose, **changes)
