"""Numbers and results in words."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surefoot.training.evaluation import Evaluation


def number(value: float | None, figures: int = 4) -> str:
    """A few significant figures, with no exponent for everyday sizes."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 10 ** (figures - 1) <= abs(value) < 1e9 else f"{value:.{figures}g}"


def evaluation_lines(evaluation: "Evaluation", stochastic: bool) -> list[str]:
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
