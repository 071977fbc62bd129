"""What the terminal and the report both say of a run's outcome."""

from collections.abc import Mapping
from typing import Any

from surefoot.formatting import interval, number

_RIVALS = {
    "reference": "your reference",
    "random": "random actions",
    "constant": "the best constant action tried",
}


def outcome_sentences(summary: Mapping[str, Any]) -> list[str]:
    """Which policy is handed back, if not the usual one, and how it compares."""
    sentences = []
    if (chosen := summary.get("policy")) and (lead := chosen["lead"]):
        which = (
            "samples its actions" if chosen["stochastic"] else f"is that of step {chosen['step']:,}"
        )
        sentences.append(
            f"The policy {which}. On the episodes that chose it, it led the last iterate's greedy "
            f"actions by {number(lead['mean'])}."
            if lead["mean"] > 0
            else f"The policy {which}, since that kept to the limits better than the last "
            "iterate's greedy actions."
        )
    for key, found in summary.get("constraints", {}).items():
        sentences.append(
            f"{key} in an episode: {number(found['mean'])}{interval(found['low'], found['high'])}, "
            f"for a limit of {number(found['limit'])}."
        )
    for name, found in summary.get("comparisons", {}).items():
        sentences.append(
            f"Lead over {_RIVALS.get(name, name)}: {number(found['mean'])}"
            f"{interval(found['low'], found['high'])}, on the same {found['episodes']} episodes."
        )
    return sentences


def coverage_sentences(coverage: Mapping[str, Any]) -> list[str]:
    labels = {"checked": "Checked", "not_checked": "Not checked"}
    return [
        f"{label}: {'; '.join(coverage[key])}." for key, label in labels.items() if coverage[key]
    ]
