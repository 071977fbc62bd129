"""Changes of settings that several findings advise."""

from typing import Any

from surefoot.diagnostics.run_log import RunLog
from surefoot.settings import ALGORITHM_SETTINGS

GOOD_KL = 0.01


def step_was_given(log: RunLog) -> bool:
    """By a setting, or by an algorithm that does not measure its own."""
    settings = log.settings
    is_given = settings["learning_rate"] or settings["target_kl"] or settings["step_rule"] == "kl"
    return bool(is_given) or not (log.takes("step_rule") or log.takes("target_kl"))


def measured_step(log: RunLog) -> dict[str, Any]:
    given = ("learning_rate", "target_kl", "initial_kl", "beta", "sigma2", "gap")
    dropped: dict[str, Any] = {name: None for name in given if log.settings[name]}
    if not log.takes("step_rule"):
        return dropped | {"target_kl": GOOD_KL} if log.takes("target_kl") else {}
    if log.settings["step_rule"] == "measured":
        return {}
    return dropped | {"step_rule": "measured"}


def more_steps(log: RunLog, factor: int = 4) -> dict[str, Any]:
    replaced = {name: None for name in ("updates", "minutes") if log.settings[name]}
    return {"steps": factor * int(float(f"{log.rows[-1]['step']:.2g}"))} | replaced


def could_replay(log: RunLog) -> bool:
    """Whether the run learned from each step once, where the defaults would have replayed them."""
    return log.config.get("suits_replay", False) and not log.takes("replay_ratio")


def default_settings(log: RunLog) -> dict[str, Any]:
    """`auto`, without the algorithm's settings that were given."""
    return {"algo": "auto"} | dict.fromkeys(_tuned(log))


def stronger_learning(log: RunLog) -> tuple[str, dict[str, Any]]:
    """For a poor result of no known cause: the defaults if they differ, or else more steps."""
    if _tuned(log) or could_replay(log):
        return "Try the defaults", default_settings(log)
    return "Train for longer", more_steps(log)


def _tuned(log: RunLog) -> list[str]:
    return [name for name in log.given if name in ALGORITHM_SETTINGS and name != "critic"]
