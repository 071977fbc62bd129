"""The report, and a run's card in a notebook."""

from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from surefoot.errors import SettingError
from surefoot.files.run_folder import RunFolder
from surefoot.maths.intervals import AcrossSeeds
from surefoot.reporting.charts import charts_of, comparison, thinned
from surefoot.reporting.subject import Subject, by_method
from surefoot.wording import number

_MOST_RUNS_WITH_CHARTS = 30


def report(*runs: str | Path, out: str | Path | None = None) -> dict[str, Any]:
    """Diagnose and compare saved runs, and write the page to `out` if it is given."""
    if not runs:
        raise SettingError("report needs the folder of at least one run.")
    folders = (each for run in runs for each in RunFolder(run).single_runs())
    subjects = [Subject.saved_in(path) for path in dict.fromkeys(each.path for each in folders)]
    groups = by_method(subjects)
    table = [_compared(name, group) for name, group in groups.items()]
    if out is not None:
        from plotly.offline import get_plotlyjs

        page = (
            _templates()
            .get_template("report.html")
            .render(
                subjects=subjects,
                charts=[
                    charts_of(each) if each.record.rows else []
                    for each in subjects[:_MOST_RUNS_WITH_CHARTS]
                ],
                table=table,
                comparison=comparison(groups) if len(subjects) > 1 else None,
                plotly=get_plotlyjs(),
            )
        )
        try:
            Path(out).write_text(page, "utf-8")
        except OSError as error:
            raise SettingError(f"Cannot write {out}: {error.strerror}.") from error
    return {
        "file": out and str(out),
        "findings": [
            asdict(found) | {"run": each.name} for each in subjects for found in each.findings
        ],
        "runs": [
            {"run": each.name, "status": each.status, "error": each.error} for each in subjects
        ],
        "methods": table,
    }


def card(subject: Subject) -> str:
    """With no script, which a notebook may not run."""
    steps, values = thinned(subject.record, subject.record.score)
    points = ""
    if len(steps) > 1:
        across, down = (
            300 * steps / steps[-1],
            58 - 56 * (values - values.min()) / (np.ptp(values) or 1),
        )
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, down, strict=True))
    return _templates().get_template("card.html").render(subject=subject, points=points)


def _compared(name: str, subjects: list[Subject]) -> dict[str, Any]:
    returns = [each.evaluation["mean"] for each in subjects if each.evaluation]
    row = {"method": name, "runs": len(subjects), "evaluated": len(returns)}
    found = AcrossSeeds.of(returns) if returns else None
    return row | {name: found and getattr(found, name) for name in ("iqm", "low", "high")}


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("surefoot.reporting")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["number"] = number
    return templates
