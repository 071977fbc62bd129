"""One rule for each finding. benchmarks/faults.py plants each fault and scores these."""

from typing import Any

import numpy as np

from surefoot.diagnosis.finding import Finding, advised
from surefoot.diagnosis.record import Record
from surefoot.training import defaults
from surefoot.wording import number

FEWEST_UPDATES = 8
_LONG_KL, _WILD_KL, _SHORT_KL, _SOUND_KL = 0.25, 3.0, 5e-4, 0.01
_NOISY = 4  # the noise scale, in batches
_COLLAPSED = 0.08
_FIT = "explained_variance"
_POOR_FIT, _LAGGING_FIT, _FEW_CRITIC_STEPS = 0.3, 0.75, 16
_SATURATED = 0.7
_LOST_SHARE, _LATE_SHARE = 0.25, 0.06  # of the run's whole range of returns


def diagnose(record: Record) -> list[Finding]:
    """Causes come before their symptoms."""
    if len(record.rows) < FEWEST_UPDATES:
        return []
    if silent := _no_reward_signal(record):
        return [silent]  # every other measurement is then of nothing
    rules = (
        *(_step_too_large, _step_too_small, _noise_dominated, _entropy_collapse),
        *(_actions_saturated, _critic_not_fitting, _regressed, _still_improving),
    )
    return [finding for rule in rules if (finding := rule(record))]


def _no_reward_signal(record: Record) -> Finding | None:
    rewards, returns = record.during("reward"), record.during("episode_return")
    varies = record.during("reward_spread").any() or np.ptp(rewards) > 1e-9 * abs(rewards[0])
    if varies or (returns.size and np.ptp(returns)) or record.settings["start_from"]:
        return None
    steps, lengths = record.rows[-1]["step"], record.during("episode_length")
    message = (
        f"All {steps:,} steps paid {number(rewards[0])}, so no action looked better than another."
    )
    env, kwargs = record.config["env"], record.settings["env_kwargs"] or {}
    common_length = int(lengths[0]) if lengths.size and not np.ptp(lengths) else None
    limit = kwargs.get("max_episode_steps") or common_length
    if limit and limit > 0 and isinstance(env, str) and not {":", "/", "."} & set(env):
        message += f" No episode lasted over {limit} steps."
        purpose = "Reward progress towards the goal if you can, or give chance longer to reach it"
        kwargs = kwargs | {"max_episode_steps": 10 * limit}
        return advised("no-reward-signal", message, purpose, env_kwargs=kwargs)
    purpose = "Reward progress towards the goal if you can, or search for longer"
    return advised("no-reward-signal", message, purpose, steps=10 * steps)


def _step_too_large(record: Record) -> Finding | None:
    usual, largest = record.typical("kl", end=0.5), record.during("kl").max(initial=0)
    if not _step_was_given(record) or not (usual > _LONG_KL or largest > _WILD_KL):
        return None
    message = (
        f"An update moved the policy by a KL of up to {number(largest, 2)}, and typically "
        f"{number(usual, 2)}. A batch says little about policies beyond {_LONG_KL}."
    )
    return advised("step-too-large", message, "Shorten the step", **_sound_step(record))


def _step_too_small(record: Record) -> Finding | None:
    usual, slopes = record.typical("kl", end=0.5), np.unique(record.during("slope", start=0.5))
    still_rises = slopes.sum() > 2 * np.sqrt(max(slopes.size, 1))
    has_barely_moved = np.sqrt(record.during("kl").clip(0)).sum() < 1
    was_wild = record.during("kl").max(initial=0) > _LONG_KL
    if not (_step_was_given(record) and usual < _SHORT_KL) or was_wild:
        return None
    if not (still_rises or has_barely_moved):
        return None
    message = f"A typical update moved the policy by a KL of only {number(usual, 2)}, and " + (
        "the return was still rising along each step." if still_rises else "it has hardly changed."
    )
    return advised("step-too-small", message, "Lengthen the step", **_sound_step(record))


