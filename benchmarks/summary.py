"""Tables and learning curves from trials."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.tasks import MARKS
from benchmarks.trials import CURVE_POINTS
from surefoot.math.intervals import iqm_with_interval

Groups = dict[tuple[str, str, int], list[dict[str, Any]]]


def grouped(rows: Iterable[dict[str, Any]]) -> Groups:
    groups: Groups = defaultdict(list)
    for row in rows:
        groups[row["task"], row["method"], row["steps"]].append(row)
    return groups


def table(groups: Groups) -> str:
    lines = [
        "| Task | Method | Steps | Seeds | Mean | IQM (95% interval) | Worst | Seconds |",
        "|---|---|--:|--:|--:|--:|--:|--:|",
    ]
    for (task, method, steps), rows in groups.items():
        returns = np.array([row["eval_return"] for row in rows])
        middle, low, high = iqm_with_interval(returns)
        n = 2 if np.abs(returns).max() < 10 else 0
        seconds = np.median([row["seconds"] for row in rows])
        lines.append(
            f"| {task} | {method} | {steps // 1000}k | {len(rows)} "
            f"| {returns.mean():.{n}f} | {middle:.{n}f} ({low:.{n}f} to {high:.{n}f}) "
            f"| {returns.min():.{n}f} | {seconds:.0f} |"
        )
    return "\n".join(lines)


def plot(groups: Groups, path: Path) -> None:
    """Mean training return over seeds, with their range shaded."""
    groups = {key: rows for key, rows in groups.items() if key[1] != "random"}
    tasks, methods, _ = (list(dict.fromkeys(names)) for names in zip(*groups, strict=True))
    columns = min(len(tasks), 3 if len(tasks) < 10 else 5)
    lines = -(-len(tasks) // columns)
    figure, grid = plt.subplots(
        lines,
        columns,
        figsize=(3.8 * columns, 2.5 * lines + 0.4),
        squeeze=False,
        layout="constrained",
    )
    panels = dict(zip(tasks, grid.flat, strict=False))
    for spare in grid.flat[len(tasks) :]:
        spare.remove()
    legend = {}
    for (task, method, budget), rows in groups.items():
        curves = np.ma.masked_invalid(np.array([row["curve"] for row in rows], float))
        steps = (np.arange(CURVE_POINTS) + 0.5) * budget / CURVE_POINTS / 1000
        steps, curves = steps[curves.count(0) > 0], curves[:, curves.count(0) > 0]
        colour = f"C{methods.index(method)}"
        (legend[method],) = panels[task].plot(steps, curves.mean(0), color=colour)
        panels[task].fill_between(
            steps, curves.min(0), curves.max(0), color=colour, alpha=0.15, lw=0
        )
    for task, panel in panels.items():
        panel.set_title(re.split("[/:]", task)[-1], fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
        if mark := MARKS.get(max((name, steps) for name, _, steps in groups if name == task)):
            legend["mark"] = panel.axhline(mark, color="grey", ls=":")
    figure.supxlabel("thousands of env steps", fontsize=10)
    figure.supylabel("training return", fontsize=10)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)
