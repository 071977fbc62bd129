"""One rule for each finding. benchmarks/faults.py plants each fault and scores these."""

import shlex
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.algorithms import defaults
from surefoot.diagnostics.run_log import RunLog
from surefoot.formatting import number

MIN_UPDATES = 8
_LONG_KL, _EXTREME_KL, _SHORT_KL, _GOOD_KL = 0.25, 3.0, 5e-4, 0.01
_NOISY = 4  # the noise scale, in batches
_COLLAPSED = 0.08
_FIT = "explained_variance"
_POOR_FIT, _LAGGING_FIT, _FEW_CRITIC_STEPS = 0.1, 0.3, 16
_SATURATED = 0.7
_LOST_SHARE, _LATE_SHARE = 0.25, 0.06  # of the run's whole range of returns


@dataclass(frozen=True)
class Finding:
    """One reason why a run went badly."""

    code: str
    """Such as `step-too-large`."""
    message: str
    """The evidence."""
    advice: str
    """What to try, with its flags."""
    settings: dict[str, Any]
    """The advice as keywords for `train`. None stands for leaving one out."""


def finding_with(code: str, message: str, purpose: str, **settings: Any) -> Finding:
    if not any(value is not None for value in settings.values()):
        return Finding(code, message, f"{purpose}.", settings)
    given = [_flag(name, value) for name, value in settings.items() if value is not None]
    dropped = [_flag(name, True) for name, value in settings.items() if value is None]
    without = f", and without {' and '.join(dropped)}" if dropped else ""
    return Finding(code, message, f"{purpose}: train with {' '.join(given)}{without}.", settings)


def _flag(name: str, value: object) -> str:
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, dict):
        return shlex.join([flag, *(f"{key}={each!r}" for key, each in value.items())])
    return flag if value is True else f"{flag} {value}"


def diagnose(log: RunLog) -> list[Finding]:
    """Causes come before their symptoms."""
    if len(log.rows) < MIN_UPDATES:
        return []
    if silent := _no_reward_signal(log):
        return [silent]  # every other measurement is then of nothing
    rules = (
        *(_step_too_large, _step_too_small, _noise_dominated, _entropy_collapse),
        *(_actions_saturated, _critic_not_fitting, _regressed, _still_improving),
    )
    return [finding for rule in rules if (finding := rule(log))]


def _no_reward_signal(log: RunLog) -> Finding | None:
    rewards, returns = log.between("reward"), log.between("episode_return")
    varies = log.between("reward_spread").any() or np.ptp(rewards) > 1e-9 * abs(rewards[0])
    if varies or (returns.size and np.ptp(returns)) or log.settings["start_from"]:
        return None
    steps, lengths = log.rows[-1]["step"], log.between("episode_length")
    message = (
        f"All {steps:,} steps paid {number(rewards[0])}, so no action looked better than another."
    )
    env, kwargs = log.config["env"], log.settings["env_kwargs"] or {}
    common_length = int(lengths[0]) if lengths.size and not np.ptp(lengths) else None
    limit = log.config["time_limit"] or kwargs.get("max_episode_steps") or common_length
    if limit and limit > 0 and isinstance(env, str) and not {":", "/", "."} & set(env):
        message += f" No episode lasted over {limit} steps."
        purpose = "Reward progress towards the goal if you can, or give chance longer to reach it"
        kwargs = kwargs | {"max_episode_steps": 10 * limit}
        return finding_with("no-reward-signal", message, purpose, env_kwargs=kwargs)
    purpose = "Reward progress towards the goal if you can, or search for longer"
    return finding_with("no-reward-signal", message, purpose, steps=10 * steps)


def _step_too_large(log: RunLog) -> Finding | None:
    usual, largest = log.median("kl", end=0.5), log.between("kl").max(initial=0)
    if not _step_was_given(log) or not (usual > _LONG_KL or largest > _EXTREME_KL):
        return None
    message = (
        f"An update moved the policy by a KL of up to {number(largest, 2)}, and typically "
        f"{number(usual, 2)}. A batch says little about policies beyond {_LONG_KL}."
    )
    return finding_with("step-too-large", message, "Shorten the step", **_measured_step(log))


