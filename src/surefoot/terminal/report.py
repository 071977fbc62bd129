"""`surefoot report`."""

from pathlib import Path
from typing import Any

from surefoot.reporting import page
from surefoot.terminal.text import finding_lines
from surefoot.wording import number


def report(runs: tuple[Path, ...], out: Path | None) -> dict[str, Any]:
    beside = runs[0] / "report.html" if len(runs) == 1 else Path("report.html")
    found = page.report(*runs, out=out or beside)
    for run in found["runs"]:
        findings = [each for each in found["findings"] if each["run"] == run["run"]]
        print(f"{run['run']}: {run['status']}", *filter(None, [run["error"]]), sep="\n")
        print(*finding_lines(findings) or ["No findings."], sep="\n")
    for row in found["methods"] if len(found["runs"]) > 1 else ():
        interval = "" if row["low"] is None else f" ({number(row['low'])} to {number(row['high'])})"
        print(f"{row['method']}: IQM {number(row['iqm'])}{interval} over {row['evaluated']} run(s)")
    print(f"Wrote {found['file']}")
    return found
