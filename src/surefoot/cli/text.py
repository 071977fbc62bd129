"""Results in words."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from surefoot.formatting import number

if TYPE_CHECKING:
    from surefoot.math.intervals import AcrossSeeds
    from surefoot.training.evaluation import Evaluation


def evaluation_lines(evaluation: Evaluation, stochastic: bool) -> list[str]:
    episodes = f"{evaluation.episodes} {'stochastic' if stochastic else 'greedy'} episode"
    if evaluation.episodes > 1:
        episodes += f"s, 95% interval {number(evaluation.low)} to {number(evaluation.high)}"
    lines = [f"Return {number(evaluation.mean)} ({episodes})"]
    lines += [f"{key} {number(mean)}" for key, mean in evaluation.info.items()]
    if evaluation.capped:
        lines.append(
            f"{evaluation.capped} of them had not ended after {evaluation.max_steps:,} steps, and "
            "were stopped there. `surefoot eval --max-steps` moves that cap."
        )
    return lines


def across_seeds_line(found: AcrossSeeds) -> str:
    interval = f", 95% interval {number(found.low)} to {number(found.high)}"
    interval = "" if found.low is None else interval
    over = f"interquartile mean of {len(found.returns)} seed{'s' * (len(found.returns) > 1)}"
    return f"Return {number(found.iqm)} ({over}{interval})"


def finding_lines(findings: Iterable[Mapping[str, Any]]) -> list[str]:
    return [f"[{each['code']}] {each['message']}\n    {each['advice']}" for each in findings]
