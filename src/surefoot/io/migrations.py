"""Reading a run of an earlier format. Its files are left alone until the run is resumed."""

import re
from typing import Any

FORMAT_VERSION = 2

# Format 1 named each array by its path through the Python fields of version 0.1.
_V1_RENAMES = {
    r"^critic_fit\.critic\.": "critic.",
    r"^critic_fit\.optimiser\.": "critic_optimizer.",
    r"^update\.optimiser\.": "actor_optimizer.adam.",
    r"^update\.": "actor_optimizer.",
    r"^gauge\.ceiling": "stats.max_objective",
    r"^gauge\.": "stats.",
    r"^history\.terminates": "history.has_terminated",
    r"\bnormaliser\b": "normalizer",
    r"\beyes\b": "encoders",
    r"\brecurrence\b": "lstm",
    r"\bfresh$": "restart",
}
_V1_SETTINGS = "gamma gae_lambda epochs minibatches entropy_coef learning_rate target_kl hidden"
_V1_STEP_SETTINGS = "exploration step_rule initial_kl beta sigma2 gap"


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    if config["format_version"] == FORMAT_VERSION:
        return config
    settings = config["settings"]
    algo = "kfac" if settings.get("algo", "auto") == "auto" else settings["algo"]
    own = "clip_range" if algo == "ppo" else _V1_STEP_SETTINGS
    own += " baseline weighting" * (algo == "reinforce")
    algorithm: dict[str, object] = {
        "name": str(algo).upper(),
        "fields": {},
        "settings": f"{_V1_SETTINGS} critic {own}".split(),
        "whole_episodes": algo == "reinforce",
        "plain_gradient": algo in ("reinforce", "a2c"),
    }
    settings = settings | {"algo": algo, "lstm_size": 64 if settings.get("memory") else None}
    added = {"settings": settings, "algorithm": algorithm, "time_limit": None}
    return config | added | {"format_version": FORMAT_VERSION}


def upgrade_checkpoint(saved: dict[str, Any]) -> dict[str, Any]:
    if "format_version" in saved:
        return saved
    state, layout, envs = _renamed(saved.pop("learner")), saved["policy"], saved["envs"]
    for name in state:
        if name.startswith("actor_optimizer.adam.1.mu."):  # PPO ascended, and now descends a loss
            state[name] = -state[name]
    layout["lstm_size"] = 64 * layout.pop("memory")
    if envs and "state" in envs:
        envs["state"] = list(envs["state"].values())
    saved["metrics"]["recent"] = [
        [each[key] for key in ("copy", "step", "total_reward", "length", "abandoned", "info")]
        for each in saved["metrics"]["recent"]
    ]
    changed = {"state": state, "best": _renamed(saved["best"]), "diagnostics": saved.pop("learned")}
    return saved | changed | {"format_version": FORMAT_VERSION}


def _renamed(arrays: dict[str, Any]) -> dict[str, Any]:
    for old, new in _V1_RENAMES.items():
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    return arrays
