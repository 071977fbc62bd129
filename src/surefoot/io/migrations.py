"""Reading a run of an earlier format. Its files are left alone until the run is resumed."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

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
    layout, envs = saved["policy"], saved["envs"]
    state, best = _renamed(saved.pop("learner")), _renamed(saved["best"])
    _upgrade_normalizer(state, "policy.normalizer.", layout["observation_space"])
    _upgrade_normalizer(best, "normalizer.", layout["observation_space"])
    if "critic.targets.variance" in state:
        state["critic.targets.std"] = np.asarray(np.sqrt(state.pop("critic.targets.variance")))
    # The critic's replay held scaled observations, and now holds raw ones. The rest are new.
    afresh = "history.replay.", "history.rewards.", "history.influence."
    state = {name: array for name, array in state.items() if not name.startswith(afresh)}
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
    changed = {"state": state, "best": best, "diagnostics": saved.pop("learned"), "afresh": afresh}
    return saved | changed | {"format_version": FORMAT_VERSION}


def _upgrade_normalizer(arrays: dict[str, Any], prefix: str, space: dict[str, Any]) -> None:
    """It goes on clipping at five stds, and scaling images by their declared range."""
    parts: dict[str, Any] = {}
    if f"{prefix}scale" in arrays:
        names = "moments.count", "moments.mean", "moments.variance", "scale"
        count, mean, variance, scale = (arrays.pop(prefix + name) for name in names)
        stats = np.zeros((7, len(mean)))
        stats[0], stats[1], stats[2] = count, mean, np.where(scale > 0, np.sqrt(variance), 0)
        zeros = np.zeros_like(mean)
        parts["boxes"] = stats, {"unit": zeros + 1, "origin": zeros, "tail": 0}
        parts["boxes"][1].update(mean=mean, scale=scale)
    for number, image in enumerate(_images(space)):
        sides = image["shape"][image["height_axis"] :][:2]
        zeros = np.zeros(math.prod(image["shape"]) // math.prod(sides))
        fields = {"low": zeros, "scale": zeros + 1 / image["brightest"], "knee": 1e38}
        parts[f"images.{number}"] = np.zeros((7, 2 * len(zeros))), fields
    for part, (stats, fields) in parts.items():
        arrays[f"{prefix}{part}.stats"] = stats.view(np.uint32)
        arrays |= {f"{prefix}{part}.{k}": np.asarray(v, np.float32) for k, v in fields.items()}


def _images(space: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if space["kind"] == "Image":
        yield space
    for part in space.get("parts", ()):
        yield from _images(part)


def _renamed(arrays: dict[str, Any]) -> dict[str, Any]:
    for old, new in _V1_RENAMES.items():
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    return arrays