def _step_too_small(log: RunLog) -> Finding | None:
    usual, slopes = log.median("kl", end=0.5), np.unique(log.between("slope", start=0.5))
    still_rises = slopes.sum() > 2 * np.sqrt(max(slopes.size, 1))
    has_barely_moved = np.sqrt(log.between("kl").clip(0)).sum() < 1
    was_large = log.between("kl").max(initial=0) > _LONG_KL
    if not (_step_was_given(log) and usual < _SHORT_KL) or was_large:
        return None
    if not (still_rises or has_barely_moved):
        return None
    message = f"A typical update moved the policy by a KL of only {number(usual, 2)}, and " + (
        "the return was still rising along each step." if still_rises else "it has hardly changed."
    )
    return finding_with("step-too-small", message, "Lengthen the step", **_measured_step(log))


def _noise_dominated(log: RunLog) -> Finding | None:
    steps, batch, copies = log.rows[-1]["step"], log.batch, log.settings["num_envs"]
    scale = log.median("noise_scale")
    is_replayed = log.takes("replay_ratio")  # then a rollout is not the gradient's batch
    if is_replayed or np.isnan(log.median("grad_variance")) or scale < _NOISY * batch:
        return None
    # Near an optimum the signal vanishes too, and nothing is wrong.
    usual = min(defaults.usual_batch(steps), steps)
    if (log.has_improved or _step_too_small(log)) and _NOISY * batch > usual:
        return None
    message = (
        f"A batch has {batch:,} steps, but signal equals noise only at about {number(scale, 2)}."
        if np.isfinite(scale)
        else f"In batches of {batch:,} steps, no signal could be told from the noise."
    )
    # Room is left for fifty updates, or else the budget grows too.
    wanted = int(
        np.clip(np.nan_to_num(scale), max(usual, 4 * batch), max(steps / 50, usual, 4 * batch))
    )
    change = {"rollout_steps": wanted // copies}
    if log.traits["whole_episodes"]:
        change = {"num_envs": copies * wanted // batch}
    if 25 * wanted > steps and not log.settings["updates"]:
        change["steps"] = 50 * wanted
    return finding_with("noise-dominated", message, f"Take batches of {wanted:,} steps", **change)


def _entropy_collapse(log: RunLog) -> Finding | None:
    count = len(log.rows)
    left = float(np.median(log.randomness[count // 4 : count // 2]))
    is_paced = log.settings["exploration"] == "paced"
    # Choices rightly become certain once a task is solved. A Gaussian seldom narrows so fast.
    may_be_solved = log.has_improved and not log.config["continuous_actions"]
    if not left < _COLLAPSED or (may_be_solved and not _step_was_given(log)):
        return None
    message = (
        f"Before half the run was over, the policy had only {left:.1%} of its first randomness "
        "left, so it had stopped trying other actions."
    )
    change: dict[str, Any] = {"exploration": "paced"}
    if is_paced or not log.takes("exploration"):
        change = {"entropy_coef": max(4 * (log.settings["entropy_coef"] or 0), 0.05)}
    if _step_was_given(log):
        change |= _measured_step(log)
    change = {name: value for name, value in change.items() if log.takes(name)}
    return finding_with("entropy-collapse", message, "Keep it exploring", **change)


def _actions_saturated(log: RunLog) -> Finding | None:
    share = log.median("saturation", start=0.5)
    if not share > _SATURATED:
        return None
    message = (
        f"In the second half, {share:.0%} of an action's values lay so far past a bound that noise "
        "no longer changed them, and no gradient reached them."
    )
    purpose = "Widen the action's bounds if the best action lies beyond them, or else pull it back"
    if _step_was_given(log) or log.settings["exploration"] == "free":
        paced = {"exploration": "paced"} if log.takes("exploration") else {}
        return finding_with("actions-saturated", message, purpose, **_measured_step(log), **paced)
    bonus = {"entropy_coef": 0.05} if log.takes("entropy_coef") else {}
    return finding_with("actions-saturated", message, purpose, **bonus)


def _critic_not_fitting(log: RunLog) -> Finding | None:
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
            code, message, "Fit it for longer", epochs=4, minibatches=min(16, log.batch)
        )
    explained = log.median(_FIT, 0.1, 0.6)
    # If the return rose all the same, rewards are just noisy, and nothing could explain them.
    if not explained < _POOR_FIT or log.has_improved or _step_too_small(log):
        return None
    message = f"The critic explained only {max(explained, 0):.0%} of the variance of the returns."
    if (settings["gae_lambda"] or 0) > 0.95:
        return finding_with(code, message, "Give it steadier targets", gae_lambda=0.8)
    if not (settings["memory"] or settings["actor"]):
        purpose = "If the observation leaves something out, add a memory"
        return finding_with(code, message, purpose, memory=True)
    return finding_with(code, message, "Fit it for longer", epochs=2 * settings["epochs"])


def _regressed(log: RunLog) -> Finding | None:
    if len(log.levels) < 3:
        return None
    peak, last = max(log.levels[1:]), log.level(0.95, 1)
    span = peak.mean - min(last, *log.levels).mean
    if not peak.is_above(last._replace(error=min(last.error, peak.error)), _LOST_SHARE * span):
        return None
    message = (
        f"The {_score_name(log)} was {number(peak.mean)} near step {peak.step:,}, "
        f"but {number(last.mean)} at the end."
    )
    change = _measured_step(log) if _step_was_given(log) else {}
    if not _step_was_given(log) and log.takes("target_kl"):
        change = {"target_kl": _GOOD_KL / 2}
    purpose = "To keep it from happening again" if change else "Shorter steps may prevent it"
    finding = finding_with("regressed", message, purpose, **change)
    advice = f"Use the best policy, with --best or load(best=True). {finding.advice}"
    return Finding(finding.code, message, advice, change)


def _still_improving(log: RunLog) -> Finding | None:
    if not log.is_finished or len(log.levels) < 3:
        return None
    *earlier, ninth, last = log.levels
    # Against the best so far, since climbing back out of a dip is no progress.
    before, span = max(earlier), last.mean - min(log.levels).mean
    has_gained = last.mean - before.mean > max(_LATE_SHARE * span, last.error)
    if not (has_gained and last.mean > ninth.mean and log.has_improved):
        return None
    message = (
        f"The {_score_name(log)} was still rising at the end, to {number(last.mean)} "
        f"from at best {number(before.mean)} before the last fifth of the run."
    )
    replaced = {name: None for name in ("updates", "minutes") if log.settings[name]}
    steps = 4 * int(float(f"{log.rows[-1]['step']:.2g}"))
    return finding_with("still-improving", message, "Give it more time", steps=steps, **replaced)


def _score_name(log: RunLog) -> str:
    return "training return" if log.score == "episode_return" else "reward for a step"


def _step_was_given(log: RunLog) -> bool:
    """By a setting, or by an algorithm that does not measure its own."""
    settings = log.settings
    is_given = settings["learning_rate"] or settings["target_kl"] or settings["step_rule"] == "kl"
    return bool(is_given) or not (log.takes("step_rule") or log.takes("target_kl"))


def _measured_step(log: RunLog) -> dict[str, Any]:
    given = ("learning_rate", "target_kl", "initial_kl", "beta", "sigma2", "gap")
    dropped: dict[str, Any] = {name: None for name in given if log.settings[name]}
    if not log.takes("step_rule"):
        return dropped | {"target_kl": _GOOD_KL} if log.takes("target_kl") else {}
    if log.settings["step_rule"] == "measured":
        return {}
    return dropped | {"step_rule": "measured"}