def _noise_dominated(record: Record) -> Finding | None:
    steps, batch, copies = record.rows[-1]["step"], record.batch, record.settings["num_envs"]
    scale = record.typical("noise_scale")
    if np.isnan(record.typical("grad_variance")) or scale < _NOISY * batch:
        return None
    # Near an optimum the signal vanishes too, and nothing is wrong.
    usual = defaults.rollout_steps(steps, 1, 1)
    if (record.has_improved or _step_too_small(record)) and _NOISY * batch > usual:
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
    if record.settings["algo"] == "reinforce":
        change = {"num_envs": copies * wanted // batch}
    if 25 * wanted > steps and not record.settings["updates"]:
        change["steps"] = 50 * wanted
    return advised("noise-dominated", message, f"Take batches of {wanted:,} steps", **change)


def _entropy_collapse(record: Record) -> Finding | None:
    count = len(record.rows)
    left = float(np.median(record.randomness[count // 4 : count // 2]))
    is_paced = record.settings["exploration"] == "paced"
    # Choices rightly become certain once a task is solved. A Gaussian seldom narrows so fast.
    may_be_solved = record.has_improved and not record.config["continuous_actions"]
    if not left < _COLLAPSED or (may_be_solved and not _step_was_given(record)):
        return None
    message = (
        f"Before half the run was over, the policy had only {left:.1%} of its first randomness "
        "left, so it had stopped trying other actions."
    )
    change: dict[str, Any] = {"exploration": "paced"}
    if is_paced or record.settings["algo"] == "ppo":
        change = {"entropy_coef": max(4 * (record.settings["entropy_coef"] or 0), 0.05)}
    if _step_was_given(record):
        change |= _sound_step(record)
    return advised("entropy-collapse", message, "Keep it exploring", **change)


def _actions_saturated(record: Record) -> Finding | None:
    share = record.typical("saturation", start=0.5)
    if not share > _SATURATED:
        return None
    message = (
        f"In the second half, {share:.0%} of an action's values lay so far past a bound that noise "
        "no longer changed them, and no gradient reached them."
    )
    purpose = "Widen the action's bounds if the best action lies beyond them, or else pull it back"
    if _step_was_given(record) or record.settings["exploration"] == "free":
        paced = {} if record.settings["algo"] == "ppo" else {"exploration": "paced"}
        return advised("actions-saturated", message, purpose, **_sound_step(record), **paced)
    return advised("actions-saturated", message, purpose, entropy_coef=0.05)


def _critic_not_fitting(record: Record) -> Finding | None:
    settings, code = record.settings, "critic-not-fitting"
    if not settings["epochs"]:
        return None
    steps, early = settings["epochs"] * settings["minibatches"], record.typical(_FIT, end=0.25)
    if steps < _FEW_CRITIC_STEPS and early < _LAGGING_FIT:
        message = (
            f"With {steps} gradient step(s) for each batch, the critic explained only "
            f"{max(early, 0):.0%} of the variance of its targets in the first quarter of the run."
        )
        return advised(
            code, message, "Fit it for longer", epochs=4, minibatches=min(16, record.batch)
        )
    explained = record.typical(_FIT, 0.1, 0.6)
    # If the return rose all the same, rewards are just noisy, and nothing could explain them.
    if not explained < _POOR_FIT or record.has_improved or _step_too_small(record):
        return None
    message = f"The critic explained only {max(explained, 0):.0%} of the variance of its targets."
    if (settings["gae_lambda"] or 0) > 0.95:
        return advised(code, message, "Give it steadier targets", gae_lambda=0.8)
    if not (settings["memory"] or settings["actor"]):
        purpose = "If the observation leaves something out, add a memory"
        return advised(code, message, purpose, memory=True)
    return advised(code, message, "Fit it for longer", epochs=2 * settings["epochs"])


def _regressed(record: Record) -> Finding | None:
    if len(record.levels) < 3:
        return None
    peak, last = max(record.levels[1:]), record.level(0.95, 1)
    span = peak.mean - min(last, *record.levels).mean
    if not peak.is_above(last._replace(error=min(last.error, peak.error)), _LOST_SHARE * span):
        return None
    message = (
        f"The {_score_name(record)} was {number(peak.mean)} near step {peak.step:,}, "
        f"but {number(last.mean)} at the end."
    )
    change = _sound_step(record) if _step_was_given(record) else {"target_kl": _SOUND_KL / 2}
    finding = advised("regressed", message, "To keep it from happening again", **change)
    advice = f"Use the best policy, with --best or load(best=True). {finding.advice}"
    return Finding(finding.code, message, advice, change)


def _still_improving(record: Record) -> Finding | None:
    if not record.is_finished or len(record.levels) < 3:
        return None
    *earlier, ninth, last = record.levels
    # Against the best so far, since climbing back out of a dip is no progress.
    before, span = max(earlier), last.mean - min(record.levels).mean
    has_gained = last.mean - before.mean > max(_LATE_SHARE * span, last.error)
    if not (has_gained and last.mean > ninth.mean and record.has_improved):
        return None
    message = (
        f"The {_score_name(record)} was still rising at the end, to {number(last.mean)} "
        f"from at best {number(before.mean)} before the last fifth of the run."
    )
    replaced = {name: None for name in ("updates", "minutes") if record.settings[name]}
    steps = 4 * int(float(f"{record.rows[-1]['step']:.2g}"))
    return advised("still-improving", message, "Give it more time", steps=steps, **replaced)


def _score_name(record: Record) -> str:
    return "training return" if record.score == "episode_return" else "reward for a step"


def _step_was_given(record: Record) -> bool:
    settings = record.settings
    return bool(settings["learning_rate"] or settings["target_kl"] or settings["step_rule"] == "kl")


def _sound_step(record: Record) -> dict[str, Any]:
    given = ("learning_rate", "target_kl", "initial_kl", "beta", "sigma2", "gap")
    dropped: dict[str, Any] = {name: None for name in given if record.settings[name]}
    if record.settings["algo"] == "ppo":
        return dropped | {"target_kl": _SOUND_KL}
    if record.settings["step_rule"] == "measured":
        return {}
    return dropped | {"step_rule": "measured"}
