"""Results in words."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from surefoot.diagnostics.sentences import coverage_sentences
from surefoot.formatting import interval, number

if TYPE_CHECKING:
    from surefoot.evaluation.estimates import Evaluation
    from surefoot.math.intervals import AcrossSeeds


def evaluation_lines(evaluation: Evaluation) -> list[str]:
    episodes = (
        f"{evaluation.episodes} {'stochastic' if evaluation.stochastic else 'greedy'} episode"
    )
    if evaluation.episodes > 1:
        episodes += f"s, 95% interval {number(evaluation.low)} to {number(evaluation.high)}"
    lines = [f"Return {number(evaluation.mean)} ({episodes})"]
    for key, mean in evaluation.info.items():
        low, high = evaluation.info_intervals[key] or (None, None)
        lines.append(f"{key} at an episode's end: {number(mean)}{interval(low, high)}")
    if evaluation.capped:
        lines.append(
            f"{evaluation.capped} of them had not ended after {evaluation.max_steps:,} steps, and "
            "were stopped there. `surefoot eval --max-steps` moves that cap."
        )
    return lines


def across_seeds_line(found: AcrossSeeds) -> str:
    ends = f", 95% interval {number(found.low)} to {number(found.high)}"
    ends = "" if found.low is None else ends
    over = f"interquartile mean of {len(found.returns)} seed{'s' * (len(found.returns) > 1)}"
    return f"Return {number(found.iqm)} ({over}{ends})"


def coverage_lines(found: Mapping[str, Any]) -> list[str]:
    return ["No findings.", *coverage_sentences(found)]


def finding_lines(findings: Iterable[Mapping[str, Any]]) -> list[str]:
    return [f"[{each['code']}] {each['message']}\n    {each['advice']}" for each in findings]
