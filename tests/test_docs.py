import re
import runpy
from dataclasses import fields
from pathlib import Path

import pytest

import surefoot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "".join(page.read_text("utf-8") for page in PAGES)
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_trains(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert names["run"].metrics
    undocumented = [name for name in names["run"].metrics[-1] if f"`{name}`" not in MANUAL]
    assert not undocumented


def test_every_setting_is_documented():
    assert not [each.name for each in fields(surefoot.Settings) if f"`{each.name}" not in MANUAL]


def test_the_corridor_example_draws(tmp_path, capsys):
    example = runpy.run_path(ROOT / "examples" / "corridor_step_size.py")
    example["main"](seeds=1, updates=20, points=2, out=tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "The formula's step" in capsys.readouterr().out


def test_the_sweep_example_reports_to_optuna():
    study = runpy.run_path(ROOT / "examples" / "optuna_sweep.py")["main"](steps=4000, trials=1)
    assert list(study.best_trial.intermediate_values) == [10]
