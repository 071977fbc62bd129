"""The report, and a run's card in a notebook."""

from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from surefoot.diagnostics.charts import behaviour_charts, charts_of, comparison, downsample
from surefoot.diagnostics.rules import coverage
from surefoot.diagnostics.run_view import RunView, by_method
from surefoot.errors import SettingError
from surefoot.formatting import interval, number
from surefoot.io.files import output_file
from surefoot.io.run_folder import RunFolder
from surefoot.math.intervals import AcrossSeeds

_MOST_RUNS_WITH_CHARTS = 30


def report(*runs: str | Path, out: str | Path | None = None) -> dict[str, Any]:
    """Diagnose and compare saved runs.

    Args:
        *runs: Their folders. They may be under way, or have crashed.
        out: Where to write the HTML page, if anywhere.

    Returns:
        The `findings`, the status of the `runs`, and a table of their `methods`.

    Example:
        >>> findings = surefoot.report("runs/cartpole", out="report.html")["findings"]
    """
    if not runs:
        raise SettingError("report needs the folder of at least one run.")
    folders = (each for run in runs for each in RunFolder(run).single_runs())
    views = [RunView.saved_in(path) for path in dict.fromkeys(each.path for each in folders)]
    groups = by_method(views)
    table = [_compared(name, group) for name, group in groups.items()]
    if out is not None:
        from plotly.offline import get_plotlyjs

        shown = views[:_MOST_RUNS_WITH_CHARTS]
        render = _templates().get_template("report.html").render
        charts = [
            (charts_of(each) if each.log.rows else [], behaviour_charts(each.log.behaviour))
            for each in shown
        ]
        compared = comparison(groups) if len(views) > 1 else None
        text = render(
            views=views, charts=charts, table=table, comparison=compared, plotly=get_plotlyjs()
        )
        with output_file(Path(out)) as draft:
            draft.write_text(text, "utf-8", "replace")
    return {
        "file": out and str(out),
        "findings": [asdict(one) | {"run": each.name} for each in views for one in each.findings],
        "runs": [
            {"run": each.name, "status": each.status, "error": each.error} | coverage(each.log)
            for each in views
        ],
        "methods": table,
    }


def card(view: RunView) -> str:
    """With no script, which a notebook may not run."""
    steps, values = downsample(view.log, view.log.score)
    points = ""
    if len(steps) > 1:
        across = 300 * steps / steps[-1]
        down = 58 - 56 * (values - values.min()) / (np.ptp(values) or 1)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, down, strict=True))
    return _templates().get_template("card.html").render(view=view, points=points)


def _compared(name: str, views: list[RunView]) -> dict[str, Any]:
    returns = [each.evaluation["mean"] for each in views if each.evaluation]
    row = {"method": name, "runs": len(views), "evaluated": len(returns)}
    found = AcrossSeeds.of(returns) if returns else None
    return row | {name: found and getattr(found, name) for name in ("iqm", "low", "high")}


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("surefoot.diagnostics")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["number"], templates.globals["interval"] = number, interval
    return templates
